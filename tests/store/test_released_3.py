"""What release 0.3.0 stored still opens, whole. Never regenerate these files: add a folder."""

import shutil
import time
from pathlib import Path

import pytest

from nbmilter.config.schema import Config
from nbmilter.console import passwords
from nbmilter.learning import undo
from nbmilter.operations import labels, messages, quarantine, release_requests, senders
from nbmilter.operations.accounts import suspect_accounts
from nbmilter.store.correspondents import Correspondents
from nbmilter.store.message_log import Query
from nbmilter.store.notices import Notices
from tests.support.site import ADMIN, LocalSite

RELEASED = Path(__file__).parent / "released" / "3"
WRITTEN = 1798692310
ANN = "ann@example.org"


@pytest.fixture
def state(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "state")


def assert_whole(site):
    assert site.journal.counts() == (13, 12)
    chosen = {each.sender: each.moves for each in senders.listed(site.config, ANN)}
    assert chosen == {"pest.example": 0, "sender22@spam.example.net": 1}


def test_the_journal_keeps_its_votes_its_history_and_who_was_erased(state):
    site = LocalSite(state)
    assert_whole(site)
    undo.roll_back(site.builder, 3, ADMIN)
    assert site.journal.counts() == (12, 12)
    undo.import_backup(site.builder, RELEASED / "backup-before-erasure.jsonl", ADMIN)
    assert site.journal.counts() == (12, 12)


def test_the_backup_imports(tmp_path):
    site = LocalSite(tmp_path)
    undo.import_backup(site.builder, RELEASED / "backup.jsonl", ADMIN)
    assert_whole(site)


def test_the_stream_is_read(tmp_path):
    site = LocalSite(tmp_path)
    site.read_stream(RELEASED / "stream.jsonl")
    assert_whole(site)


def test_the_message_log_is_searched_and_taught_from(state):
    config = Config(state_dir=state)
    (record,) = messages.search(config, Query(subject="offer"))
    fates = [(each.recipient, each.fate) for each in record.copies]
    assert fates == [(ANN, "held"), ("bob@example.org", "released")]
    assert labels.teach(config, [("4F1A0001", False)], ADMIN).ham == 1


def test_held_mail_keeps_its_releases_its_notice_and_its_request(state, monkeypatch):
    config = Config(state_dir=state)
    held = quarantine.find_held(config, "4F1A0002")
    assert held.envelope.recipient_options == ((ANN, ("NOTIFY=NEVER",)),)
    assert (held.envelope.released, held.envelope.needs_admin) == (("bob@example.org",), True)
    assert release_requests.open_requests(config) == {held.id: [ANN]}
    monkeypatch.setattr(time, "time", lambda: WRITTEN)
    with Notices(state) as notices:
        assert notices.mentions() == {(held.id, ANN): "listed"}
        assert notices.notice("SdiSS5UtitrRNtn5a99lYiLOHSa70YQ7").held_ids == [held.id]


def test_alarms_correspondents_and_the_password_stand(state):
    (suspect,) = suspect_accounts(Config(state_dir=state))
    assert suspect.account == "cy@example.org"
    with Correspondents(state) as correspondents:
        assert correspondents.count() > 0 == correspondents.count_ownerless()
    assert passwords.fits(passwords.stored_hash(state), "correct horse")
