"""The textbook classifiers through `eval`, against worked figures and scikit-learn."""

import math

import numpy as np
import pytest
from sklearn.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB

from nbmilter.classifiers.comparison.gaussian import measure
from nbmilter.message.document import Document
from tests.support.learner import Learner

PRIORS = {"learned": None, "equal": [0.5, 0.5]}
WORKED_EXAMPLE = [(True, f"{'free' * (n < 30)} {'club' * (n < 2)}") for n in range(40)] + [
    (False, f"{'free' * (n < 6)} {'club' * (n < 30)}") for n in range(60)
]


class Evaluator:
    def __init__(self, folder):
        self._folder, self._site = folder, Learner(folder)
        self.figures = None

    def table(self, name, rows, separator=","):
        lines = [f"{'spam' if is_spam else 'ham'}{separator}{text}\n" for is_spam, text in rows]
        (self._folder / name).write_text("".join(lines))
        return self._folder / name

    def scores(self, *arguments):
        file = self._folder / "scores"
        self.figures = self._site.json("eval", *arguments, "--scores", file)
        return [float(line.split()[1]) for line in file.read_text().splitlines()]

    def holdout(self, rows, texts, *options, separator=","):
        """The log-odds of each text. `eval` wants both classes among them."""
        tests = self.table("tests", [(n % 2, text) for n, text in enumerate(texts)])
        return self.scores(
            "holdout", self.table("rows", rows, separator), "--test", tests, *options
        )


@pytest.fixture
def evaluate(tmp_path):
    return Evaluator(tmp_path)


def reference_log_odds(reference, tests):
    ham, spam = reference.predict_joint_log_proba(tests).T
    return spam - ham


def texts(counts):
    return ["".join(f"w{w} " * n for w, n in enumerate(row)) for row in counts]


@pytest.mark.parametrize("separator", ",\t;")
def test_the_worked_example(evaluate, separator):
    options = ("--classifier", "bernoulli", "--smoothing", 0)
    score, _ = evaluate.holdout(WORKED_EXAMPLE, ["free", "club"], *options, separator=separator)
    assert score == pytest.approx(math.log(0.285 / 0.03))
    assert (evaluate.figures["trained"], evaluate.figures["notes"]) == (100, [])


def test_the_worked_example_online(evaluate):
    rows = evaluate.table("rows", [*WORKED_EXAMPLE, (True, "free")])
    scores = evaluate.scores("online", rows, "--classifier", "bernoulli", "--smoothing", 0)
    assert scores[-1] == pytest.approx(math.log(0.285 / 0.03))


@pytest.mark.parametrize(
    ("protocol", "trained"),
    [
        ("holdout", 80),
        ("holdout --classifier svm", 80),
        ("online", 100),
        ("online --classifier svm", 87),
    ],
)
def test_every_protocol_trains_on_equal_rows(evaluate, protocol, trained):
    rows = sorted(WORKED_EXAMPLE, key=lambda row: row[1])[::-1]
    evaluate.scores(*protocol.split(), evaluate.table("rows", rows))
    assert evaluate.figures["trained"] == trained


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(("smoothing", "min_count"), [(1, 1), (0.1, 1), (2, 6), (0, 1)])
@pytest.mark.parametrize(
    ("classifier", "reference"),
    [
        ("multinomial", MultinomialNB),
        ("multinomial --term-counts", MultinomialNB),
        ("bernoulli", BernoulliNB),
    ],
)
def test_counting_agrees_with_scikit_learn(
    evaluate, classifier, reference, smoothing, min_count, prior
):
    chance = np.random.default_rng(min_count)
    is_spam = chance.random(60) < 0.4
    training = chance.poisson((chance.random((2, 40)) ** 4)[is_spam.astype(int)])
    training[40:] = training[:20]  # Some repeat a row, and some contradict one.
    tests = chance.poisson(0.5, (20, 40))
    options = f"--classifier {classifier} --smoothing {smoothing} --min-count {min_count}"
    rows = zip(is_spam, texts(training), strict=True)
    ours = evaluate.holdout(rows, texts(tests), *options.split(), "--prior", prior)

    if "--term-counts" not in classifier:
        training, tests = np.sign(training), np.sign(tests)
    vocabulary = training.sum(axis=0) >= min_count
    assert not vocabulary.all()
    fitted = reference(alpha=smoothing or 1e-10, class_prior=PRIORS[prior])
    fitted.fit(training[:, vocabulary], is_spam)
    assert ours == pytest.approx(reference_log_odds(fitted, tests[:, vocabulary]))


@pytest.mark.parametrize("prior", PRIORS)
def test_gaussian_agrees_with_scikit_learn(evaluate, prior):
    chance = np.random.default_rng(1)

    def text(is_spam):
        counts = chance.poisson([9, 5, 8, 3] if is_spam else [12, 3, 6, 4])
        return "".join(c * n for c, n in zip("aA1!", counts, strict=True))

    is_spam = chance.random(200) < 0.3
    training, tests = list(map(text, is_spam)), list(map(text, is_spam[:20]))
    rows = zip(is_spam, training, strict=True)
    ours = evaluate.holdout(rows, tests, "--classifier", "gaussian", "--prior", prior)

    values, test_values = (
        np.array([measure(Document(text=text, parts="text/plain")) for text in each])
        for each in (training, tests)
    )
    varying = np.ptp(values, axis=0) > 0
    fitted = GaussianNB(priors=PRIORS[prior]).fit(values[:, varying], is_spam)
    assert ours == pytest.approx(reference_log_odds(fitted, test_values[:, varying]), abs=0.01)


def test_a_measurement_that_never_varied_in_one_class_does_not_decide_alone(evaluate):
    ham = [(False, "hello there" + " you" * (n % 5)) for n in range(20)]
    spam = [(True, "WIN 1000 NOW" + "!" * (n % 5)) for n in range(20)]
    score, _ = evaluate.holdout(ham + spam, ["hello there you!", "WIN"], "--classifier", "gaussian")
    assert score < 0
