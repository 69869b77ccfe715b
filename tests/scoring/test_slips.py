"""A site that has seen little spam believes most reports, so misfiled ham is a danger there."""

import pytest

from nbmilter.learning.teaching import Submission
from tests.scoring.conftest import Office
from tests.support.letters import from_host, letter, through
from tests.support.site import both_classes

ON_THE_LIST = through("wood") | from_host("198.51.100.7")


def post(author, **fields):
    return letter(author, **ON_THE_LIST, **fields)


@pytest.fixture
def office(tmp_path):
    office = Office(tmp_path)
    office.learn(
        both_classes(range(4)) + [Submission(post("pat@a.example"), False) for _ in range(60)]
    )
    return office


def history_of(office, raw):
    return sum(each.weight for each in office.receive(raw).score.findings if each.name == "sender")


@pytest.mark.parametrize("is_spammy", [False, True])
def test_two_reports_give_a_newcomer_a_history_unless_both_were_sure_ham(office, is_spammy):
    for user in ("ann", "bob"):
        office.vote(user, post("kim@b.example", is_spammy=is_spammy), True)
    assert (history_of(office, post("kim@b.example")) > 0) == is_spammy


@pytest.mark.parametrize(("author", "doubted"), [("pat@a.example", 1), ("kim@b.example", 0)])
def test_a_report_is_doubted_only_if_the_sender_is_known_from_ham(office, author, doubted):
    office.vote("ann", post(author), True)
    assert office.journal.doubted() == doubted
