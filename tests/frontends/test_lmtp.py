"""LMTP in-process, in front of a scripted Dovecot."""

import re
import time

import pytest

from nbmilter.frontends import pipeline
from nbmilter.message import seal
from nbmilter.store.quarantine import Quarantine
from tests.support.frontends import HAM, SPAM, without_our_headers
from tests.support.smtp import HANG_UP, STALL, Client, dot_stuffed, send, send_lmtp

ANN, BOB, LAX = "ann@example.org", "bob@example.org", "lax@example.org"
SASL_HOP = b"Received: from pc (pc [192.0.2.9])\r\n\tby mx (Postfix) with ESMTPSA id 4A1\r\n"


@pytest.fixture
def port(frontends, sink):
    frontends.configure(recipients={LAX: {"thresholds": {"tag": 0.9999}}})
    return frontends.serve_lmtp(sink.address)


def codes(replies):
    return [int(reply[:3]) for reply in replies]


def copies(sink):
    return {re.search(rb"<(.*)>", each.rcpts[0])[1].decode(): each.data for each in sink.deliveries}


def flagged(sink):
    return {to for to, data in copies(sink).items() if data.startswith(b"X-Spam-Flag: YES")}


def only_for(sink, recipient, reply):
    return lambda _: reply if recipient.encode() in sink.current.rcpts[0] else None


def test_one_scan_gives_each_recipient_their_own_headers(frontends, sink, port):
    message = SPAM + b".dot\r\n\xff\r\n"
    replies = send_lmtp(port, b"X-Spam-Flag: NO\r\n" + message, ANN, LAX, BOB)
    assert codes(replies) == [250] * 3
    assert flagged(sink) == {ANN, BOB}
    assert [without_our_headers(each.data) for each in sink.deliveries] == [message] * 3
    assert (len(frontends.scanned), len(frontends.records)) == (1, 1)
    assert sorted(frontends.copies) == [(ANN, "tag"), (BOB, "tag"), (LAX, "pass")]


def test_recipients_who_agree_share_a_delivery_and_messages_a_connection(sink, port):
    for _ in range(2):
        assert codes(send_lmtp(port, SPAM, ANN, BOB, ANN)) == [250] * 3
    assert (sink.commands.count(b"DATA"), sink.connection_count) == (2, 1)


@pytest.mark.parametrize("others", [(ANN, BOB), (LAX, BOB)], ids=["agreeing", "differing"])
def test_an_unknown_user_and_a_full_mailbox_affect_nobody_else(frontends, sink, port, others):
    sink.script["RCPT"] = lambda line: b"550 5.1.1 Unknown" if b"gone" in line else None
    sink.script["END"] = only_for(sink, "full", b"452 4.2.2 Full")
    replies = send_lmtp(port, SPAM, "full@example.org", others[0], "gone@example.org", others[1])
    assert codes(replies) == [452, 250, 550, 250]
    assert set(copies(sink)) == set(others) == {recipient for recipient, _ in frontends.copies}


def test_a_recipient_refused_the_second_time_gets_that_reply(sink, port):
    def rcpt(line):
        return b"450 4.2.0 Busy" if b"ann" in line and sink.commands.count(line) > 1 else None

    sink.script["RCPT"] = rcpt
    assert codes(send_lmtp(port, SPAM, ANN, LAX, BOB)) == [450, 250, 250]


@pytest.mark.parametrize("fault", [HANG_UP, STALL, b"421 4.3.2 Going", b"354 More"])
def test_when_dovecot_fails_midway_only_stored_copies_are_acknowledged(
    frontends, sink, port, fault
):
    frontends.configure(lmtp={"relay_timeout": "1s"})
    sink.script["END"] = only_for(sink, BOB, fault)
    assert codes(send_lmtp(port, SPAM, ANN, LAX, BOB, "cy@example.org")) == [250, 451, 451, 451]
    assert frontends.error_kinds == ["relay"]


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ({"CONNECT": b"554 5.3.2 No"}, 451),
        ({"LHLO": b"500 5.5.1 This is SMTP"}, 451),
        ({"DATA": b"452 4.3.1 Later"}, 452),
        ({"DATA": b"250 2.0.0 Ok"}, 451),
        ({"BODY": HANG_UP}, 451),
    ],
)
def test_a_message_that_nobody_got_is_deferred_and_not_counted(frontends, sink, port, script, code):
    sink.script = script
    assert codes(send_lmtp(port, SPAM, ANN, LAX)) == [code] * 2
    assert frontends.records == frontends.copies == []


def test_a_reply_does_not_wait_for_a_later_recipient(sink, port):
    sink.script["END"] = only_for(sink, BOB, STALL)
    client = Client(port, hello=b"LHLO", timeout=10)
    client.begin(recipients=[f"<{ANN}>", f"<{BOB}>"])
    client.socket.sendall(dot_stuffed(HAM))
    assert client.reply().startswith(b"250")
    client.close()


def test_a_limit_or_a_fault_of_ours_defers_every_recipient(frontends, port, monkeypatch):
    frontends.configure(limits={"message_size": "1K", "memory": "4K"})
    assert codes(send_lmtp(port, HAM + b"x" * 2000 + b"\r\n", ANN, BOB)) == [250, 250]
    assert codes(send_lmtp(port, HAM + b"x" * 5000 + b"\r\n", ANN, BOB)) == [452, 452]
    monkeypatch.setattr(pipeline, "replace_verdict", None)
    assert codes(send_lmtp(port, HAM, ANN, BOB)) == [451, 421]


def test_mail_that_cannot_be_scored_is_delivered(frontends, sink, port):
    frontends.scans_fail = True
    assert codes(send_lmtp(port, SPAM, ANN)) == [250]
    assert b"verdict=error" in copies(sink)[ANN]


def test_dovecot_gets_no_parameter_that_it_did_not_offer(sink, port):
    sink.extensions = (b"8BITMIME",)
    send_lmtp(port, HAM, ANN, sender="<a@example.net> SIZE=9 BODY=8BITMIME SMTPUTF8")
    assert sink.deliveries[0].mail == b"MAIL FROM:<a@example.net> BODY=8BITMIME"


@pytest.mark.parametrize("is_dry_run", [False, True])
def test_nothing_is_rejected_and_a_message_is_quarantined_once(frontends, sink, port, is_dry_run):
    frontends.configure(
        thresholds={"reject": 0.99},
        recipients={
            "held.example": {"thresholds": {"quarantine": 0.95}},
            LAX: {"thresholds": {"reject": "off"}},
        },
        policy={"dry_run": is_dry_run},
    )
    careful = ["a@held.example", "b@held.example"]
    assert codes(send_lmtp(port, SPAM, ANN, *careful)) == [250] * 3
    held, _ = Quarantine(frontends.config.state_dir).held()
    assert [list(each.envelope.recipients) for each in held] == ([] if is_dry_run else [careful])
    assert flagged(sink) == ({ANN, *careful} if is_dry_run else {ANN})
    assert not any(b"reject" in data for data in copies(sink).values())
    assert frontends.records[0][1] == "tag"


def test_a_quarantine_that_cannot_be_written_defers_its_own_recipient(frontends, sink, port):
    frontends.configure(recipients={ANN: {"thresholds": {"quarantine": 0.95}}})
    (frontends.config.state_dir / "quarantine").touch()
    assert codes(send_lmtp(port, SPAM, ANN, BOB)) == [451, 250]


@pytest.mark.parametrize("people", [[], [ANN]])
def test_a_trap_is_recorded_and_dovecot_is_not_told_of_it(frontends, sink, port, people):
    frontends.configure(learning={"traps": ["old@example.org"]})
    assert set(codes(send_lmtp(port, SPAM, "old@example.org", *people))) == {250}
    assert list(copies(sink)) == people and b"old@" not in b"".join(sink.commands)
    assert "old@example.org" in frontends.records[0][2].recipients


@pytest.mark.parametrize(
    ("hops", "xforward", "is_untouched"),
    [
        (SASL_HOP, "IDENT=4A1", True),
        (SASL_HOP, "IDENT=4B2", False),
        (SASL_HOP, None, False),
        (SASL_HOP.replace(b"ESMTPSA", b"ESMTPS") + SASL_HOP, "IDENT=4A1", False),
        (b"", "ADDR=198.51.100.7", True),
    ],
)
def test_mail_from_a_colleague_is_left_alone(frontends, sink, port, hops, xforward, is_untouched):
    frontends.configure(
        policy={"leave_outbound": True}, authentication={"own_networks": ["198.51.100.0/24"]}
    )
    send_lmtp(port, hops + SPAM, ANN, xforward=xforward)
    assert (copies(sink)[ANN] == hops + SPAM) == is_untouched


# After our own milter or proxy


def through_the_door(frontends, sink, message, recipient=ANN):
    send(frontends.ports["proxy"], message, recipients=[f"<{recipient}>"])
    return sink.deliveries.pop().data


@pytest.mark.parametrize("tag", ["[SPAM]", "[Müll]"])
@pytest.mark.parametrize("subject", [b"offer", b"=?utf-8?q?offer?=", b"[SPAM] mine", b"x" * 990])
def test_after_the_door_mail_is_judged_anew_but_counted_once(frontends, sink, port, tag, subject):
    frontends.configure(policy={"subject_tag": tag})
    message = SPAM.replace(b"offer", subject)
    sealed = through_the_door(frontends, sink, message)
    send_lmtp(port, b"Received: by mx\r\n" + sealed, ANN, LAX)
    assert flagged(sink) == {ANN}
    assert without_our_headers(copies(sink)[LAX]) == b"Received: by mx\r\n" + message
    assert copies(sink)[ANN].endswith(without_our_headers(sealed))
    assert b"X-Spam-Seal" not in copies(sink)[ANN]
    assert [frontend for frontend, *_ in frontends.records] == ["proxy"]


def test_a_site_without_lmtp_adds_no_seal(frontends, sink):
    assert b"Seal" not in through_the_door(frontends, sink, HAM)
    assert not frontends.config.state_dir.exists()


@pytest.mark.parametrize(
    "change",
    [
        None,
        (b"Win the", b"Win my"),
        (b"offer", b"invoice"),
        (b"From: a@", b"From: b@"),
        (b" allowed 0 ", b" released 0 "),
        "another site",
        "too old",
    ],
)
def test_a_seal_holds_only_for_its_own_message(frontends, sink, port, change, monkeypatch):
    frontends.configure(policy={"allow": {"recipients": ["abuse@example.org"]}})
    sealed = through_the_door(frontends, sink, SPAM, "abuse@example.org")
    if change == "another site":
        frontends.configure(lmtp={"secret": "sixteen characters"})
    elif change == "too old":
        later = time.time() + seal.MAX_AGE
        monkeypatch.setattr(time, "time", lambda: later)
    elif change:
        sealed = sealed.replace(*change)
    send_lmtp(port, sealed, ANN)
    assert (flagged(sink), len(frontends.records)) == (({ANN}, 2) if change else (set(), 1))


def test_the_door_takes_no_notice_of_its_own_earlier_seal(frontends, sink, port):
    frontends.configure(policy={"allow": {"recipients": ["abuse@example.org"]}})
    sealed = through_the_door(frontends, sink, SPAM, "abuse@example.org")
    send_lmtp(port, through_the_door(frontends, sink, sealed), ANN)
    assert flagged(sink) == {ANN}


# Behind an alias

SALES, PEST = "sales@example.org", "<pest@pest.example>"


def through_alias(frontends, sink, port, message, addressed, mailboxes, sender="<a@example.net>"):
    recipients = [f"<{each}>" for each in addressed]
    send(frontends.ports["proxy"], message, sender, recipients)
    sealed = sink.deliveries.pop().data
    assert codes(send_lmtp(port, sealed, *mailboxes, sender=sender)) == [250] * len(mailboxes)
    return sealed


@pytest.fixture
def sales(frontends, port):
    policy = {"thresholds": {"quarantine": "off"}, "block": {"senders": ["pest.example"]}}
    frontends.configure(recipients={SALES: policy})


@pytest.mark.parametrize("scope", [None, "example.org", ANN])
def test_an_alias_that_has_no_quarantine_has_none_behind_it(frontends, sink, port, sales, scope):
    on = {"thresholds": {"quarantine": 0.95}}
    frontends.configure(recipients={LAX: {"thresholds": {"quarantine": "off"}}})
    frontends.configure(**({"recipients": {scope: on}} if scope else on))
    through_alias(frontends, sink, port, SPAM, ["Sales+eu@example.org"], [ANN, BOB])
    assert flagged(sink) == {ANN, BOB}


def test_an_alias_blocks_for_its_mailboxes_and_no_others(frontends, sink, port, sales):
    sealed = through_alias(frontends, sink, port, HAM, [SALES, BOB], [ANN, BOB], PEST)
    assert flagged(sink) == {ANN} and b"rule=blocked" in copies(sink)[ANN]
    assert b"sales" not in sealed and b"Seal" not in copies(sink)[ANN]


def test_of_two_aliases_the_milder_holds(frontends, sink, port, sales):
    through_alias(frontends, sink, port, HAM, [SALES, "team@example.org"], [ANN], PEST)
    assert (set(copies(sink)), flagged(sink)) == ({ANN}, set())


@pytest.mark.parametrize("alias", [SALES, "team@example.org", "team@elsewhere.example"])
def test_where_an_alias_makes_no_difference_each_has_their_own_verdict(
    frontends, sink, port, sales, alias
):
    through_alias(frontends, sink, port, SPAM, [alias], [ANN, LAX])
    assert (set(copies(sink)), flagged(sink)) == ({ANN, LAX}, {ANN})


def test_the_names_of_one_seal_do_not_fit_another(frontends, sink, port, sales):
    names = re.compile(rb"X-Spam-Seal-To: .*\n")
    to_sales, to_team = (through_the_door(frontends, sink, HAM, to) for to in (SALES, "t@x.org"))
    send_lmtp(port, names.sub(names.search(to_sales)[0], to_team), ANN, sender=PEST)
    assert (set(copies(sink)), flagged(sink)) == ({ANN}, set())
