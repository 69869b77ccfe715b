"""The two ways to test a classifier: online and holdout.

Both start from an empty model and use the daemon's own classifiers. No message is ever scored by
a model that has learned it, or that selected features from it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nbmilter.classifiers import registry
from nbmilter.classifiers.protocol import Assessment, Evidence, Model
from nbmilter.config.schema import ClassifierSettings, Thresholds
from nbmilter.evaluation.measures import FloatArray, SpamMask, ranking_error
from nbmilter.evaluation.samples import Sample, as_taught
from nbmilter.learning.training import prepared_documents, train
from nbmilter.progress import Progress
from nbmilter.scoring import history
from nbmilter.scoring.facts import Facts
from nbmilter.scoring.score import weigh

_MISTAKES_PER_CLASS = 10
_PIECES_OF_EVIDENCE = 8
_FIRST_RETRAINING = 10
_RETRAINING_GROWTH = 1.25
_LEAST_CURVE_MESSAGES = 20
_SORTED_BY_CLASS = 10.0
"""A (1-AUC)% so low, from a message's position alone, means that the classes hardly mix."""
_THRESHOLDS = Thresholds()


class Mistake(NamedTuple):
    sample: Sample
    log_odds: float
    evidence: list[Evidence]
    learned: int
    """How many messages the model had learned by then."""


class CurvePoint(NamedTuple):
    learned: int
    ranking_error: float


class SenderHistory:
    """As the daemon adds it. The comparison methods are measured as published, so they get none."""

    def __init__(self, settings: ClassifierSettings) -> None:
        self._is_wanted = settings.classifier == "weighted"
        self._facts = Facts("history", {})

    def note(self, sample: Sample) -> None:
        if self._is_wanted:
            self._facts.note(history.facts_of(sample.sender, sample.is_spam), +1)

    def assess(self, model: Model, sample: Sample) -> Assessment:
        signs = history.signs_of(self._facts, sample.sender)
        score = weigh(signs, model.assess(sample.document), _THRESHOLDS)
        return Assessment(score.log_odds, score.evidence)


@dataclass
class Run:
    protocol: str
    settings: ClassifierSettings
    trained: int = 0
    notes: list[str] = field(default_factory=list)
    false_positives: list[Mistake] = field(default_factory=list)
    """The worst few, worst first, each with its evidence as it was when scored."""
    false_negatives: list[Mistake] = field(default_factory=list)
    _labels: list[bool] = field(default_factory=list)
    _scores: list[float] = field(default_factory=list)

    @cached_property
    def history(self) -> SenderHistory:
        return SenderHistory(self.settings)

    @property
    def is_spam(self) -> SpamMask:
        return np.array(self._labels, dtype=bool)

    @property
    def log_odds(self) -> FloatArray:
        return np.array(self._scores, dtype=np.float64)

    def test(self, model: Model, sample: Sample) -> None:
        log_odds, evidence = self.history.assess(model, sample)
        self._labels.append(sample.is_spam)
        self._scores.append(log_odds)
        if (log_odds >= 0) == sample.is_spam:
            return
        worst = self.false_negatives if sample.is_spam else self.false_positives
        if len(worst) < _MISTAKES_PER_CLASS or abs(log_odds) > abs(worst[-1].log_odds):
            worst.append(Mistake(sample, log_odds, evidence(_PIECES_OF_EVIDENCE), self.trained))
            worst.sort(key=lambda mistake: -abs(mistake.log_odds))
            del worst[_MISTAKES_PER_CLASS:]


def online(settings: ClassifierSettings, samples: Sequence[Sample], progress: Progress) -> Run:
    """Score each message, then learn it."""
    run = Run("online", settings)
    if learner := registry.empty_learner(settings):
        for done, sample in enumerate(_prepared(settings, samples), start=1):
            run.test(learner, sample)
            run.history.note(sample)
            learner.learn(sample.document, sample.is_spam)
            run.trained = done
            progress("Scoring and learning", done, len(samples))
    else:
        _test_with_retraining(run, samples, progress)
    by_position = ranking_error(run.is_spam, np.arange(len(samples), dtype=np.float64))
    if min(by_position, 100 - by_position) < _SORTED_BY_CLASS:
        run.notes.append(
            "Nearly all of one class comes before the other, so these figures say little. "
            "Use spam and ham from the same period, or eval holdout."
        )
    return run


def _prepared(settings: ClassifierSettings, samples: Sequence[Sample]) -> Iterator[Sample]:
    documents = prepared_documents(settings, (sample.document for sample in samples))
    for sample, document in zip(samples, documents, strict=True):
        yield sample._replace(document=document)


def _test_with_retraining(run: Run, samples: Sequence[Sample], progress: Progress) -> None:
    edges = _growing_edges(_FIRST_RETRAINING, _RETRAINING_GROWTH, len(samples))
    for start, end in pairwise(edges):
        taught = as_taught(run.settings, samples[:start])
        model, run.trained = registry.train(run.settings, taught), len(taught)
        for number in range(start, end):
            run.test(model, samples[number])
            progress("Scoring and retraining", number + 1, len(samples))
    run.notes.append(
        f"This classifier cannot learn one message at a time. It was retrained {len(edges) - 2} "
        f"times, whenever the mail seen had grown by {_RETRAINING_GROWTH - 1:.0%}."
    )


def holdout(
    settings: ClassifierSettings,
    training: Sequence[Sample],
    tests: Sequence[Sample],
    progress: Progress,
) -> Run:
    """Train on some mail, then score the rest."""
    taught = as_taught(settings, training)
    run = Run("holdout", settings, trained=len(taught))
    if left_out := len(training) - len(taught):
        run.notes.append(
            f"Left out of training, as by `learn`: {left_out:,} that repeat a message "
            "or give it both labels."
        )
    stage = f"Training on {len(taught):,}, then scoring"
    progress(stage, 0, len(tests))
    model = train(settings, taught)
    by_example = {(each.document, each.is_spam): each for each in training}
    for example in taught:
        run.history.note(by_example[example])
    for done, sample in enumerate(_prepared(settings, tests), start=1):
        run.test(model, sample)
        progress(stage, done, len(tests))
    return run


def online_curve(run: Run) -> list[CurvePoint]:
    """The error in stretches of the run that double in length, at the middle of each."""
    points, total = [], len(run.is_spam)
    for start, end in pairwise(
        _growing_edges(max(_LEAST_CURVE_MESSAGES, total // 32 + 1), 2, total)
    ):
        is_spam, log_odds = run.is_spam[start:end], run.log_odds[start:end]
        if is_spam.any() and not is_spam.all():
            points.append(CurvePoint((start + end) // 2, ranking_error(is_spam, log_odds)))
    return points


def holdout_curve(
    run: Run, training: Sequence[Sample], tests: Sequence[Sample], progress: Progress
) -> list[CurvePoint]:
    """The error on the same tests after a third of the training mail, a ninth, and so on."""
    points = [CurvePoint(run.trained, ranking_error(run.is_spam, run.log_odds))]
    step = 3
    while len(fewer := training[::step]) >= _LEAST_CURVE_MESSAGES:
        smaller = holdout(run.settings, fewer, tests, progress)
        points.append(CurvePoint(smaller.trained, ranking_error(run.is_spam, smaller.log_odds)))
        step *= 3
    return points[::-1]


def _growing_edges(first: int, growth: float, total: int) -> list[int]:
    edges = [0]
    while edges[-1] < total:
        edges.append(min(total, max(first, math.ceil(edges[-1] * growth))))
    return edges
