"""Lessons and moves that release 0.2.0 stored keep their meaning, though they show no route."""

import shutil
from pathlib import Path

import pytest

from nbmilter.learning.choices import choices_of
from tests.scoring.conftest import Office
from tests.support.letters import from_host, letter, through

RELEASED = Path(__file__).parents[1] / "store" / "released" / "2-moves"
ANN, EVA = "ann@example.org", "eva@bücher.example"
HOP = from_host("198.51.100.7")
BULK = {"precedence": "bulk", **HOP}


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    office = Office(shutil.copytree(RELEASED, tmp_path_factory.mktemp("released") / "state"))
    office.builder.update()
    return office


def proven(office, raw, *recipients):
    found = office.receive(raw, *recipients).score.findings
    return ["spam" if each.weight > 0 else "ham" for each in found if each.strength == "proof"]


@pytest.mark.parametrize(
    ("raw", "for_ann"),
    [
        (letter("news@garden.example", "pass", **BULK), ["spam"]),
        (letter("deals@shop.example", is_spammy=True, **BULK), ["ham"]),
        (letter("offers@store.example", "pass", is_spammy=True, **BULK), ["ham"]),
        (letter("offers@store.example", "none", is_spammy=True, **BULK), []),
        (letter("kim@stranger.example", **through("wood"), **HOP), ["spam"]),
        (letter("boss@example.org", **HOP), []),
    ],
    ids=["junked", "rescued", "latest", "unproven", "member", "colleague"],
)
def test_moves(office, raw, for_ann):
    assert [proven(office, raw, ANN), proven(office, raw)] == [for_ann, []]


def test_a_known_sender_is_still_guarded(office):
    assert "forgery" in office.findings(letter("billing@timber.example", "none", **HOP))
    assert "lookalike" in office.findings(letter("billing@tirnber.example", "pass", **HOP))


@pytest.mark.parametrize("author", ["pat@good.example", "billing@timber.example"])
def test_history(office, author):
    first, *_ = office.receive(letter(author, "pass", **HOP)).score.findings
    assert first.sentence == f"{author} is known from 3 ham and 0 spam"


def test_a_user_whose_domain_was_stored_in_unicode(office):
    assert office.verdict(letter("news@garden.example", "pass", **BULK), EVA) == "spam"
    assert len(choices_of(office.config, office.journal, EVA)) == 1
