import json

import pytest
from click.testing import CliRunner

from nbmilter.cli import nbmilter
from tests.support.mail import make_message, write_messages


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.yaml").write_text("state_dir: state\nmodel: {min_messages: 10}\n")
    write_messages(tmp_path / "spam", range(30), is_spam=True)
    write_messages(tmp_path / "ham", range(30), is_spam=False)

    def invoke(command, stdin=None, status=0):
        arguments = [*command.split(), "-c", "c.yaml"]
        result = CliRunner().invoke(nbmilter, arguments, input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout

    return invoke


def test_a_new_site_scans_with_the_starter_and_is_left_untouched(run, tmp_path):
    status = json.loads(run("status --json"))
    assert (status["model"], status["spam_messages"]) == ("starter", 0)
    assert json.loads(run("scan --json -", make_message(1, False)))["model"] == "starter"
    assert not (tmp_path / "state").exists()


def test_learn_scan_explain_forget(run, tmp_path):
    assert "10 more ham" in run("learn --spam spam")
    assert str(tmp_path / "state") in run("learn --ham ham")
    lines = [json.loads(line) for line in run("scan --json ham spam").splitlines()]
    assert [(line["verdict"], line["action"]) for line in lines[29:31]] == [
        ("ham", "pass"),
        ("spam", "tag"),
    ]
    explained = json.loads(run("explain --json -", make_message(99, True, "Cheap casino pills")))
    assert "cheap casino pills" in explained["text"].lower()
    assert any("casino" in each["feature"] and each["weight"] > 0 for each in explained["evidence"])
    assert "Forgot 1;" in run("forget spam/000003.eml")
    assert "29 spam, 30 ham" in run("status")


def test_scan_goes_on_past_a_missing_source_and_then_fails(run):
    assert "nowhere" in run("scan nowhere spam/000001.eml", status=1)


def test_a_missing_source_learns_nothing(run):
    assert "nowhere" in run("learn --spam spam --ham nowhere", status=1)
    assert json.loads(run("status --json"))["spam_messages"] == 0


def test_explain_keeps_a_terminals_escapes_out(run):
    assert "\x1b" not in run("explain -", b"Subject: \x1b]0;x\x07 hi\n\n\x1b[2J hello\n")


def test_history_rollback_and_undo(run):
    run("learn --spam spam --ham ham")
    run("learn --user eve --ham -", make_message(100, True))
    history = json.loads(run("model history --json"))
    assert [(row["version"], row["spam"], row["ham"]) for row in history] == [
        (1, 30, 30),
        (2, 0, 1),
    ]
    assert "eve" in run("model history")
    assert "30 spam and 30 ham" in run("model rollback")
    assert "30 spam and 31 ham" in run("model rollback 2")
    assert "30 spam and 30 ham" in run("model undo --user eve")
    assert "Version 6" in run("model rebuild")


def test_a_damaged_backup_touches_nothing(run, tmp_path):
    run("learn --spam spam --ham ham")
    run("model export backup")
    (tmp_path / "cut").write_bytes((tmp_path / "backup").read_bytes()[:-200])
    (tmp_path / "c.yaml").write_text("state_dir: elsewhere\n")
    assert "damaged" in run("model import cut", status=1)
    assert not (tmp_path / "elsewhere").exists()
    assert "Imported 60" in run("model import backup")


def test_tune_prints_yaml_that_loads(run, tmp_path):
    run("learn --spam spam --ham ham")
    assert "598 ham" in run("tune --max-false-positives 0.5%", status=1)
    assert "0.5%" in run("tune --max-false-positives 0.5", status=2)
    advice = json.loads(run("tune --max-false-positives 20% --json"))
    (tmp_path / "c.yaml").write_text(advice["yaml"])
    assert "OK" in run("check-config")
