"""Format 2 still opens, whole. Never regenerate these files: add a folder."""

import shutil
from pathlib import Path

import pytest

from nbmilter.config.schema import AuthenticationSettings
from nbmilter.learning import undo
from nbmilter.store.correspondents import CorrespondentReader
from nbmilter.store.quarantine import Quarantine
from tests.support.mail import make_message
from tests.support.site import ADMIN, LocalSite

RELEASED = Path(__file__).parent / "released" / "2"
VOTES = {
    ("admin", ""): (12, 11),
    ("user", "ann@example.org"): (2, 0),
    ("user", "bob@example.org"): (1, 1),
    ("trap", ""): (1, 0),
    ("auto", ""): (0, 1),
}


@pytest.fixture
def state(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "state")


def assert_whole(site):
    records = site.journal.votes.by_teacher()
    assert {(each.teacher, each.name): (each.spam, each.ham) for each in records} == VOTES
    assert site.journal.counts() == (14, 12)
    assert site.verdicts([make_message(98, True)], "bob@example.org")[0].category == "ham"


def test_the_journal_keeps_its_votes_and_its_history(state):
    site = LocalSite(state)
    assert_whole(site)
    undo.roll_back(site.builder, 2, ADMIN)
    assert site.journal.counts() == (13, 12)


def test_the_backup_imports(tmp_path):
    site = LocalSite(tmp_path)
    undo.import_backup(site.builder, RELEASED / "backup.jsonl", ADMIN)
    assert_whole(site)


def test_the_stream_is_read(tmp_path):
    site = LocalSite(tmp_path)
    site.read_stream(RELEASED / "stream.jsonl")
    assert_whole(site)


def test_correspondents_and_quarantined_mail_are_found(state):
    reader = CorrespondentReader(state, AuthenticationSettings(correspondents_age=4e9))
    assert list(reader.recall(["a fact", "another"])) == ["a fact"]
    held = Quarantine(state).find("4F1A2B3C")
    assert held.envelope.recipient_options == (("ann@example.org", ("NOTIFY=NEVER",)),)
    assert held.read() == make_message(30, True)
