"""`setup timers`, and the backups. scripts/check_deb.sh runs them in systemd."""

import shlex
import subprocess

import pytest
from click.testing import CliRunner

from nbmilter.cli import nbmilter
from nbmilter.config.loader import parse_config
from nbmilter.errors import UserError
from nbmilter.setup import systemd
from tests.support.mail import make_message
from tests.support.requirements import need_program


def test_the_units_are_shown_written_once_and_undone(site):
    assert "cron" in site.setup("timers", status=1)
    site.boot()
    folder = site.folder / "units"
    before = site.files(folder)
    command = ("timers", "--mailboxes", "/var/v mail/%d/%n", "--keep", "3")
    shown = site.setup(*command)
    written = sorted(folder.iterdir())
    assert len(written) == 4
    assert all(f"+{line}\n" in shown for p in written for line in p.read_text().splitlines())
    assert ' learn --mailboxes "/var/v mail/%%d/%%n"\n' in shown and " --keep 3 " in shown
    verify = [need_program("systemd-analyze"), "verify", *written]
    assert subprocess.run(verify, capture_output=True, check=True).stdout == b""
    (site.folder / "nbmilter-backup.failed").touch()
    again = site.setup(*command)
    assert "Nothing to change" in again and "nbmilter-backup failed" in again
    site.setup("timers", "--undo")
    assert site.files(folder) == before
    assert "disable nbmilter-learn.timer" in (site.folder / "calls").read_text()


@pytest.mark.parametrize(
    "words", ["--mailbox /a/%u", "--mailboxes mail/%u", "--force", "--mailboxes /a/%u --spam /a b"]
)
def test_a_mistake_in_learns_options_shows_at_once(site, words):
    site.boot()
    site.setup("timers", *shlex.split(words), status=2)
    assert not (site.folder / "units").exists()


def test_the_sandbox_opens_for_what_the_config_names(tmp_path):
    text = "state_dir: /srv/nb\nmilter: {listen: 'unix:/run/nbmilter/m', socket_group: postfix}"
    found = systemd.drop_ins(parse_config(text, tmp_path))
    assert sorted(found) == ["folder-srv-nb.conf", "group-postfix.conf"]
    assert "ReadWritePaths=-/srv/nb\n" in found["folder-srv-nb.conf"]


@pytest.fixture
def run(tmp_path):
    (config := tmp_path / "nbmilter.yaml").write_text(f"state_dir: {tmp_path}/state\n")

    def run(*words, status=0, input=None):
        result = CliRunner().invoke(nbmilter, [*map(str, words), "-c", str(config)], input=input)
        assert result.exit_code == status, result.output
        return result.output

    run("learn", "--spam", "-", input=make_message(1, True))
    return run


def numbers(folder):
    return [int(path.name.split("-")[1]) for path in sorted(folder.glob("nbmilter-*-*.jsonl"))]


def test_the_newest_backups_stay_whatever_the_clock_says_and_are_private(run, tmp_path):
    run("model", "backup", folder := tmp_path / "backups")
    next(folder.glob("*.jsonl")).rename(folder / "nbmilter-00001-2099-01-01.jsonl")
    (folder / "mine.jsonl").touch(0o600)
    for _ in range(3):
        run("model", "backup", "--keep", 2, folder)
    assert numbers(folder) == [3, 4] and (folder / "mine.jsonl").exists()
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))
    assert "Imported 1 lesson" in run("model", "import", max(folder.glob("nbmilter-*")))


def test_a_backup_that_fails_or_has_lost_the_lessons_displaces_none(run, tmp_path, monkeypatch):
    def damaged(path):
        raise UserError("damaged")

    backup = ("model", "backup", "--keep", 1, folder := tmp_path / "backups")
    run(*backup)
    with monkeypatch.context() as patch:
        patch.setattr("nbmilter.store.backup.verify_backup", damaged)
        run(*backup, status=1)
    (journal := tmp_path / "state/journal.sqlite3").unlink()
    run(*backup, status=1)
    assert numbers(folder) == [1]
    journal.touch()
    assert "holds far more" in run(*backup) + run(*backup)
    assert numbers(folder) == [1, 3]
