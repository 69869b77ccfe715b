"""Traps in each front end. What only real Postfix shows is in test_postfix_recipients.py."""

import pytest

from nbmilter.store.quarantine import Quarantine
from tests.support.frontends import HAM, SPAM
from tests.support.milter import MilterClient
from tests.support.smtp import Client, connect, dot_stuffed, send

USER, TRAP = "user@example.org", "Old+x@example.org"


@pytest.fixture(autouse=True)
def traps(frontends):
    frontends.configure(learning={"traps": ["old@example.org"]})


@pytest.fixture(params=["proxy", "milter"])
def receivers(request, frontends, sink):
    """Sends a message, which must be accepted, and says who gets it."""

    def by_proxy(message, *recipients):
        reply = send(frontends.ports["proxy"], message, "<a@x>", [f"<{to}>" for to in recipients])
        assert reply.startswith(b"250")
        return [rcpt[9:-1].decode() for delivery in sink.deliveries for rcpt in delivery.rcpts]

    def by_milter(message, *recipients):
        with MilterClient(frontends.ports["milter"]) as mta:
            outcome = mta.send(message, "<a@x>", [f"<{to}>" for to in recipients])
        assert outcome.final in (b"c", b"d")
        deleted = [payload[1:-2].decode() for command, payload in outcome.edits if command == b"-"]
        return [to for to in recipients if to not in deleted and outcome.final == b"c"]

    return by_proxy if request.param == "proxy" else by_milter


def recorded(frontends):
    return [envelope.recipients for _, _, envelope, _ in frontends.records]


def test_the_others_get_the_message(frontends, receivers):
    assert receivers(HAM, TRAP, USER) == [USER]
    assert recorded(frontends) == [(TRAP, USER)]


@pytest.mark.parametrize("strongest", ["tag", "quarantine", "reject"])
def test_mail_to_traps_alone_is_accepted_recorded_and_kept_apart(frontends, receivers, strongest):
    frontends.configure(thresholds={strongest: 0.99})
    assert receivers(SPAM, TRAP) == []
    assert (len(frontends.scanned), recorded(frontends)) == (1, [(TRAP,)])
    (held,), _ = Quarantine.of_traps(frontends.config.state_dir).held()
    assert held.envelope.recipients == (TRAP,) and held.read().endswith(SPAM)
    assert Quarantine(frontends.config.state_dir).held() == ([], [])


def test_a_disk_that_cannot_keep_the_traps_copy_does_not_delay_the_others(frontends, receivers):
    frontends.config.state_dir.touch()
    assert receivers(HAM, TRAP, USER) == [USER]
    assert frontends.error_kinds == ["quarantine"]


@pytest.mark.parametrize("recipients", [[TRAP], [TRAP, USER]])
def test_a_dry_run_delivers(frontends, receivers, recipients):
    frontends.configure(policy={"dry_run": True})
    assert receivers(SPAM, *recipients) == recipients


def test_the_quarantine_keeps_the_message_for_the_others(frontends, receivers):
    frontends.configure(thresholds={"quarantine": 0.99})
    assert receivers(SPAM, TRAP, USER) == []
    (held,), _ = Quarantine(frontends.config.state_dir).held()
    assert (held.envelope.recipients, recorded(frontends)) == ((USER,), [(TRAP, USER)])


def test_mail_that_the_next_hop_defers_is_not_recorded(frontends, sink):
    sink.script["END"] = b"452 4.3.1 Full"
    reply = send(frontends.ports["proxy"], SPAM, "<a@x>", [f"<{TRAP}>", f"<{USER}>"])
    assert (reply[:3], frontends.records) == (b"452", [])


@pytest.mark.parametrize("change", [{"learning": {"traps": [USER]}}, {"policy": {"dry_run": True}}])
def test_a_reload_after_rcpt_defers_the_message(frontends, sink, change):
    with Client(frontends.ports["proxy"]) as client:
        client.begin("<a@x>", [f"<{TRAP}>", f"<{USER}>"])
        frontends.configure(**change)
        client.socket.sendall(dot_stuffed(HAM))
        assert client.reply().startswith(b"451")
    assert (sink.deliveries, frontends.records) == ([], [])


def test_spamc_gets_its_message_back(frontends):
    with connect(frontends.ports["spamd"]) as client:
        head = f"PROCESS SPAMC/1.5\r\nUser: {TRAP}\r\nContent-length: {len(HAM)}\r\n\r\n"
        client.sendall(head.encode() + HAM)
        assert client.makefile("rb").read().endswith(HAM)
