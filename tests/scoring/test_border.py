"""The whole chain: Postfix, OpenDKIM, OpenDMARC and nbmilter, with the shipped settings."""

import contextlib
import re
import shutil

import pytest

from tests.support.daemon import Daemon, wait_until
from tests.support.letters import AUTHENTICATION, letter, through
from tests.support.mail import train
from tests.support.postfix import SNIPPETS, postfix_for
from tests.support.smtp import Client, Sink
from tests.support.verifiers import Verifiers

SUPPLIER, OUTSIDE, INSIDE = "billing@timber.example", "198.51.100.1", "192.0.2.9"
DOMAINS = ("timber.example", "tirnber.example", "lists.example", "vendor.example", "example.org")


class Border:
    def __init__(self, daemon, verifiers, postfix, sink):
        self.daemon, self.signed, self._postfix, self._sink = (
            daemon,
            verifiers.signed,
            postfix,
            sink,
        )

    def deliver(self, raw, sender=SUPPLIER, recipient="user@example.org", source=OUTSIDE):
        self._sink.reset()
        with Client(self._postfix.port) as client:
            client.command(f"XCLIENT ADDR={source}".encode())  # SPF passes any loopback client.
            client.command(b"EHLO client.example")
            client.send(raw, f"<{sender}>", [f"<{recipient}>"])
        return self._sink.wait_for(seconds=10)[0].data

    def verdict(self, *arguments, **named):
        return re.search(rb"verdict=(\w+)", self.deliver(*arguments, **named))[1].decode()

    def teach_ham(self, *delivered):
        (folder := self.daemon.folder / "delivered").mkdir(exist_ok=True)
        for number, raw in enumerate(delivered):
            (folder / f"{number}.eml").write_bytes(raw)
        self.daemon.run("learn", "--ham", folder)
        self.daemon.wait_for_model()


@pytest.fixture(scope="module")
def border(tmp_path_factory):
    authentication = AUTHENTICATION | {"own_networks": [f"{INSIDE}/32"]}
    settings = {"authentication": authentication, "policy": {"leave_outbound": True}}
    daemon = Daemon(tmp_path_factory.mktemp("border"), **settings)
    with contextlib.ExitStack() as running:
        verifiers = running.enter_context(Verifiers(DOMAINS, dmarc_policy="reject"))
        sink = running.enter_context(Sink())
        shipped = verifiers.postfix_settings(daemon.ports["milter"])
        routes = {"relay_domains": "example.org", "mynetworks": f"127.0.0.0/8 {INSIDE}"}
        postfix = postfix_for(daemon, "milter", sink, **shipped | routes)
        shutil.copy(SNIPPETS / "authentication.header_checks", postfix.config_dir)
        running.enter_context(postfix)
        border = Border(running.enter_context(train(daemon)), verifiers, postfix, sink)
        invoices = [border.signed(letter(SUPPLIER), "timber.example") for _ in range(3)]
        border.teach_ham(*map(border.deliver, invoices))
        yield border


def test_the_real_invoice_passes_and_imitations_do_not(border):
    real = border.deliver(border.signed(letter(SUPPLIER), "timber.example"))
    assert b"dmarc=pass" in real and b"verdict=ham" in real
    assert border.verdict(letter(SUPPLIER)) == "spam"
    assert border.verdict(letter("boss@example.org"), "boss@example.org") == "spam"
    lookalike = border.signed(letter("billing@tirnber.example"), "tirnber.example")
    assert border.verdict(lookalike, "billing@tirnber.example") == "unsure"


@pytest.mark.parametrize("writer", ["mx.example.org", '(a;b)\r\n "MX.example.org"'])
def test_results_forged_in_our_name_are_removed(border, writer):
    passes = "dkim=pass header.d=timber.example; dmarc=pass header.from=timber.example"
    forged = f"authentication-results : {writer}; {passes}\r\n".encode()
    delivered = border.deliver(forged + letter(SUPPLIER, message_id="<forged@x>"))
    assert b"=pass" not in delivered and b"verdict=spam" in delivered
    explain = wait_until(lambda: border.daemon.run("explain", "<forged@x>", check=False).stdout)
    assert re.search(r"\+\d+\.\d+ +forgery +mail from billing@timber.example usually", explain)


def test_results_in_an_attached_message_stay(border):
    attached = letter(SUPPLIER, "pass")
    header = letter(SUPPLIER, content_type="message/rfc822").partition(b"\r\n\r\n")[0]
    delivered = border.deliver(border.signed(header + b"\r\n\r\n" + attached, "timber.example"))
    assert attached in delivered and b"dkim=pass" in delivered


def test_list_mail_with_a_broken_signature_is_not_tagged(border):
    def post():
        signed = border.signed(letter(SUPPLIER, **through("wood")), "timber.example")
        edited = border.signed(signed + b"-- \r\nThe wood list\r\n", "lists.example")
        return border.deliver(edited, "bounces@lists.example")

    first = post()
    assert b"dmarc=fail" in first and b"verdict=unsure" in first
    border.teach_ham(first)
    assert b"verdict=ham" in post()


def test_outbound_mail_is_untouched_and_vouches_for_its_answer(border):
    def pitch(answers):
        raw = letter("sales@vendor.example", is_spammy=True, in_reply_to=answers)
        return border.verdict(border.signed(raw, "vendor.example"), "sales@vendor.example")

    request = letter("user@example.org", message_id="<quote@example.org>")
    sent = border.deliver(request, "user@example.org", "sales@vendor.example", INSIDE)
    assert b"X-Spam" not in sent
    wait_until(lambda: pitch("<quote@example.org>") == "ham", "the request to be noted", 5)
    assert pitch("<never-sent@example.org>") == "spam"
