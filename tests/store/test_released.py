"""What each release stored still opens, whole. Never regenerate these files: add a folder."""

import shutil
from pathlib import Path

import pytest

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
