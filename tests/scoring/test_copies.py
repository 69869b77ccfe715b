"""Copies of a reported mailing are known by what is particular to it."""

import itertools
import random

import pytest

from nbmilter.learning.teaching import Submission
from tests.support.letters import letter
from tests.support.mail import HAM_WORDS

SERVICE = "sign@signing.example"
USERS = ("ann", "bob", "cy")
_seeds = itertools.count()


def prose(words):
    """New each time, and partly of the words that the site knows as ham."""
    pick = random.Random(next(_seeds))
    made_up = [
        "".join(pick.choices("bdklmnrst", k=3) + pick.choices("aeiou", k=2)) for _ in range(24)
    ]
    return " ".join(pick.choices(HAM_WORDS.split() + made_up, k=words))


def written(author, subject, text, **fields):
    header = letter(author, "pass", subject=subject, **fields).partition(b"\r\n\r\n")[0]
    return header + f"\r\n\r\n{text}\r\n".encode()


def copy_finding(office, raw):
    found = [each for each in office.receive(raw).score.findings if each.name == "copy"]
    return found[0].strength if found else None


@pytest.fixture
def notification(office):
    """Of a service that the site has 20 lessons from."""
    opening, closing = prose(40), prose(110)

    def make(note, author=SERVICE):
        return written(author, "Please review and sign", f"{opening} {note} {closing}")

    office.learn([Submission(make(prose(6)), False) for _ in range(20)], force=True)
    return make


def test_a_report_of_a_phishing_copy_spares_the_real_notifications(office, notification):
    lure, phisher = prose(6), "sign@phish.example"
    office.learn([Submission(notification(lure, phisher), True)])
    assert [office.verdict(notification(prose(6))) for _ in range(5)] == ["ham"] * 5
    assert office.verdict(notification(lure, "sign@other-phish.example")) == "spam"


def test_three_users_stop_a_scam_that_a_real_service_sends_in_its_template(office, notification):
    lure = prose(20)
    for user in USERS:
        office.vote(user, notification(lure), True)
    assert office.verdict(notification(lure)) == "spam"
    assert [copy_finding(office, notification(prose(20))) for _ in range(5)] == [None] * 5


@pytest.mark.parametrize("known_letters", [0, 3])
def test_a_long_footer_makes_no_copy(office, known_letters):
    footer, invitation = prose(250), prose(25)

    def from_the_firm(subject, text):
        return written(f"{prose(1)}@firm.example", subject, f"{text} {footer}")

    for _ in range(known_letters):
        office.teach_ham(from_the_firm(prose(3), prose(12)))
    office.learn([Submission(from_the_firm("You are invited", invitation), True)])
    letters = [from_the_firm(prose(3), prose(length)) for length in (6, 8, 10, 12, 15, 20, 30, 40)]
    assert [copy_finding(office, each) for each in letters] == [None] * 8
    assert "spam" not in map(office.verdict, letters)
    assert office.verdict(from_the_firm("You are invited", invitation)) == "spam"


def test_copies_may_differ_in_sender_subject_greeting_and_numbers(office):
    text = prose(90)

    def copy(number):
        body = f"Dear {prose(1)}, {text} Reference A{number}X. {prose(8)}"
        return written(f"a@sender{number}.example", prose(4), body)

    strengths = []
    for number, user in enumerate(("ann", *USERS)):
        office.vote(user, copy(number), True)
        strengths.append(copy_finding(office, copy(9)))
    assert strengths == ["sign", "sign", "sign", "proof"]
    office.vote("dee", copy(5), False)
    assert copy_finding(office, copy(9)) is None
