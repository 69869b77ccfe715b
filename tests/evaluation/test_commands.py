import json
import sys
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner

from nbmilter.cli import nbmilter
from tests.support.learner import Learner
from tests.support.mail import make_message, write_messages
from tests.support.requirements import need_corpus, need_corpus_file


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    path = tmp_path / "nbmilter.yaml"
    path.write_text("state_dir: state\n")
    monkeypatch.setenv("NBMILTER_CONFIG", str(path))
    yield path
    assert not (tmp_path / "state").exists()


@pytest.fixture
def index(tmp_path):
    write_messages(tmp_path / "spam", range(30), is_spam=True)
    write_messages(tmp_path / "ham", range(30), is_spam=False)
    lines = [f"{label} {label}/{n:06}.eml\n" for n in range(30) for label in ("spam", "ham")]
    (tmp_path / "index").write_text("".join(lines))
    return tmp_path / "index"


def run(*arguments, succeeds=True):
    result = CliRunner().invoke(nbmilter, ["eval", *map(str, arguments)], catch_exceptions=False)
    assert (result.exit_code == 0) == succeeds, result.output
    return result.stdout if succeeds else result.stderr


def figures(*arguments):
    return json.loads(run(*arguments, "--json"))


def scores(tmp_path, *arguments):
    run(*arguments, "--scores", tmp_path / "scores")
    lines = (tmp_path / "scores").read_text().splitlines()
    return [(label, float(score)) for label, score in map(str.split, lines)]


def test_online_starts_empty_and_scores_every_row_before_learning_it(tmp_path, index):
    index.write_text("spam spam/000001.eml\nspam spam/000001.eml\nham ham/000001.eml\n")
    first, repeat, ham = scores(tmp_path, "online", index)
    assert first == ("spam", 0)
    assert repeat[1] > 0
    assert ham[0] == "ham"


def test_the_text_has_every_figure(index):
    text = run("online", index)
    for words in ("Confusion matrix", "precision", "recall", "F-measure", "false positives"):
        assert words in text
    for words in ("(1-AUC)%", "95% interval", "caught at 0.1%", "caught at 1%", "30 spam"):
        assert words in text


def test_online_says_when_it_has_to_retrain(index):
    result = figures("online", index, "--classifier", "svm", "--features", "adaptation")
    assert result["tested"] == 60
    assert "retrained" in result["notes"][0]
    assert result["one_minus_auc_percent"] < 5


def test_mailboxes_are_taken_in_order_of_arrival(tmp_path):
    for label, numbers in (("spam", [5, 1, 2]), ("ham", [3, 4, 6])):
        messages = [make_message(number, label == "spam") for number in numbers]
        (tmp_path / label).write_bytes(b"".join(b"From -\n%b\n" % raw for raw in messages))
    lines = scores(tmp_path, "online", "--spam", tmp_path / "spam", "--ham", tmp_path / "ham")
    assert [label for label, _ in lines] == ["spam", "spam", "ham", "ham", "spam", "ham"]


def test_classes_from_different_periods_get_a_warning(tmp_path):
    spam = write_messages(tmp_path / "spam", range(100, 110), is_spam=True)
    ham = write_messages(tmp_path / "ham", range(10), is_spam=False)
    assert "same period" in figures("online", "--spam", spam, "--ham", ham)["notes"][0]


def test_holdout_splits_by_the_seed(tmp_path, index):
    first = scores(tmp_path, "holdout", index, "--seed", 1)
    assert sorted(label for label, _ in first) == ["ham"] * 6 + ["spam"] * 6
    assert scores(tmp_path, "holdout", index, "--seed", 1) == first
    assert scores(tmp_path, "holdout", index, "--seed", 2) != first


def test_test_mail_has_no_part_in_the_model(tmp_path, index):
    options = ("--classifier", "multinomial", "--features", "adaptation")
    tests = tmp_path / "tests.tsv"
    tests.write_text("spam\tcasino zebra zebra\nham\tagenda\n")
    alone = scores(tmp_path, "holdout", index, "--test", tests, *options)
    tests.write_text(tests.read_text() + "spam\tzebra zebra casino casino\n" * 300)
    assert scores(tmp_path, "holdout", index, "--test", tests, *options)[:2] == alone


def test_settings_come_from_the_config_unless_given(tmp_path, config, index):
    by_options = scores(tmp_path, "holdout", index, "--classifier", "bernoulli", "--smoothing", 0)
    config.write_text("model: {classifier: bernoulli, smoothing: 0}\nthresholds: {reject: 0.99}")
    assert scores(tmp_path, "holdout", index) == by_options
    assert scores(tmp_path, "holdout", index, "--smoothing", 1) != by_options
    result = figures("holdout", index, "--classifier", "gaussian")
    assert result["features"] == ["measurements"]
    assert result["thresholds"]["reject"]["threshold"] == 0.99


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("online --features wrods", "did you mean 'words'"),
        ("online --classifier gaussian --features words", "measurements alone"),
        ("online --smoothing 2", "no effect on weighted"),
        ("online --spam x", "either a CORPUS, or both"),
        ("holdout --scores /nowhere/scores", "cannot write"),
        ("holdout --train-size 60", "leaves none to test"),
        ("compare", "30 spam and 30 ham; it needs at least 300 of each"),
    ],
)
def test_a_run_that_makes_no_sense_is_refused(index, arguments, problem):
    assert problem in run(*arguments.split(), index, succeeds=False)


def test_one_class_alone_is_refused(index):
    index.write_text("spam spam/000001.eml\n")
    assert "1 spam and 0 ham" in run("online", index, succeeds=False)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("protocol", [["online"], ["holdout", "--in-order"]])
def test_the_report_stands_alone_and_escapes_mail(tmp_path, index, protocol):
    markup = "<script>alert(1)</script>"
    mislabelled = make_message(99, is_spam=True, body=f"casino jackpot {markup}")
    mislabelled = mislabelled.replace(b"Subject:", b"Subject: <img src=x>")
    (tmp_path / "<i>.eml").write_bytes(mislabelled)
    index.write_text(index.read_text() + "ham <i>.eml\n")
    run(*protocol, index, "--report", tmp_path / "report.html")

    page = Page((tmp_path / "report.html").read_text())
    assert page.tags.count("svg") == 4
    assert not {"script", "img", "i", "link"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    for text in (markup, "<img src=x>", "<i>.eml", "evidence", "Learning curve"):
        assert text in page.text


def test_the_report_names_the_extra_that_it_needs(tmp_path, index, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    problem = run("online", index, "--report", tmp_path / "report.html", succeeds=False)
    assert "nbmilter[report]" in problem


def test_compare_runs_the_whole_experiment(index):
    arguments = ("compare", index, "--sets", 2, "--train-size", 12, "--test-size", 10)
    arguments += ("--min-frequency", 5, "--remove", "Spam!")
    result = figures(*arguments)
    assert len(result["sets"]) == 2
    for each in result["sets"]:
        assert min(each["f_measure"].values()) > 0.9
        sizes = each["features"]
        assert 0 < sizes["shared"] <= sizes["CS"]
        assert sizes["removed"] < sizes["AS"] == sizes["shared"] + sizes["AS only"]
    assert result["sign_tests"]["f_measure"]["CS"]["ties"] == 2
    assert len(result["top_substrings"]) == 50
    assert all(s["is_piece"] == (s["substring"] in " spam ") for s in result["top_substrings"])
    assert "AS less the pieces of 'Spam!'" in run(*arguments)


def test_compare_survives_selecting_nothing(index):
    arguments = ("compare", index, "--sets", 1, "--train-size", 4, "--test-size", 4)
    assert figures(*arguments, "--min-frequency", 7000)["mean"]["features"]["AS"] == 0


def test_multinomial_matches_the_reference_on_the_sms_collection():
    table = need_corpus_file("SMSSpamCollection")
    result = figures("holdout", table, "--in-order", "--classifier", "multinomial")
    assert (result["trained"], result["tested"]) == (4459, 1115)
    assert result["f_measure"] >= 0.93


@pytest.mark.parametrize(
    ("classifier", "features", "limit"),
    [("svm", "adaptation", 1.5), ("svm", "conditional", 3), ("gaussian", "measurements", 20)],
)
def test_400_messages_are_enough(tmp_path, classifier, features, limit):
    corpus = need_corpus("spamassassin")
    rows = [line.replace(" ", f" {corpus.parent}/") for line in corpus.read_text().splitlines()]
    (tmp_path / "index").write_text("\n".join(rows[::5]))
    options = ("--train-size", 400, "--classifier", classifier, "--features", features)
    result = figures("holdout", tmp_path / "index", *options)
    assert result["trained"] == 400
    assert result["one_minus_auc_percent"] < limit


def test_holdout_scores_as_learn_and_then_scan_do(tmp_path):
    def write_index(name, mail):
        for number, (raw, _) in enumerate(mail):
            (tmp_path / f"{name}{number}").write_bytes(raw)
        lines = [f"{label} {name}{number}\n" for number, (_, label) in enumerate(mail)]
        (tmp_path / name).write_text("".join(lines))
        return tmp_path / name

    def both(numbers):
        labels = ("spam", "ham")
        return [(make_message(n, label == "spam"), label) for n in numbers for label in labels]

    undated = [(raw.replace(b"Date:", b"X:"), label) for raw, label in both(range(40, 45))]
    future = [(raw.replace(b" 2026", b" 2066"), label) for raw, label in both(range(45, 50))]
    training = both(range(20, 0, -1)) + undated + future + both([3, 4])
    training.append((make_message(5, True), "ham"))
    training, tests = write_index("train", training), write_index("test", both(range(100, 105)))
    (tmp_path / "site").mkdir()
    site = Learner(tmp_path / "site", "model: {min_messages: 10}")
    site.run("learn", "--corpus", training)
    lines = site.run("scan", "--json", *(f"{tests}{n}" for n in range(10))).splitlines()
    held_out = [score for _, score in scores(tmp_path, "holdout", training, "--test", tests)]
    assert held_out == pytest.approx([json.loads(line)["log_odds"] for line in lines], abs=1e-9)
