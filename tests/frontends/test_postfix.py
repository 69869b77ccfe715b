"""One suite behind real Postfix, wired by each of the shipped snippets."""

import base64
import bisect
import email
import email.policy
import re
import socket
import subprocess
from dataclasses import dataclass

import dkim
import pytest

from nbmilter.config.values import TcpAddress
from nbmilter.frontends.milter import MilterFrontend
from nbmilter.frontends.release import hand_over
from nbmilter.store.quarantine import Quarantine
from tests.support.daemon import free_port, wait_until
from tests.support.frontends import HAM, SPAM, Frontends
from tests.support.postfix import MODES, Postfix
from tests.support.requirements import PROJECT, need_program
from tests.support.smtp import Client, Sink, send, to_crlf

SIZE_LIMIT = 600_000
_ADDED_FIELD = re.compile(rb"(?:Received: .*\n(?:\t.*\n)*|X-Spam-.*\n)*")


def as_sent(delivered):
    """Without the Received and X-Spam fields at the top."""
    return delivered[_ADDED_FIELD.match(delivered).end() :]


def parsed(delivery):
    return email.message_from_bytes(delivery.data, policy=email.policy.default)


@dataclass
class Site:
    postfix: Postfix
    frontends: Frontends
    sink: Sink

    def deliver(self, message, *envelope, **named_envelope):
        count = len(self.sink.deliveries)
        assert send(self.postfix.port, message, *envelope, **named_envelope).startswith(b"250")
        return self.sink.wait_for(count + 1)[count]

    def expect_delay(self, message, repair):
        """The message waits, with the sender or in the queue, and arrives after the repair."""
        reply = send(self.postfix.port, message)
        if self.postfix.mode == "after-queue":
            wait_until(lambda: self.postfix.queued("deferred"), "the message to be deferred")
            repair()
            self.postfix.flush()
        else:
            assert reply.startswith(b"4")
            repair()
            assert send(self.postfix.port, message).startswith(b"250")
        self.sink.wait_for(1)
        self.postfix.wait_until_empty()
        (delivery,) = self.sink.deliveries
        assert as_sent(delivery.data) == message


@pytest.fixture(scope="module", params=MODES)
def running_site(request, tmp_path_factory):
    with Sink() as sink, Frontends(tmp_path_factory.mktemp("site"), sink.address) as frontends:
        port = frontends.ports["milter" if request.param == "milter" else "proxy"]
        with Postfix(request.param, port, sink.port, message_size_limit=SIZE_LIMIT) as postfix:
            yield Site(postfix, frontends, sink)


@pytest.fixture
def site(running_site, tmp_path):
    running_site.sink.deliveries.clear()
    running_site.frontends.reset(tmp_path, running_site.postfix.reinject_address)
    yield running_site
    running_site.postfix.wait_until_empty()


def test_spam_and_ham_arrive_with_their_verdicts(site):
    spam, ham = site.deliver(SPAM), site.deliver(HAM)
    assert (as_sent(spam.data), as_sent(ham.data)) == (SPAM, HAM)
    assert re.findall(rb"(?m)^X-Spam-.*\r$", spam.data) == [
        b"X-Spam-Flag: YES\r",
        b"X-Spam-Status: Yes, score=13.7 required=5.0 probability=0.9975 verdict=spam model=7\r",
        b"X-Spam-Score: 13.7\r",
        b"X-Spam-Level: *************\r",
    ]
    assert parsed(ham)["X-Spam-Flag"] is None
    assert parsed(ham)["X-Spam-Status"].startswith("No, ")


def test_every_mail_case_keeps_its_body_on_one_connection(site):
    cases = [to_crlf(path.read_bytes()) for path in (PROJECT / "tests/reading/cases").glob("*.eml")]
    with Client(site.postfix.port) as client:
        for number, case in enumerate(cases):
            assert client.send(case, recipients=[f"<{number}@example.org>"]).startswith(b"250")
    for delivery in site.sink.wait_for(len(cases)):
        case = cases[int(re.search(rb"\d+", delivery.rcpts[0])[0])]
        header, _, body = delivery.data.partition(b"\r\n\r\n")
        assert body == case.partition(b"\r\n\r\n")[2]
        assert header.lower().count(b"x-spam-status") == 1
    assert len(site.sink.deliveries) == len(cases) > 20


def test_dkim_still_verifies(site):
    openssl = need_program("openssl")
    key = subprocess.check_output([openssl, "genrsa", "-traditional", "1024"])
    public = subprocess.run(
        [openssl, "rsa", "-pubout", "-outform", "DER"], input=key, capture_output=True
    ).stdout
    message = (
        b"X-Spam-Flag: NO\r\nFrom: a@example.net\r\nTo:u@example.org,\r\n\t v@example.org \r\n"
        b"Subject:   caf\xc3\xa9\r\n\r\njackpot \r\n.\r\n..\r\n" + b"\xe9" * 5000 + b"\r\n\r\n"
    )
    strictest = {"canonicalize": (b"simple", b"simple")}
    signed = dkim.sign(message, b"s", b"example.net", key, **strictest) + message

    def verifies(data):
        return dkim.verify(data, dnsfunc=lambda *_, **__: b"v=DKIM1; p=" + base64.b64encode(public))

    assert verifies(site.deliver(signed).data)
    site.frontends.configure(policy={"subject_tag": "[SPAM]"})
    assert not verifies(site.deliver(signed).data)


@pytest.mark.parametrize("scan_fails", [False, True])
def test_forged_verdicts_are_removed_in_any_spelling(site, scan_fails):
    site.frontends.scans_fail = scan_fails
    forged = (
        b"X-Spam-Flag: YES\r\nx-spam-flag:YES\r\nX-Other: 1\r\nX-SPAM-FLAG\t: YES\r\n"
        b"X-Spam: Yes\r\nX-Spam-Status: Yes,\r\n\tscore=99\r\nX-Spam-Level:\r\nX-Spammer: 2\r\n"
    )
    delivery = site.deliver(forged + HAM)
    assert as_sent(delivery.data) == b"X-Other: 1\r\nX-Spammer: 2\r\n" + HAM
    assert b"yes" not in delivery.data.lower()
    (status,) = parsed(delivery).get_all("X-Spam-Status")
    assert ("verdict=error" if scan_fails else "verdict=ham") in status


@pytest.mark.parametrize("start", [b"Subject: a\rX-Spam-Flag: YES\r\n", b" YES\r\nA: b\r\n"])
def test_odd_first_lines_do_not_become_a_verdict(site, start):
    header = site.deliver(start + HAM).data.partition(b"\r\n\r\n")[0]
    assert not re.search(rb"(?m)^X-Spam-Flag|^ YES", header)
    assert b"X-Spam-Status: No" in header


def test_envelope_dsn_and_smtputf8_pass_through(site):
    delivery = site.deliver(
        HAM + "Grüße\r\n".encode(),
        "<jörg@example.net> SMTPUTF8 BODY=8BITMIME RET=HDRS ENVID=e+2B1",
        [
            "<用户@example.org> NOTIFY=SUCCESS,FAILURE ORCPT=rfc822;old@example.org",
            '<"a..b"@x.org>',
        ],
    )
    assert set(delivery.mail.decode().split()) >= {
        "FROM:<jörg@example.net>",
        *("SMTPUTF8", "BODY=8BITMIME", "RET=HDRS", "ENVID=e+2B1"),
    }
    site.postfix.wait_until_empty()
    rcpts = sorted(rcpt.decode() for delivery in site.sink.deliveries for rcpt in delivery.rcpts)
    assert len(rcpts) == 2, "no early report of success"
    assert rcpts[0].startswith('RCPT TO:<"a..b"@x.org>')
    assert set(rcpts[1].split()) >= {"NOTIFY=SUCCESS,FAILURE", "ORCPT=rfc822;old@example.org"}
    assert site.frontends.scanned[0][1].sender == "jörg@example.net"


def test_null_sender_stays_null(site):
    assert site.deliver(HAM, "<>").mail.startswith(b"MAIL FROM:<>")


def test_client_and_queue_id_are_known(site):
    with Client(site.postfix.port) as client:
        client.send(HAM)
    reply = send(site.postfix.port, HAM, source="127.0.0.9").decode()
    (record,) = [r for r in site.frontends.wait_for_records(2) if r[2].client == "127.0.0.9"]
    _, _, envelope, next_queue_id = record
    is_queued_later = site.postfix.mode == "before-queue"
    assert reply.split()[-1] == (next_queue_id if is_queued_later else envelope.queue_id)
    assert (envelope.queue_id is None) == is_queued_later


def test_only_the_milter_is_told_of_a_login(site):
    claim = b"Received: from x (Authenticated sender: ann) by mx.example.org with ESMTPSA\r\n"
    site.deliver(claim + HAM, "<ann@example.org>")
    with Client(site.postfix.port) as client:
        client.command("XCLIENT LOGIN=ann")
        client.command("EHLO client.example.net")
        client.send(HAM)
    site.sink.wait_for(2)
    logins = [envelope.authenticated for _, envelope in site.frontends.scanned]
    assert logins == [False, site.postfix.mode == "milter"]


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        (b"Subject: big\r\n offer\r\n", "[СПАМ] big offer"),
        (b"subject:=?koi8-r?B?8NLJ18XU?=\r\n", "[СПАМ] Привет"),
        ("Subject: [СПАМ] again\r\n".encode(), "[СПАМ] again"),
        (b"", "[СПАМ]"),
    ],
)
def test_subject_tag(site, subject, expected):
    site.frontends.configure(policy={"subject_tag": "[СПАМ]"})
    delivery = site.deliver(b"From: a@example.net\r\n" + subject + b"\r\njackpot\r\n")
    assert parsed(delivery).get_all("Subject") == [expected]


def test_reject_reaches_the_sender_and_after_the_queue_becomes_a_tag(site):
    site.frontends.configure(thresholds={"reject": 0.99}, policy={"reject_text": "100% spam"})
    with Client(site.postfix.port) as client:
        reply = client.send(SPAM)
        if site.postfix.mode == "after-queue":
            (tagged,) = site.sink.wait_for(1)
            assert (as_sent(tagged.data), parsed(tagged)["X-Spam-Flag"]) == (SPAM, "YES")
        else:
            assert reply == b"550 5.7.1 100% spam"
        site.sink.deliveries.clear()
        assert client.send(HAM).startswith(b"250")
    assert as_sent(site.sink.wait_for(1)[0].data) == HAM


def test_quarantined_message_is_kept_back_and_can_be_released(site):
    site.frontends.configure(thresholds={"quarantine": 0.99})
    assert send(site.postfix.port, SPAM).startswith(b"250")
    site.frontends.wait_for_records()
    site.postfix.wait_until_empty()
    assert site.sink.deliveries == []
    (held,), _ = Quarantine(site.frontends.config.state_dir).held()
    hand_over(held.read(), held.envelope, TcpAddress("127.0.0.1", site.postfix.reinject_port), 30)
    (delivery,) = site.sink.wait_for(1)
    assert (as_sent(delivery.data), parsed(delivery)["X-Spam-Flag"]) == (SPAM, "YES")
    assert len(site.frontends.scanned) == 1


def test_failed_quarantine_only_delays(site):
    site.frontends.configure(thresholds={"quarantine": 0.99})
    site.frontends.config.state_dir.touch()
    site.expect_delay(SPAM, lambda: site.frontends.configure(thresholds={"quarantine": "off"}))


def test_message_over_our_limit_is_delayed_and_not_bounced(site):
    site.frontends.configure(limits={"message_size": "10K"})
    message = HAM + b"0123456789\r\n" * 20_000
    if site.postfix.mode == "after-queue":  # Where a delay would end in a bounce.
        assert as_sent(site.deliver(message).data) == message
        site.sink.deliveries.clear()
        site.frontends.configure(limits={"memory": "10K"})
    enough = {"message_size": "1M", "memory": "1M"}
    site.expect_delay(message, lambda: site.frontends.configure(limits=enough))


def test_filter_that_turns_postfix_away_only_delays(site):
    site.frontends.wait_until_idle()
    site.frontends.configure(allowed_clients=["192.0.2.1"])
    site.expect_delay(HAM, lambda: site.frontends.configure(allowed_clients=["127.0.0.1"]))


@pytest.mark.parametrize("running_site", ["after-queue", "before-queue"], indirect=True)
def test_dead_next_hop_only_delays(site):
    site.frontends.configure(proxy={"relay": f"127.0.0.1:{free_port()}"})
    working = {"relay": site.postfix.reinject_address}
    site.expect_delay(HAM, lambda: site.frontends.configure(proxy=working))


def test_mail_that_postfix_accepted_is_not_bounced_for_the_size_of_our_headers(site):
    def padded(size):
        return HAM + b"x" * (size - len(HAM) - 2) + b"\r\n"

    def is_refused(size):
        replies.append(send(site.postfix.port, padded(size))[:3])
        return replies[-1] != b"250"

    # Postfix counts its own records too, so the largest size that it takes must be searched for.
    replies = []
    bisect.bisect(range(SIZE_LIMIT + 1000), False, lo=SIZE_LIMIT - 8000, key=is_refused)
    assert set(replies) == {b"250", b"552"}
    deliveries = site.sink.wait_for(replies.count(b"250"))
    assert all(as_sent(delivery.data).startswith(HAM) for delivery in deliveries)


@pytest.mark.parametrize("mode", ["after-queue", "before-queue"])
def test_remote_mail_is_not_rewritten_as_local_on_the_way_back(frontends, sink, mode):
    local = {"local_header_rewrite_clients": "permit_inet_interfaces"}
    with Postfix(mode, frontends.ports["proxy"], sink.port, **local) as postfix:
        frontends.configure(proxy={"relay": postfix.reinject_address})
        site, message = Site(postfix, frontends, sink), b"From: bare\r\n\r\nHello\r\n"
        assert as_sent(site.deliver(message, source="127.0.0.9").data) == message
        assert b"From: bare@mx.example.org" in site.deliver(message).data


def test_milter_on_a_unix_socket_can_use_the_hold_queue(frontends, sink):
    frontends.configure(thresholds={"quarantine": 0.99}, milter={"quarantine": "hold"})
    with Postfix("milter", 0, sink.port, smtpd_milters="unix:milter.sock") as postfix:
        path = postfix.folder / "queue/milter.sock"
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(path))
        path.chmod(0o666)
        frontends.serve(MilterFrontend, listener)
        queue_id = send(postfix.port, SPAM).split()[-1].decode()
        assert postfix.queued("hold") == [queue_id]
        postfix.run("postsuper", "-H", queue_id)
        postfix.flush()
        assert parsed(sink.wait_for(1)[0])["X-Spam-Flag"] == "YES"
