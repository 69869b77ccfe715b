import re

import pytest

from nbmilter.learning.automatic import AutomaticVote, OverruledSenders, record_automatic
from nbmilter.message.document import Site
from nbmilter.reading.reader import read_message
from tests.support.mail import make_message


def mail_from(sender, numbers):
    line = b"From: %b\r\n" % sender.encode() if sender else b""
    return [re.sub(rb"From: .*\n", line, make_message(n, False), count=1) for n in numbers]


def self_teach(site, raws, is_spam=False, teacher="auto"):
    lessons = [AutomaticVote(read_message(raw, Site()), is_spam, teacher) for raw in raws]
    record_automatic(site.journal, lessons)
    site.builder.update()


def self_taught(site):
    return sum(site.journal.counts(["auto"]))


@pytest.fixture
def thoughts(trained):
    thoughts = OverruledSenders()
    assert thoughts.consider(trained.journal) == 0
    return thoughts


@pytest.mark.parametrize("is_spam", [False, True])
def test_one_report_takes_back_that_senders_lessons_and_no_others(trained, thoughts, is_spam):
    campaign = mail_from("shop@example.com", range(100, 108))
    self_teach(trained, campaign, is_spam)
    self_teach(trained, mail_from("other@example.com", range(200, 205)), is_spam)
    self_teach(trained, mail_from("shop@example.com", [300]), not is_spam)
    trained.vote("ann", campaign[0], not is_spam)
    assert thoughts.consider(trained.journal) == 7
    assert (self_taught(trained), thoughts.consider(trained.journal)) == (6, 0)


def test_a_regular_sender_survives_a_misfiled_message_but_not_many_reports(trained, thoughts):
    regular = mail_from("list@example.com", range(100, 130))
    for start, expected in ((0, 0), (1, 0), (2, 27)):
        self_teach(trained, regular[: 25 + 5 * (start > 0)])
        trained.vote(f"user{start}", regular[start], True)
        assert thoughts.consider(trained.journal) == expected


def test_agreement_and_mail_without_a_sender_take_nothing_back(trained, thoughts):
    named, nameless = mail_from("a@example.com", range(100, 104)), mail_from("", range(200, 204))
    self_teach(trained, named + nameless)
    trained.vote("ann", named[0], False)
    trained.vote("ann", nameless[0], True)
    assert (thoughts.consider(trained.journal), self_taught(trained)) == (0, 6)


def test_what_a_trap_taught_stays(trained, thoughts):
    trapped = mail_from("a@example.com", range(100, 104))
    self_teach(trained, trapped[:2], True, "trap")
    self_teach(trained, trapped[2:], True)
    trained.vote("ann", trapped[2], False)
    assert thoughts.consider(trained.journal) == 1
    assert trained.journal.counts(["trap"]) == (2, 0)
