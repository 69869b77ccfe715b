import doctest
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

import nbmilter
from nbmilter import cli
from nbmilter.config.loader import load_config
from nbmilter.learning.recipe import starter_snapshot
from nbmilter.learning.teaching import Submission, record_corrections
from nbmilter.scanner import Scanner
from nbmilter.scoring.model import ServedModel
from nbmilter.store.journal import Author, Journal
from tests.support.mail import make_message, write_messages
from tests.support.requirements import PROJECT

HAM = make_message(1000, is_spam=False)


@pytest.fixture
def config(tmp_path, monkeypatch):
    path = tmp_path / "nbmilter.yaml"
    path.write_text(
        "state_dir: state\nmodel: {min_messages: 3}\n"
        "recipients: {wary@example.org: {thresholds: {unsure: 0, tag: 0}}}\n"
    )
    monkeypatch.setenv("NBMILTER_CONFIG", str(path))
    monkeypatch.chdir(tmp_path)
    return path


@pytest.fixture
def spam_filter(config):
    with nbmilter.Filter.open() as opened:
        yield opened


def command(*arguments, raw=None):
    result = CliRunner().invoke(cli.nbmilter, [str(each) for each in arguments], input=raw)
    assert result.exit_code == 0, result.output
    return result.stdout


def train(folder):
    spam, ham = (write_messages(folder / str(label), range(5), label) for label in (True, False))
    command("learn", "--spam", spam, "--ham", ham)


def test_the_examples_of_the_manual(config, tmp_path):
    (tmp_path / "message.eml").write_bytes(HAM)
    outcome = doctest.testfile(str(PROJECT / "docs/python.md"), module_relative=False)
    assert outcome.attempted and not outcome.failed


def test_importing_the_package_imports_nothing_else():
    code = "import sys; old = {*sys.modules}; import nbmilter; print(*sorted({*sys.modules} - old))"
    new = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert new.split() == ["nbmilter", "nbmilter.errors"]


def test_a_scan_writes_nothing(spam_filter, tmp_path):
    assert spam_filter.scan(HAM).model == "starter"
    assert not (tmp_path / "state").exists()


def test_it_agrees_with_explain_after_lessons_from_elsewhere(spam_filter, tmp_path):
    spam_filter.scan(HAM)
    train(tmp_path)
    result = spam_filter.scan(HAM)
    explained = json.loads(command("explain", "--json", "-", raw=HAM))
    for name in ("probability", "log_odds", "verdict", "action", "score", "rule", "model"):
        assert getattr(result, name) == explained[name]
    assert [each._asdict() for each in result.evidence] == explained["evidence"]
    assert result.model != "starter"
    assert spam_filter.scan_all([HAM]) == [result] == [pickle.loads(pickle.dumps(result))]


def test_it_follows_a_correction_and_its_withdrawal(spam_filter, tmp_path):
    train(tmp_path)
    before = spam_filter.scan(HAM)
    command("learn", "--spam", "-", raw=HAM)
    assert spam_filter.scan(HAM).verdict == "spam"
    command("forget", "-", raw=HAM)
    assert spam_filter.scan(HAM).log_odds == before.log_odds


def test_it_sees_a_lesson_that_the_trainer_has_yet_to_weigh(spam_filter, config, tmp_path):
    train(tmp_path)
    assert spam_filter.scan(HAM).verdict == "ham"
    scanner = Scanner(load_config(config), ServedModel(starter_snapshot()))
    with Journal(tmp_path / "state") as journal:
        record_corrections(journal, scanner, [Submission(HAM, True)], Author("cli"))
    assert spam_filter.scan(HAM).verdict == "spam"


def test_it_outlives_a_truncated_model(spam_filter, tmp_path):
    train(tmp_path)
    before = spam_filter.scan(HAM)
    (tmp_path / "state/model.snapshot").write_bytes(b"")
    assert spam_filter.scan(HAM).log_odds == before.log_odds


def test_a_user_has_their_own_policy_and_vote(spam_filter):
    assert spam_filter.scan(HAM, user="Wary@example.org").action == "tag"
    assert spam_filter.learn(HAM, spam=True, user="alice")
    assert not spam_filter.learn(HAM, spam=True, user="Alice")
    assert spam_filter.scan(HAM, user="alice").verdict == "spam"
    assert not spam_filter.forget(HAM, user="bob")
    assert spam_filter.forget(HAM, user="alice")
    assert spam_filter.scan(HAM, user="alice").action == "pass"


def test_threads_share_one(spam_filter):
    def teach_and_ask(number):
        raw = make_message(number, is_spam=False)
        spam_filter.learn(raw, spam=number % 2 == 0)
        return spam_filter.scan(raw).verdict

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(teach_and_ask, range(8))) == ["spam", "ham"] * 4


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ([HAM.decode()], TypeError, "bytes, not str"),
        ([HAM, "ham"], TypeError, "True or False"),
        ([HAM, True, ""], nbmilter.UserError, "name is empty"),
        ([b""], nbmilter.UserError, "nothing was learned"),
    ],
)
def test_a_bad_lesson_is_refused(spam_filter, tmp_path, arguments, error, text):
    with pytest.raises(error, match=text):
        spam_filter.learn(*arguments)
    assert not (tmp_path / "state").exists()


def test_a_missing_config_is_named():
    with pytest.raises(nbmilter.UserError, match=r"absent\.yaml"):
        nbmilter.Filter.open("absent.yaml")
