"""The milter against a scripted MTA. What only real Postfix shows is in test_postfix.py."""

import struct

import pytest

from nbmilter.policy import Envelope
from nbmilter.store.quarantine import Quarantine
from tests.support.frontends import HAM, SPAM, without_our_headers
from tests.support.milter import MilterClient, packet

FOLDED = b"To: u@x,\r\n\tv@x\r\nSubject: caf\xe9\r\n\r\n" + b"jackpot\r\n" * 20_000


@pytest.fixture
def mta(frontends):
    with MilterClient(frontends.ports["milter"]) as mta:
        yield mta


def changes(outcome):
    """Index, name and value of each changed or deleted field, in the order sent."""
    payloads = [payload for command, payload in outcome.edits if command == b"m"]
    return [(struct.unpack("!I", p[:4])[0], *p[4:-1].split(b"\0")) for p in payloads]


def test_negotiation_asks_for_a_subset_and_keeps_the_reply_to_data(mta):
    assert mta.version == 6
    assert mta.actions & ~0x1FF == 0 and mta.flags & ~0x1FFFFF == 0
    assert mta.flags & 0x80 and not mta.flags & (0x10000 | 0x200)


@pytest.mark.parametrize("offer", [(6, 0x1FF, 0x1FFFFF), (6, 0x3F, 0), (2, 0x3F, 0x7F)])
def test_message_is_rebuilt_as_it_was_sent_whatever_the_mta_offers(frontends, offer):
    with MilterClient(frontends.ports["milter"], offer=offer) as mta:
        outcome = mta.send(FOLDED)
    assert mta.version == offer[0] and mta.flags & ~offer[2] == 0
    assert frontends.scanned[0][0] == FOLDED
    assert (outcome.final, outcome.added["X-Spam-Flag"]) == (b"c", "YES")
    space = b" " if offer[2] & 0x100000 else b""
    assert outcome.edits[-1] == (b"i", b"\0\0\0\0X-Spam-Flag\0" + space + b"YES\0")


def test_envelope_belongs_to_one_message_and_the_client_to_the_connection(frontends):
    with MilterClient(frontends.ports["milter"], client="IPv6:2001:db8::1") as mta:
        mta.send(HAM, "<jörg@x> SMTPUTF8", ["<u@x>", "<v@x>"], login="jörg", queue_id="Q1")
        mta.begin("<aborted@x>", ["<aborted@x>"], login="aborted")
        mta.write(b"A")
        mta.send(HAM, "<>", ["<w@x>"], queue_id="Q2")
    name = {"client_name": "client.example.net"}
    assert [envelope for _, envelope in frontends.scanned] == [
        Envelope("jörg@x", ("u@x", "v@x"), "2001:db8::1", True, "Q1", login="jörg", **name),
        Envelope("", ("w@x",), "2001:db8::1", False, "Q2", **name),
    ]


def test_forged_fields_go_from_the_highest_index_down_even_if_the_scan_fails(frontends, mta):
    frontends.scans_fail = True
    forged = b"X-Spam-Flag: NO\r\nX-Spam: a\r\nX-Spammer: b\r\nx-SPAM-flag : NO\r\n"
    outcome = mta.send(forged + HAM)
    assert changes(outcome) == [
        (2, b"x-spam-flag", b""),
        (1, b"x-spam-flag", b""),
        (1, b"x-spam", b""),
    ]
    assert [command for command, _ in outcome.edits] == [b"m"] * 3 + [b"i"] * 3
    assert "verdict=error" in outcome.added["X-Spam-Status"]


def test_tagged_subject_is_folded_with_lf(frontends, mta):
    frontends.configure(policy={"subject_tag": "[SPAM]"})
    outcome = mta.send(b"Subject: big\r\n\toffer\r\n\r\njackpot\r\n")
    assert changes(outcome) == [(1, b"Subject", b" [SPAM] big\n\toffer")]


def test_reject_doubles_percent_signs(frontends, mta):
    frontends.configure(thresholds={"reject": 0.99}, policy={"reject_text": "100% spam"})
    outcome = mta.send(SPAM)
    assert (outcome.edits, outcome.final, outcome.reply) == ([], b"y", b"550 5.7.1 100%% spam")


def test_quarantined_message_is_stored_before_it_is_discarded(frontends, mta):
    frontends.configure(thresholds={"quarantine": 0.99})
    assert mta.send(FOLDED, "<a@x> BODY=8BITMIME").final == b"d"
    (held,), _ = Quarantine(frontends.config.state_dir).held()
    assert without_our_headers(held.read()) == FOLDED
    assert (held.envelope.queue_id, held.envelope.mail_options) == ("4AbCdE", ("BODY=8BITMIME",))
    assert mta.send(HAM).final == b"c"


def test_failed_quarantine_is_temporary(frontends, mta):
    frontends.configure(thresholds={"quarantine": 0.99})
    frontends.config.state_dir.touch()
    assert mta.send(SPAM).reply.startswith(b"451 4.3.0")
    assert (frontends.error_kinds, frontends.records) == (["quarantine"], [])


def test_hold_is_followed_by_a_final_reply(frontends, mta):
    frontends.configure(thresholds={"quarantine": 0.99}, milter={"quarantine": "hold"})
    outcome = mta.send(SPAM)
    assert (outcome.edits[-1][0], outcome.final) == (b"q", b"c")
    assert not frontends.config.state_dir.exists()


@pytest.mark.parametrize(
    "garbage", [b"EHLO wrong.port\r\n", b"\0\0\0\0", packet(b"?"), packet(b"O", b"short")]
)
def test_broken_protocol_closes_the_connection(frontends, mta, garbage):
    mta.flush()
    mta.socket.sendall(garbage)
    with pytest.raises(OSError):
        mta.read()
    assert frontends.error_kinds == ["protocol"]


def test_what_a_client_calls_itself_stays_text_in_the_received_field(frontends):
    frontends.configure(thresholds={"quarantine": 0.99})
    with MilterClient(frontends.ports["milter"], client="IPv6:2001:db8::1") as mta:
        mta.write(b"H", b"a (b)\r\nX-Spam-Flag: NO\0")
        mta.send(SPAM)
    (held,), _ = Quarantine(frontends.config.state_dir).held()
    assert held.envelope.received.startswith(
        "Received: from a??b???X-Spam-Flag:?NO (client.example.net [IPv6:2001:db8::1])\r\n\tby "
    )


def test_messages_sent_without_waiting_are_answered_in_order(frontends, mta):
    frontends.configure(thresholds={"quarantine": 0.95})
    bodies = [b"lunch", b"jackpot", b"jackpot", b"lunch", b"lunch"]
    for body in bodies:
        mta.write(b"R", b"<user@example.org>\0")
        mta.write(b"E", body + b"\r\n")
    answers = (command for command, _ in iter(mta.read, None) if command != b"i")
    assert b"".join(next(answers) for _ in bodies) == b"cddcc"
