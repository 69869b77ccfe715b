"""What raises an alarm on an account, each beside its innocent twin."""

import itertools

import pytest

from nbmilter.store.accounts import Accounts, Sent
from nbmilter.store.clock import Clock
from tests.support.clock import Machine


class Account:
    def __init__(self, store):
        self.store, self._numbers = store, itertools.count()

    def strangers(self, count):
        return [f"{next(self._numbers)}@elsewhere.test" for _ in range(count)]

    def send(self, recipients, is_spam=False, mailing="offer", **more):
        """One message to each. Returns how many went before an alarm, or None."""
        for count, each in enumerate(recipients):
            if self.store.note([Sent("ann", [each], [], mailing, is_spam, **more)]):
                return count
        return None


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


@pytest.fixture
def ann(tmp_path, machine):
    with Accounts(tmp_path) as store:
        yield Account(store)


def test_the_fifth_spam_raises_it_even_to_one_address(ann):
    assert ann.send(ann.strangers(1) * 9, is_spam=True) == 4
    assert ann.store.alarms()[0].detail == "5 of its last 5 messages were spam"


def test_spam_among_much_good_mail_or_over_many_days_does_not(ann, machine):
    for _ in range(8):
        assert ann.send(ann.strangers(1), is_spam=True) is None
        assert ann.send(ann.strangers(2)) is None
    for _ in range(8):
        machine.run_for(1)
        assert ann.send(ann.strangers(4), is_spam=True) is None


def test_a_newsletter_that_looks_like_spam_is_one_message(ann, machine):
    readers = ann.strangers(500)
    assert ann.send(readers) is None
    machine.run_for(30)
    assert ann.send(readers + ann.strangers(30), is_spam=True, mailing="news") is None


@pytest.mark.parametrize("is_forward", [False, True])
def test_different_spam_to_a_contact_counts_unless_it_is_forwarded(ann, is_forward):
    ann.send(contact := ann.strangers(1))
    for number in range(5):
        ann.send(contact, is_spam=True, mailing=str(number), is_forward=is_forward)
    assert ann.store.has_alarm("ann") != is_forward


@pytest.mark.parametrize(("habit", "limit"), [(5, 200), (150, 450)])
def test_new_recipients_are_judged_by_the_habit(ann, machine, habit, limit):
    ann.send(ann.strangers(habit))
    machine.run_for(90)
    ann.store.expire(Clock.read(ann.store.state_dir))
    assert ann.send(ann.strangers(600)) == limit


def test_all_staff_are_no_strangers(ann):
    assert not ann.store.note([Sent("ann", [], ann.strangers(2000), "party", False)])


def test_a_mailing_passes_once_it_is_resumed_and_a_thief_does_not(ann):
    mailing = Sent("ann", ann.strangers(900), [], "news", False)
    assert [each.reason for each in ann.store.note([mailing])] == ["recipients"]
    ann.store.resume("ann")
    assert not ann.store.note([mailing])
    assert ann.send(ann.strangers(9), is_spam=True) == 4


def test_queued_mail_that_is_offered_again_counts_once(ann):
    assert ann.send(ann.strangers(1) * 9, is_spam=True, is_queued=True, queue_id="A1") is None


def test_all_but_an_alarm_expires(ann, machine):
    ann.send(ann.strangers(5), is_spam=True)
    ann.store.note([Sent("bob", ann.strangers(3), [], "", False)])
    Clock.read(ann.store.state_dir)
    machine.run_for(401)
    ann.store.expire(Clock.read(ann.store.state_dir))
    assert [line for line in ann.store.sql.iterdump() if "'bob'" in line] == []
    assert ann.store.has_alarm("ann")
