import math
import pickle
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmilter.classifiers import weighted
from nbmilter.classifiers.features import GROUPS, MAX_PASSAGES, SLOT_BITS, Features, hashed
from nbmilter.classifiers.weighted import DEFAULT_FEATURES, WeightedBayes
from nbmilter.config.schema import ClassifierSettings
from nbmilter.evaluation.measures import ranking_error
from nbmilter.evaluation.protocols import online
from nbmilter.evaluation.samples import load_corpus
from nbmilter.message.document import Document, Site
from nbmilter.reading.reader import arrival_time, read_message
from nbmilter.sources.corpus import read_corpus
from nbmilter.store.starter import STARTER_PATH, load_starter
from tests.support.documents import documents
from tests.support.requirements import need_corpus

TAG = math.log(9)
lessons = st.lists(st.tuples(documents(), st.booleans()), min_size=1, max_size=4)


def taught(examples):
    model = WeightedBayes.empty(DEFAULT_FEATURES)
    return model, [model.learn(document, is_spam) for document, is_spam in examples]


def slots_by_group_and_passage(document):
    found = defaultdict(lambda: defaultdict(set))
    for key in Features(document, DEFAULT_FEATURES).keys.tolist():
        group, passage = divmod(key >> SLOT_BITS, MAX_PASSAGES)
        if group < len(GROUPS):
            found[group][passage].add(key % 2**SLOT_BITS)
    return found


def plain_log_odds(examples, weights, document):
    """The formulas of docs/model.md."""
    counts = defaultdict(lambda: [1.0, 1.0])
    for (lesson, is_spam), weight in zip(examples, weights, strict=True):
        amounts = {}
        for group, passages in sorted(slots_by_group_and_passage(lesson).items(), reverse=True):
            amounts |= dict.fromkeys(set().union(*passages.values()), weight[group])
        for slot, amount in amounts.items():
            counts[slot][is_spam] += amount / weighted.COUNT_UNIT

    def evidence(slot):
        ham, spam = counts[slot]
        return 2 * math.log(spam / ham) * abs(spam - ham) / (spam + ham)

    in_both = {slot: min(pair) - 1 for slot, pair in counts.items()}
    tilt = sum(n * evidence(slot) for slot, n in in_both.items()) / (sum(in_both.values()) + 200)
    spam = sum(is_spam for _, is_spam in examples)
    total = min(0.8 * math.log(max(1, (len(examples) - spam) / (2 * spam + 1))), 1.2)
    for group, passages in slots_by_group_and_passage(document).items():
        in_order = [passages[number] for number in sorted(passages)]
        leanings = np.array(
            [
                2.5 * (sum(map(evidence, own)) - 0.6 * tilt * len(own)) / (len(own) + 30)
                for own in in_order
            ]
        )
        attention = np.exp(4 * leanings) * [1.65, *[1] * (len(leanings) - 1)]
        steps = sum(weight[len(GROUPS) + group] for weight in weights) / 2**14
        influence = weighted._INFLUENCE[GROUPS[group]] * math.exp(np.clip(steps, -1.2, 1.2))
        total += influence * math.tanh(np.average(leanings, weights=attention))
    return total


@settings(max_examples=25)
@given(lessons, documents())
def test_the_score_is_that_of_the_formulas(examples, document):
    model, weights = taught(examples)
    expected = plain_log_odds(examples, weights, document)
    # The model rounds each feature's evidence to 1/1024.
    assert model.assess(document).log_odds == pytest.approx(expected, abs=0.03)


@settings(max_examples=15)
@given(lessons)
def test_subtracting_every_lesson_in_any_order_leaves_nothing(examples):
    model, weights = taught(examples)
    for (document, is_spam), weight in zip(examples, weights, strict=True):
        model.subtract(document, is_spam, weight)
    assert not any(array.any() for array in model.arrays().values())


@settings(max_examples=25)
@given(lessons, documents())
def test_the_evidence_is_readable_and_adds_up_to_the_score(examples, document):
    document = Document(*(" ".join(field.split()) for field in document))
    assessment = taught(examples)[0].assess(document)
    pieces = assessment.evidence(10_000)
    phrases = [piece for piece in pieces if piece.field != "model"]
    assert all(piece.feature in getattr(document, piece.field) for piece in phrases)
    assert sum(piece.weight for piece in pieces) == pytest.approx(assessment.log_odds, abs=1e-6)


@settings(max_examples=10)
@given(lessons, st.lists(documents(), max_size=4))
def test_many_at_once_score_as_one_at_a_time(examples, many):
    model, _ = taught(examples)
    together = [assessment.log_odds for assessment in model.assess_all(many)]
    assert together == [model.assess(document).log_odds for document in many]


def test_an_empty_message_is_unsure_and_has_no_evidence():
    assessment = WeightedBayes.empty(DEFAULT_FEATURES).assess(Document())
    assert (assessment.log_odds, assessment.evidence(5)) == (0, [])


@pytest.mark.parametrize(
    "raw", [b"Subject: Hello\n\nLunch at noon?", "Subject: Ἑσπέρα\n\n".encode()]
)
def test_to_the_starter_a_short_note_is_ham(raw):
    starter = WeightedBayes.restore(DEFAULT_FEATURES, load_starter())
    assert starter.assess(read_message(raw, Site()).document).log_odds < 0


def corpus(name):
    return [
        (read_message(each.raw, Site()).document, each.is_spam, arrival_time(each.raw))
        for each in read_corpus(need_corpus(name))
    ]


@pytest.mark.parametrize(
    ("name", "target"), [("spamassassin", 0.100), ("csdmc", 0.031), ("chinese", 0.062)]
)
def test_online_ranking_error_and_calibration(name, target):
    samples = load_corpus(need_corpus(name), Site(), lambda *_: None)
    run = online(ClassifierSettings(), samples, lambda *_: None)
    is_spam, scores = run.is_spam, run.log_odds
    assert ranking_error(is_spam, scores) <= target
    assert is_spam[1000:][scores[1000:] >= math.log(99)].mean() >= 0.99


def test_the_starter_is_small_and_cautious_on_mail_of_later_years():
    assert STARTER_PATH.stat().st_size <= 2_000_000
    starter, tagged = WeightedBayes.restore(DEFAULT_FEATURES, load_starter()), defaultdict(list)
    for document, is_spam, arrived in corpus("csdmc"):
        if arrived and arrived > 1.1e9:
            tagged[is_spam].append(starter.assess(document).log_odds >= TAG)
    assert np.mean(tagged[True]) >= 0.15
    assert np.mean(tagged[False]) <= 0.005


@settings(max_examples=15)
@given(lessons, documents())
def test_features_found_ahead_change_no_weight_score_or_evidence(examples, document):
    def ahead(each):
        return pickle.loads(pickle.dumps(hashed(each, DEFAULT_FEATURES)))

    plain, weights = taught(examples)
    prepared, same_weights = taught([(ahead(each), is_spam) for each, is_spam in examples])
    assert same_weights == weights
    expected = plain.assess(document)
    for given_document in (ahead(document), hashed(document, ("words",))):
        found = prepared.assess(given_document)
        assert (found.log_odds, found.evidence(8)) == (expected.log_odds, expected.evidence(8))
