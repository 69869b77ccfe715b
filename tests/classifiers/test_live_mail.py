"""One daemon serves mail with each classifier in turn, after nothing but an edit to its config."""

import re
import smtplib

import pytest

from tests.support.daemon import Daemon, wait_until
from tests.support.mail import make_message, write_messages


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("family"))
    ham = write_messages(daemon.folder / "ham", range(60), is_spam=False)
    spam = b"".join(b"From -\n%b\n" % shouted_spam(number) for number in range(60))
    daemon.run("learn", "--spam", "-", "--ham", ham, stdin=spam)
    with daemon:
        yield daemon


def shouted_spam(number):
    return make_message(number, is_spam=True).upper()


def delivered_score(daemon, raw):
    with smtplib.SMTP("127.0.0.1", daemon.ports["proxy"], "client.example.net") as client:
        client.sendmail("ann@example.net", ["user@example.org"], raw)
    [path] = (daemon.maildir / "new").iterdir()
    status = re.search(rb"score=(\S+).* verdict=(\w+)", path.read_bytes())
    path.unlink()
    assert status[2] != b"error"
    return float(status[1])


@pytest.mark.parametrize(
    ("classifier", "features"),
    [
        ("multinomial", ["words"]),
        ("bernoulli", ["conditional"]),
        ("gaussian", ["measurements"]),
        ("svm", ["adaptation"]),
        ("weighted", ["words", "adaptation"]),
    ],
)
def test_a_classifier_goes_live_when_chosen(daemon, classifier, features):
    spam, ham = shouted_spam(1000), make_message(1000, is_spam=False)
    before = delivered_score(daemon, spam)
    daemon.configure(model={"classifier": classifier, "features": features})
    wait_until(lambda: delivered_score(daemon, spam) != before, "the new model")

    assert delivered_score(daemon, spam) > 0 > delivered_score(daemon, ham)
    explained = daemon.json("explain", "-", stdin=spam)
    points = explained["log_odds"] * 5 / 2.1972246
    assert delivered_score(daemon, spam) == pytest.approx(points, abs=0.11)
    assert explained["evidence"]


def test_a_classifier_that_cannot_learn_singly_is_retrained(daemon):
    daemon.configure(model={"classifier": "svm", "features": ["words"]})
    body = "quartz onyx topaz beryl"
    similar = make_message(2001, is_spam=True, body=body)
    daemon.run("learn", "--spam", "-", stdin=make_message(2000, is_spam=True, body=body))

    def knows_the_new_words():
        evidence = daemon.json("explain", "-", stdin=similar)["evidence"]
        return any(piece["feature"] == "quartz" for piece in evidence)

    wait_until(knows_the_new_words, "retraining")
