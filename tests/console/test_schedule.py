"""When notices are sent, to whom, and what they list. The clock is the test's."""

import email
import email.policy
import os
import time
from datetime import datetime

import pytest

from nbmilter.config.loader import load_config
from nbmilter.console import notices
from nbmilter.daemon.suspects import Suspects, fingerprint
from nbmilter.errors import UserError
from nbmilter.operations.quarantine import quarantine_of
from nbmilter.scanner import Scanner
from nbmilter.store.quarantine import StoredEnvelope
from tests.console.mail import ham, spam
from tests.support.clock import Machine
from tests.support.daemon import Daemon, free_port, wait_until
from tests.support.mail import SPAM_WORDS
from tests.support.site import LocalSite, both_classes

ANN = "ann@example.org"


class Office(Daemon):
    """Each run of the notices starts afresh from the disk, as after a restart."""

    @property
    def config(self):
        return load_config(self.config_path)

    def hold(self, message, *recipients, **fields):
        subject = email.message_from_bytes(message)["Subject"]
        envelope = StoredEnvelope(
            "a@b.example", recipients, None, None, 1, subject=subject, **fields
        )
        quarantine = quarantine_of(self.config)
        os.utime(quarantine.with_id(quarantine.store(message, envelope)).path, (time.time(),) * 2)

    def notify(self, **options):
        return [each[:2] for each in notices.send_notices(self.config, **options)]


def sure_spam():
    return spam(subject=f"sure {SPAM_WORDS}", footer=f"\r\n{SPAM_WORDS}" * 5)


def text_of(delivery):
    message = email.message_from_bytes(delivery.data, policy=email.policy.default)
    return message.get_body("plain").get_content()


@pytest.fixture
def office(tmp_path, sink):
    office = Office(
        tmp_path,
        proxy={"relay": sink.address},
        authentication={"own_domains": ["example.org"]},
        console={"listen": f"127.0.0.1:{free_port()}", "url": "https://spam.example.org"},
    )
    LocalSite(office.state_dir).learn(both_classes(range(60)))
    return office


@pytest.fixture
def machine(monkeypatch):
    """It starts on a Tuesday, just after noon."""
    machine = Machine(monkeypatch)
    machine.move_clock((datetime(2036, 1, 1, 12, 5).timestamp() - time.time()) / 86400)
    return machine


@pytest.mark.parametrize(("schedule", "hours"), [("hourly", 1), ("auto", 19), ("weekly", 139)])
def test_a_notice_comes_once_on_the_recipients_schedule(office, machine, schedule, hours):
    office.configure(recipients={ANN: {"quarantine": {"notices": schedule}}})
    office.hold(ham(), ANN, "Ann+shop@example.org")
    machine.run_for((hours - 0.2) / 24)
    assert office.notify() == []
    machine.run_for(0.2 / 24)
    assert office.notify() == [(ANN, "sent")]
    machine.run_for(8)
    assert office.notify() == []


def test_a_notice_that_was_due_during_an_outage_comes_afterwards(office, machine, sink):
    office.hold(ham(), ANN)
    machine.reboot(days_off=3)
    sink.script["DATA"] = lambda _: b"451 later"
    assert office.notify() == [(ANN, "failed")]
    sink.reset()
    assert office.notify() == [(ANN, "sent")]
    assert [each.rcpts for each in sink.wait_for()] == [[b"RCPT TO:<ann@example.org>"]]


def test_good_mail_comes_first_by_todays_model_and_sure_spam_is_only_counted(office, sink):
    office.hold(sure_spam(), ANN)
    assert office.notify(is_asked=True) == [(ANN, "only_spam")]
    office.hold(sure_spam(), ANN)
    office.hold(b"From: a@b.example\r\nSubject: doubtful\r\n\r\nHello\r\n", ANN)
    office.hold(ham(subject="agenda minutes"), ANN)
    assert office.notify(is_asked=True) == [(ANN, "sent")]
    (text,) = map(text_of, sink.wait_for())
    assert text.index("agenda minutes") < text.index("looks like good") < text.index("doubtful")
    assert "jackpot" not in text
    assert "surely spam: 2 messages" in text


def test_mail_that_cannot_be_scanned_is_listed_and_stops_no_notice(office, monkeypatch):
    deadly, broken, scanned = spam(), spam(), []
    suspects = Suspects(office.state_dir, pytest.fail)
    suspects.accuse(fingerprint(deadly), may_be_chance=False)
    suspects.wait_until_saved(30)

    def fail(_scanner, raw, _envelope):
        scanned.append(raw)
        raise RecursionError

    monkeypatch.setattr(Scanner, "scan", fail)
    office.hold(deadly, ANN)
    office.hold(broken, "bob@example.org")
    assert sorted(office.notify(is_asked=True)) == [(ANN, "sent"), ("bob@example.org", "sent")]
    assert scanned == [broken]


def test_a_notice_that_was_read_and_kept_is_no_lesson_but_an_imitation_is(office, sink, tmp_path):
    office.hold(ham(), ANN)
    office.notify(is_asked=True)
    (notice,), inbox = sink.wait_for(), tmp_path / "mail" / "ann"
    for part in ("cur", "new", "tmp"):
        (inbox / part).mkdir(parents=True)
    (inbox / "cur" / "1.mx:2,S").write_bytes(notice.data)
    (inbox / "cur" / "2.mx:2,S").write_bytes(ham(x_nbmilter_notice="held mail"))
    for source in (("--ham", inbox), ("--mailboxes", inbox.with_name("%u"))):
        result = office.run("learn", "--dry-run", *source)
        assert "Skipped 1: a notice of held mail" in result.stdout + result.stderr


def test_no_notice_goes_to_a_stranger_a_trap_or_one_who_wants_none(office):
    office.configure(
        learning={"traps": ["old@example.org"]},
        recipients={"quiet@example.org": {"quarantine": {"notices": "off"}}},
    )
    office.hold(ham(), "old@example.org", "quiet@example.org", "relayed@elsewhere.example")
    office.hold(ham(), "customer@elsewhere.example", is_outbound=True)
    assert office.notify(is_asked=True) == [("relayed@elsewhere.example", "not_ours")]


def test_the_senders_domain_is_ours_only_for_inbound_mail_and_until_ours_are_named(office):
    office.configure(quarantine={"notices_from": "filter@provider.example"})
    office.hold(ham(), "cy@provider.example")
    office.hold(ham(), "di@provider.example", is_outbound=True)
    assert office.notify(is_asked=True) == [("cy@provider.example", "not_ours")]
    office.configure(authentication={"own_domains": []})
    assert office.notify(is_asked=True) == [("cy@provider.example", "sent")]


def test_an_unknown_address_is_not_tried_for_ever_and_delays_nobody(office, sink):
    office.hold(ham(), "gone@example.org", ANN)
    sink.script["RCPT"] = lambda line: b"550 unknown" if b"gone" in line else b"250 ok"
    assert sorted(office.notify(is_asked=True)) == [(ANN, "sent"), ("gone@example.org", "refused")]
    assert office.notify(is_asked=True) == []


def test_without_the_consoles_address_the_command_says_what_to_do(office):
    office.configure(console={"url": "off"})
    with pytest.raises(UserError, match="setup console --url"):
        office.notify(is_asked=True)


def test_the_daemon_sends_what_is_due_and_exports_the_time(office, sink, monkeypatch):
    with monkeypatch.context() as patch:
        Machine(patch).move_clock(-2)
        office.hold(ham(), ANN)
    started = time.time()
    with office:
        name = "nbmilter_notices_last_run_timestamp_seconds"
        wait_until(lambda: office.metric(name) >= started, "the run")
    assert len(sink.wait_for()) == 1
    assert office.notify(is_asked=True) == []
