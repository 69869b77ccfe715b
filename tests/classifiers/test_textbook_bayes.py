"""Multinomial, Bernoulli and Gaussian naive Bayes against worked figures and scikit-learn."""

import math

import numpy as np
import pytest
from sklearn.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB

from nbmilter.classifiers import registry
from nbmilter.config.schema import ClassifierSettings
from nbmilter.features.measurements import measure
from nbmilter.mail.document import Document, Example

PRIORS = {"learned": None, "equal": [0.5, 0.5]}


def log_odds(settings, training, is_spam, tests):
    model = registry.train(settings, list(map(Example, training, is_spam)))
    return [model.assess(document).log_odds for document in tests]


def reference_log_odds(reference, tests):
    ham, spam = reference.predict_joint_log_proba(tests).T
    return spam - ham


def random_counts(seed):
    chance = np.random.default_rng(seed)
    is_spam = chance.random(60) < 0.4
    rates = chance.random((2, 40)) ** 4
    return chance.poisson(rates[is_spam.astype(int)]), is_spam, chance.poisson(0.5, (20, 40))


def documents(counts):
    return [Document(text="".join(f"w{w} " * n for w, n in enumerate(row))) for row in counts]


def test_the_worked_example():
    spam = [f"{'free' * (n < 30)} {'club' * (n < 2)}" for n in range(40)]
    ham = [f"{'free' * (n < 6)} {'club' * (n < 30)}" for n in range(60)]
    training = [Document(text=text) for text in spam + ham]
    settings = ClassifierSettings("bernoulli", smoothing=0)
    [score] = log_odds(settings, training, [True] * 40 + [False] * 60, [Document(text="free")])
    assert round(1 / (1 + math.exp(-score)), 4) == 0.9048


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(("smoothing", "min_count"), [(1, 1), (0.1, 1), (2, 6), (0, 1)])
@pytest.mark.parametrize(
    ("classifier", "term_counts", "reference"),
    [
        ("multinomial", False, MultinomialNB),
        ("multinomial", True, MultinomialNB),
        ("bernoulli", False, BernoulliNB),
    ],
)
def test_counting_agrees_with_scikit_learn(
    classifier, term_counts, reference, smoothing, min_count, prior
):
    training, is_spam, tests = random_counts(seed=min_count)
    settings = ClassifierSettings(classifier, (), smoothing, min_count, prior, term_counts)
    ours = log_odds(settings, documents(training), is_spam, documents(tests))

    if not term_counts:
        training, tests = np.sign(training), np.sign(tests)
    vocabulary = training.sum(axis=0) >= min_count
    assert not vocabulary.all()
    fitted = reference(alpha=smoothing or 1e-10, class_prior=PRIORS[prior])
    fitted.fit(training[:, vocabulary], is_spam)
    assert ours == pytest.approx(reference_log_odds(fitted, tests[:, vocabulary]))


@pytest.mark.parametrize("prior", PRIORS)
def test_gaussian_agrees_with_scikit_learn(prior):
    chance = np.random.default_rng(1)

    def document(is_spam):
        counts = chance.poisson([9, 5, 8, 3] if is_spam else [12, 3, 6, 4])
        return Document(text="".join(c * n for c, n in zip("aA1!", counts, strict=True)))

    is_spam = chance.random(200) < 0.3
    training, tests = list(map(document, is_spam)), list(map(document, is_spam[:20]))
    ours = log_odds(ClassifierSettings("gaussian", prior=prior), training, is_spam, tests)

    values, test_values = (np.array(list(map(measure, each))) for each in (training, tests))
    varying = values.any(axis=0)
    fitted = GaussianNB(priors=PRIORS[prior]).fit(values[:, varying], is_spam)
    assert ours == pytest.approx(reference_log_odds(fitted, test_values[:, varying]), abs=0.01)


def test_a_measurement_that_never_varied_in_one_class_does_not_decide_alone():
    ham = [Document(text="hello there" + " you" * (n % 5)) for n in range(20)]
    spam = [Document(text="WIN 1000 NOW" + "!" * (n % 5)) for n in range(20)]
    tests = [Document(text="hello there you!")]
    [score] = log_odds(ClassifierSettings("gaussian"), ham + spam, np.arange(40) >= 20, tests)
    assert score < 0
