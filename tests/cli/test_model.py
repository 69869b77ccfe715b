"""The `model` commands, and the promise that commands which look change nothing."""

import hashlib

import pytest

from nbmilter.store.journal import Journal
from tests.support.daemon import Daemon
from tests.support.mail import make_message, taught


@pytest.fixture
def site(tmp_path):
    return taught(Daemon(tmp_path, model={"min_messages": 10}), 20)


def test_a_users_votes_are_listed_and_undone_by_time(site):
    site.run("learn", "--user", "Ann\x1b[2J", "--ham", "-", stdin=make_message(100, True))
    listing = site.run("model", "teachers").stdout
    assert ["user", "0", "1"] in [line.split()[:3] for line in listing.splitlines()]
    assert "\x1b" not in listing
    assert "not understood" in site.run("model", "undo", "--since", "5", check=False).stderr
    assert "the other" in site.run("model", "undo", "--auto", "--traps", check=False).stderr
    assert site.run("model", "undo", "--since", "2999-01-01", check=False).returncode == 1
    assert site.json("model", "undo", "--user", "ann\x1b[2j", "--since", "1h")["forgotten"] == 1


def test_a_look_with_another_config_file_changes_nothing(site, tmp_path):
    def contents():
        with Journal(site.state_dir) as journal:
            rows = list(journal.sql.iterdump())
        return rows, hashlib.sha256((site.state_dir / "model.snapshot").read_bytes()).digest()

    before, raw = contents(), make_message(100, True)
    usual = site.json("scan", "-", stdin=raw)
    model = {"classifier": "multinomial", "min_messages": 10}
    other = Daemon(tmp_path / "other", state_dir=str(site.state_dir), model=model)
    assert other.json("scan", "-", stdin=raw)["log_odds"] != usual["log_odds"]
    for command in (["status"], ["doctor"], ["tune", "--max-false-positives", "30%"]):
        assert "Traceback" not in other.run(*command, check=False).stderr
    assert contents() == before


@pytest.mark.parametrize("damage", ["header", "text"])
def test_a_backup_from_standard_output_replaces_a_damaged_journal(site, damage):
    backup, path = site.run("model", "export", "-").stdout, site.state_dir / Journal.FILE_NAME
    with Journal(site.state_dir) as journal:
        text = journal.packed_document(journal.lessons()[0])[10:30]
    target = b"SQLite" if damage == "header" else text
    spoilt = path.read_bytes().replace(target, bytes(len(target)))
    path.write_bytes(spoilt)
    assert "damaged" in site.run("model", "import", "-", stdin=backup.encode()).stderr
    assert [each.read_bytes() for each in site.state_dir.glob("*.damaged-*[0-9]")] == [spoilt]
    assert site.json("status")["spam_messages"] == 20
