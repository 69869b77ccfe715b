"""The promise of `setup postfix`, on lived-in servers: but for our verdict, the same mail meets
the same fate before and after each mode, and `--undo` leaves the server as it was."""

import contextlib
import copy
import re
import subprocess

import psutil
import pytest

from tests.setup.test_postfix import deliver_by_lmtp
from tests.support.daemon import free_port, wait_until
from tests.support.postfix import Postfix
from tests.support.smtp import Client, Sink
from tests.support.verifiers import SPF_HOST, Verifiers, add_spf_service

STRANGER, SENDER, USER = "203.0.113.9", "<bounce-dmarc=1@timber.example>", "<ann@example.org>"
MODES = ("milter", "after-queue", "before-queue", "lmtp")
_HOPS_AND_VERDICTS = re.compile(rb"(?m)^(Received|X-Spam-\w+):.*\n(\s+\S.*\n)*?(?=\S|\r)")


def letter(subject, fields="", body="Hello"):
    head = f"From: bo@timber.example\nSubject: {subject}\nDate: Mon, 1 Jan 2024 00:00:00 +0000\n"
    text = f"{fields}{head}Message-ID: <1@timber.example>\n\n{body}\n"
    return text.replace("\n", "\r\n").encode("latin-1")


FORWARDED = (
    "Received-SPF: none (forwarder.example)\n"
    "Authentication-Results: forwarder.example (amavis); spf=pass smtp.helo=mx.example.org\n"
)
MAIL = [
    (SPF_HOST, SENDER, [USER], letter("only SPF")),
    (STRANGER, SENDER, [USER], letter("no SPF")),
    (SPF_HOST, SENDER, [USER], letter("spam", body="jackpot")),
    (SPF_HOST, SENDER, [USER], letter("forwarded", FORWARDED)),
    (SPF_HOST, SENDER, ["<team@example.org>", "<cy+tag@example.org>"], letter("aliases")),
    (SPF_HOST, SENDER, ["<away@example.org> NOTIFY=NEVER"], letter("onwards")),
    (SPF_HOST, SENDER, ["<nobody@example.org>"], letter("unknown user")),
    (SPF_HOST, SENDER, ["<a@elsewhere.example>"], letter("relaying")),
    (SPF_HOST, SENDER, [USER], letter("buy  now")),
    (SPF_HOST, SENDER, [USER], letter("buy now", "X-Tracker: 1\n")),
    (SPF_HOST, "<> BODY=8BITMIME", [USER], letter("bytes", body=".\n" + "caf\xe9 " * 400)),
]


def fates(site, extra=()):
    """What each sender is told, and all that comes out, less the trace of hops and our verdict."""
    site.sink.deliveries.clear()
    replies = {}
    for source, sender, recipients, message in [*MAIL, *extra]:
        with Client(site.postfix.port) as client:
            client.command(f"XCLIENT ADDR={source}")
            client.command("EHLO client.example")
            reply = client.send(message, sender, recipients)
        subject = re.search(rb"Subject: (.*)\r", message)[1].decode()
        replies[subject] = "accepted" if reply.startswith(b"250") else reply.decode()
    command = ["/usr/sbin/sendmail", "-C", site.etc, "-f", "cron@example.org", "team@example.org"]
    subprocess.run(command, input=letter("local").replace(b"\r", b""), check=True)
    wait_until(lambda: not site.postfix.queued("maildrop"), "local mail to be picked up")
    site.postfix.wait_until_empty(10)
    return replies, sorted(
        (re.sub(rb" SIZE=\d+", b"", each.mail), rcpt, _HOPS_AND_VERDICTS.sub(b"", each.data))
        for each in site.sink.deliveries
        for rcpt in each.rcpts
    )


@contextlib.contextmanager
def reloading(postfix):
    """Afterwards, no process with the old settings is left to take mail."""
    kinds = ("smtpd", "cleanup", "qmgr", "pickup", "trivial-rewrite", "smtp", "lmtp")
    earlier = [each for each in postfix.master.children() if _name(each) in kinds]
    yield
    wait_until(lambda: not any(_name(each) for each in earlier), "Postfix to reload")


def _name(process):
    with contextlib.suppress(psutil.Error):
        return process.name()


def keeps_the_promise(site, refusals=(), extra=(), each_time=lambda: None):
    """`refusals` has, for each mode that setup must refuse, a part of its reason."""
    site.postfix.start()
    files, before, warnings = site.files(), fates(site, extra), complaints(site)
    for mode in MODES:
        if mode in refusals:
            assert refusals[mode] in site.setup("postfix", "--mode", mode, status=1)
        else:
            with reloading(site.postfix):
                preview = site.setup("postfix", "--mode", mode)
            for path in site.etc.iterdir():
                added = set(path.read_text().splitlines()) - {*_lines(files.get(path))}
                assert {f"+{line.expandtabs()}" for line in added} <= set(preview.splitlines())
            assert complaints(site) == warnings
            assert fates(site, extra) == before, mode
            assert any(b"X-Spam-Flag: YES" in each.data for each in site.sink.deliveries), mode
            each_time()
            site.setup("postfix", "--undo")
        assert site.files() == files, mode
    assert not re.search("fatal|unused parameter|warning: regexp", site.postfix.log())
    return before


def complaints(site):
    """Such as about a setting that is obsolete, or that nothing uses."""
    return subprocess.run(["/usr/sbin/postconf", "-nc", site.etc], capture_output=True).stderr


def _lines(saved):
    return saved[0].decode().splitlines() if saved else []


def add_to_master_cf(site, text):
    with (site.etc / "master.cf").open("a") as master_cf:
        master_cf.write(text)


def use_postscreen(site):
    path = site.etc / "master.cf"
    entry = f"{site.border} inet n - y - 1 postscreen -o postscreen_cache_map="
    path.write_text(re.sub(f"{site.border} inet.*", entry, path.read_text()))


@pytest.fixture
def site(site):
    """With virtual users, aliases and an archive, delivered by LMTP."""
    deliver_by_lmtp(site)
    site.sink.script["LHLO"] = b"250-sink\r\n250-8BITMIME\r\n250 PIPELINING"  # As Dovecot does.
    site.postconf(
        "recipient_delimiter=+",
        "always_bcc=archive@example.org",
        "virtual_mailbox_maps=inline:{ann@example.org=1, cy@example.org=1, archive@example.org=1}",
        "virtual_alias_maps=inline:{ {team@example.org = ann@example.org, team@example.net},"
        " away@example.org=away@example.net }",
    )
    return site


def test_postscreen_and_a_cleanup_and_a_transport_with_flags_and_limits(site):
    add_to_master_cf(
        site,
        "dovecot unix - - y - 3 lmtp\n  -o lmtp_assume_final=yes\n  flags=DORX\n"
        "smtpd pass - - y - - smtpd -o cleanup_service_name=arrivals\n"
        "arrivals unix n - y - 0 cleanup -o sender_canonical_maps=static:srs@example.org\n"
        "  -o sender_canonical_classes=envelope_sender\n"
        "  -o { header_checks = regexp:{ {/^Subject: buy now/ REJECT go away} } }\n",
    )
    use_postscreen(site)
    site.postconf(
        f"virtual_transport=dovecot:inet:{site.sink.address}",
        "dovecot_destination_recipient_limit=1",
        "dovecot_destination_concurrency_limit=2",
        "dovecot_initial_destination_concurrency=1",
    )
    replies, deliveries = keeps_the_promise(site)
    assert replies["unknown user"].startswith("550") and replies["relaying"].startswith("454")
    assert any(b"X-Original-To: team@example.org" in data for _, _, data in deliveries)

    site.setup("postfix", "--mode", "lmtp")
    limits = ["destination_concurrency_limit", "initial_destination_concurrency"]
    assert site.postconf("-h", *(f"nbmilter_lmtp_{each}" for each in limits)).split() == ["2", "1"]
    assert site.postconf("-Fh", "nbmilter_lmtp/unix/process_limit") == "3"


@pytest.fixture(scope="module")
def strict_verifiers():
    """OpenDMARC as Debian has it, but for RejectFailures: it needs to be told about SPF."""
    with Verifiers(["timber.example"], "reject", ["RejectFailures true"]) as verifiers:
        yield verifiers


@pytest.mark.parametrize(
    ("program", "field", "spelling", "trusted"),
    [
        ("policyd-spf", "Received-SPF", "{}", "mx.example.org"),
        ("policyd-spf", "Authentication-Results", "{}", "mx.example.org/dkim"),
        ("policy", "Received-SPF", "{{ {}, timeout=10s }}", "mx.example.org/dkim"),
    ],
)
def test_a_policy_service_with_opendmarc(site, strict_verifiers, program, field, spelling, trusted):
    policy = spelling.format(add_spf_service(site.postfix, program, field))
    site.postconf(
        f"smtpd_milters={strict_verifiers.milters}",
        f"smtpd_recipient_restrictions=permit_mynetworks, check_policy_service {policy}",
    )
    signed = strict_verifiers.signed(letter("signed"), "timber.example")

    def is_trusted():
        assert site.config.authentication.trusted == (trusted,)

    refusals = {"before-queue": "no longer see the content"}
    if program != "policyd-spf":
        refusals["after-queue"] = "cannot tell whether the policy service"
    replies, _ = keeps_the_promise(site, refusals, [(STRANGER, SENDER, [USER], signed)], is_trusted)
    assert (replies["only SPF"], replies["signed"]) == ("accepted", "accepted")
    assert replies["no SPF"].startswith("550 5.7.1 rejected by DMARC")


def test_amavis(site):
    back = free_port()

    def scan(data):
        envelope = amavis.current.delivery
        with Client(back) as client:
            recipients = [each.decode().partition(":")[2] for each in envelope.rcpts]
            sender = re.sub(r" SIZE=\d+", "", envelope.mail.decode().partition(":")[2])
            return client.send(b"X-Virus-Scanned: amavis\r\n" + data, sender, recipients)

    with Sink() as amavis:
        amavis.script["END"] = scan
        add_to_master_cf(
            site,
            "amavis unix - - y - 2 smtp\n  -o smtp_send_xforward_command=yes\n"
            f"127.0.0.1:{back} inet n - y - - smtpd\n  -o content_filter=\n"
            "  -o receive_override_options=no_header_body_checks,no_unknown_recipient_checks\n",
        )
        site.postconf(
            f"content_filter=amavis:[127.0.0.1]:{amavis.port}",
            "receive_override_options=no_address_mappings",
        )
        refusals = dict.fromkeys(["after-queue", "before-queue"], "would displace")
        _, deliveries = keeps_the_promise(site, refusals)
    assert all(b"X-Virus-Scanned" in data for _, _, data in deliveries)


def test_long_form_options_and_verifiers(site):
    use_postscreen(site)
    add_to_master_cf(
        site,
        "smtpd pass - - y - - smtpd\n"
        "# -o smtpd_tls_security_level=encrypt\n"
        "  -o { smtpd_sender_restrictions = check_client_access\n"
        f"       inline:{{ {{ {STRANGER} = REJECT not  you, sir }} }} }}\n"
        "  -o cleanup_service_name=arrivals\n"
        "arrivals unix n - y - 0 cleanup\n"
        "  -o { header_checks = regexp:{ {/^Subject: buy  no{1}w/ REJECT go away},\n"
        "       {/^X-Tracker: / IGNORE} } }\n",
    )
    with Verifiers(["timber.example"]) as verifiers:
        site.postconf(f"smtpd_milters={verifiers.milters}", "milter_default_action=accept")
        replies, _ = keeps_the_promise(site, {"before-queue": "no longer see the content"})
    assert replies["buy  now"] == "550 5.7.1 go away" and replies["buy now"] == "accepted"
    assert "not  you, sir" in replies["no SPF"]


def test_two_instances_share_the_milter_but_not_the_proxys_one_next_hop(site):
    with Postfix(None, 0, site.sink.port) as second:
        other = copy.copy(site)
        other.etc = second.config_dir
        site.postfix.start()
        files, before = site.files(second.config_dir), fates(site)
        with reloading(site.postfix):
            site.setup("postfix", "--mode", "after-queue")
        for mode in ("after-queue", "before-queue"):
            assert "one next hop" in other.setup("postfix", "--mode", mode, status=1)
        other.setup("postfix")
        assert site.config.proxy.relay.port == site.postfix.reinject_port
        assert fates(site) == before
        assert "still serves" in site.setup("postfix", "--undo")
        assert "mx.example.org" in site.config.own_hosts
        other.setup("postfix", "--undo")
        assert site.files(second.config_dir) == files
