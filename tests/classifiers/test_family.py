"""What every classifier promises, whatever its features."""

import math
import subprocess
import sys

import numpy as np
import pytest
from sklearn.svm import SVC

from nbmilter.classifiers import registry
from nbmilter.classifiers.comparison import batch, svm_fitting
from nbmilter.config.schema import ClassifierSettings
from nbmilter.errors import UserError
from nbmilter.message.document import Document, Example, Site
from nbmilter.reading.reader import read_message
from tests.support.mail import make_message

FEATURES = [
    ("words",),
    ("ngrams",),
    ("adaptation",),
    ("conditional",),
    ("words", "ngrams", "adaptation", "conditional"),
]
FAMILY = [ClassifierSettings("gaussian")] + [
    ClassifierSettings(classifier, features)
    for classifier in ("weighted", "multinomial", "bernoulli", "svm")
    for features in FEATURES
]
LEARNERS = [
    ClassifierSettings("gaussian"),
    ClassifierSettings("multinomial", min_count=3, term_counts=True),
    ClassifierSettings("multinomial", ("ngrams",), smoothing=0),
    ClassifierSettings("bernoulli", min_count=3),
    ClassifierSettings("bernoulli", smoothing=0),
]


def name(settings):
    return "-".join((settings.classifier, *settings.features))


def examples(numbers):
    """Spam is in capitals, so that its shape differs as well as its words."""
    return [
        Example(read_message(raw, Site()).document, is_spam)
        for n in numbers
        for raw, is_spam in ((make_message(n, True).upper(), True), (make_message(n, False), False))
    ]


TRAINING, TESTS = examples(range(30)), examples(range(1000, 1010))


def scores(model):
    return [model.assess(document).log_odds for document, _ in TESTS]


def as_a_worker_gets_them(arrays):
    shared = {key: array.copy() for key, array in arrays.items() if not key.startswith("counts")}
    for array in shared.values():
        assert array.dtype.kind in "iuf"
        array.flags.writeable = False
    return shared


@pytest.mark.parametrize("settings", FAMILY, ids=name)
def test_it_separates_explains_and_survives_storage(settings):
    model = registry.train(settings, TRAINING)
    right = sum((s > 0) == e.is_spam for s, e in zip(scores(model), TESTS, strict=True))
    assert right >= 18

    restored = registry.restore(settings, as_a_worker_gets_them(model.arrays()))
    assert scores(restored) == scores(model) == scores(registry.train(settings, TRAINING))

    evidence = restored.assess(TESTS[0].document).evidence(5)
    strengths = [abs(piece.weight) for piece in evidence]
    assert 0 < len(evidence) <= 5
    assert strengths == sorted(strengths, reverse=True)
    assert sum(piece.weight for piece in evidence) > 0
    assert all(piece.feature.strip() and piece.feature.isprintable() for piece in evidence)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("settings", [*FAMILY[::2], *LEARNERS], ids=name)
def test_scores_are_finite_with_next_to_nothing_learned(settings):
    blank = [Example(Document(), is_spam) for is_spam in (True, False)] * 2
    for training in ([], TRAINING[:1], TRAINING[:4], blank):
        model = registry.train(settings, training)
        for document in (Document(), TRAINING[0].document, TESTS[1].document):
            assessment = model.assess(document)
            assert math.isfinite(assessment.log_odds)
            assert all(math.isfinite(piece.weight) for piece in assessment.evidence(3))


@pytest.mark.parametrize("settings", LEARNERS, ids=name)
def test_forgetting_is_exact_and_order_does_not_matter(settings):
    learner = registry.empty_learner(settings)
    weights = [learner.learn(*example) for example in reversed(TRAINING)]
    learner = registry.restore_learner(settings, learner.arrays())
    for example, weight in zip(reversed(TRAINING[10:]), weights, strict=False):
        learner.subtract(*example, weight)
    assert scores(learner) == scores(registry.train(settings, TRAINING[:10]))


@pytest.mark.parametrize("features", [("ngrams",), ("adaptation",)])
def test_evidence_is_whole_words(features):
    training = [Example(Document(text="jackpot 免费发票 " * 3), True)] * 5
    training += [Example(Document(text="agenda " * 3), False)] * 5
    model = registry.train(ClassifierSettings("multinomial", features), training)
    pieces = model.assess(Document(text="a jackpot 免费发票")).evidence(20)
    assert ("text", "jackpot") in [(piece.field, piece.feature) for piece in pieces]
    for word in " ".join(piece.feature for piece in pieces).split():
        assert word in ("a", "jackpot") or word in "免费发票"


def test_the_svm_is_libsvm_with_its_own_linear_kernel():
    chance = np.random.default_rng(0)
    is_spam = np.arange(150) % 3 == 0
    dense = chance.poisson(chance.random((2, 300))[is_spam.astype(int)] ** 12)
    counts = svm_fitting.count_matrix([(np.flatnonzero(row), row[row > 0]) for row in dense], 300)
    vectors = svm_fitting.unit_tf_idf(counts, svm_fitting.inverse_document_frequency(counts))

    tf_idf = dense * np.log(150 / np.maximum(np.count_nonzero(dense, axis=0), 1))
    tf_idf /= np.linalg.norm(tf_idf, axis=1, keepdims=True)
    reference = SVC(kernel="linear").fit(tf_idf, is_spam)
    weights, bias = svm_fitting.fit_margin(vectors, is_spam)
    assert vectors @ weights + bias == pytest.approx(reference.decision_function(tf_idf), abs=0.01)


def test_the_svm_is_unsure_when_labels_are_random():
    labels = np.random.default_rng(0).random(200) < 0.5
    training = [Example(e.document, y) for e, y in zip(examples(range(100)), labels, strict=True)]
    assert max(map(abs, scores(registry.train(ClassifierSettings("svm"), training)))) < 1


def test_a_slow_classifier_reads_only_the_most_recent_lessons(monkeypatch):
    monkeypatch.setattr(batch, "MOST_SVM_LESSONS", len(TRAINING))
    settings = ClassifierSettings("svm")
    unreadable = [None] * 1000
    assert scores(registry.train(settings, unreadable + TRAINING)) == scores(
        registry.train(settings, TRAINING)
    )


def test_a_scarce_class_is_fetched_from_older_lessons(monkeypatch):
    monkeypatch.setattr(batch, "MOST_SVM_LESSONS", 100)
    only_ham = examples(range(100, 300))[1::2]
    model = registry.train(ClassifierSettings("svm"), TRAINING + only_ham)
    assert model.assess(TESTS[0].document).log_odds > 0


def test_only_training_the_svm_needs_scikit_learn(monkeypatch):
    check = "import sys, nbmilter.classifiers.comparison.batch; "
    check += "print({'sklearn', 'scipy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", check]).strip() == b"set()"
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(UserError, match=r"nbmilter\[svm\]"):
        registry.check_available(ClassifierSettings("svm"))
