"""What each release stored still opens, whole. Never regenerate these files: add a folder."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from nbmilter.store.journal import Journal
from nbmilter.store.quarantine import Quarantine
from tests.support.daemon import Daemon
from tests.support.mail import make_message


@pytest.fixture(params=["1"])
def site(request, tmp_path):
    site = Daemon(tmp_path, model={"min_messages": 10}, retention={"history": "100y"})
    shutil.copytree(Path(__file__).parent / "released" / request.param, site.state_dir)
    return site


def lessons_in(site):
    status = site.json("status")
    return status["spam_messages"], status["ham_messages"]


def test_the_journal_keeps_its_lessons_and_its_history(site):
    assert lessons_in(site) == (12, 12)
    assert site.json("scan", "-", stdin=make_message(0, True))["verdict"] == "ham"
    assert site.json("model", "history")[1]["user"] == "user@example.org"
    site.run("model", "rollback", 2)
    assert lessons_in(site) == (13, 12)
    assert site.json("scan", "-", stdin=make_message(99, True))["verdict"] == "spam"


def test_the_backup_imports(site, tmp_path):
    other = Daemon(tmp_path / "other")
    other.run("model", "import", site.state_dir / "backup.jsonl")
    assert lessons_in(other) == (12, 12)


def test_past_verdicts_and_quarantined_mail_are_found(site):
    past = site.json("explain", "4F1A2B3C")
    assert (past["verdict"], bool(past["evidence"])) == ("ham", True)
    held = Quarantine(site.state_dir).find("4F1A2B3C")
    assert (held.envelope.recipients, held.read()) == (
        ("user@example.org",),
        make_message(30, True),
    )


def test_lessons_become_the_votes_of_those_who_taught_them(site):
    teachers = {
        each["name"]: (each["spam"], each["ham"]) for each in site.json("model", "teachers")
    }
    assert set(teachers) == {"admin", "user@example.org"}
    assert [sum(column) for column in zip(*teachers.values(), strict=True)] == [12, 12]
    site.run("model", "undo", "--user", "user@example.org")
    assert lessons_in(site) == (11, 12)


_KILLED_MIGRATION = """
import os, pathlib, sqlite3, sys
from nbmilter.store.journal import Journal
migrate, left = Journal.MIGRATIONS[2], iter(range(int(sys.argv[2])))
def killed(sql):
    sql.execute("PRAGMA cache_size = 1")  # So that half-made pages reach the disk.
    sql.set_trace_callback(lambda _: next(left, None) is None and os.kill(os.getpid(), 9))
    migrate(sql)
Journal.MIGRATIONS[2] = killed
Journal(pathlib.Path(sys.argv[1]))
"""


def test_a_migration_that_is_killed_leaves_format_1_whole(site):
    def contents():
        with contextlib.closing(sqlite3.connect(site.state_dir / Journal.FILE_NAME)) as sql:
            return sql.execute("PRAGMA user_version").fetchone(), list(sql.iterdump())

    before = contents()
    for statements in (3, 40, 90):
        command = [sys.executable, "-c", _KILLED_MIGRATION, site.state_dir, str(statements)]
        assert subprocess.run(command).returncode == -9
        assert contents() == before
    assert lessons_in(site) == (12, 12)


def test_a_daemon_of_the_old_release_can_no_longer_acknowledge_a_lesson(site):
    with contextlib.closing(sqlite3.connect(site.state_dir / Journal.FILE_NAME)) as old:
        names = [row[1] for row in old.execute("PRAGMA table_info(entries)")][1:]
        Journal(site.state_dir).close()
        with pytest.raises(sqlite3.IntegrityError, match="restart"):
            old.execute(
                f"INSERT INTO entries ({','.join(names)}) SELECT {','.join(names)} FROM entries"
            )


def test_a_rollback_to_lessons_whose_text_the_old_release_deleted_fails(site):
    with contextlib.closing(sqlite3.connect(site.state_dir / Journal.FILE_NAME)) as old, old:
        gone = "identity IN (SELECT identity FROM entries WHERE is_spam IS NULL)"
        old.execute(f"DELETE FROM entries WHERE is_spam IS NOT NULL AND {gone}")
        old.execute("UPDATE entries SET expired = 1 WHERE is_spam IS NULL")
    assert "cannot be restored" in site.run("model", "rollback", 2, check=False).stderr


def test_an_earlier_releases_model_is_rebuilt_and_is_no_error(site):
    (site.state_dir / "model.snapshot").write_bytes(b"nbmilter model 1" + bytes(1000))
    with site:
        site.wait_for_model()
        assert site.reloads("model", "error") == 0
    assert "info rebuilding what=model" in site.log()
    assert " error " not in site.log()
