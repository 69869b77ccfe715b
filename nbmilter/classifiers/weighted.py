"""Naive Bayes with discriminatively weighted counts: the default classifier.

A lesson adds to its features' counts as much as the model had yet to learn from it (Su, Zhang, Ling
and Matwin, 2008), so correlated features are not counted many times over. Counts are integers, and
a slot's log-ratio is a function of its two counts alone: subtracting a lesson restores every score.
docs/model.md gives the formulas and the reasons for the constants.
"""

import math
from functools import partial
from operator import mul
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.protocol import Arrays, Assessment, Evidence, Learned, Weight
from nbmilter.classifiers.weighted_evidence import strongest_phrases
from nbmilter.features.groups import (
    GROUPS,
    MAX_PASSAGES,
    OPENINGS,
    PASSAGE_BITS,
    PASSAGE_MASK,
    SLOT_BITS,
    Features,
    Group,
    Keys,
    distinct,
)
from nbmilter.mail.document import Document

REVISION = 2
"""Raise it when features or scoring change, so that snapshots are rebuilt from the journal."""
DEFAULT_FEATURES = ("words", "ngrams")

COUNT_UNIT = 1024
"""A count of one whole message."""
_RATIO_UNIT = 1024
_SMOOTHING = 1.0 * COUNT_UNIT

_INFLUENCE = {
    Group("headers", "words"): 2.8,
    Group("headers", "ngrams"): 2.8,
    Group("received", "words"): 3.2,
    Group("received", "ngrams"): 3.2,
    Group("subject", "words"): 1.8,
    Group("subject", "ngrams"): 3.2,
    Group("text", "words"): 7.0,
    Group("text", "ngrams"): 5.3,
    OPENINGS: 3.5,
    Group("html", "words"): 1.8,
    Group("links", "words"): 1.1,
    Group("parts", "words"): 0.7,
}
"""The most log-odds that each group can give."""
_INFLUENCES = [_INFLUENCE[group] for group in GROUPS]
_TEXT_GROUPS = [number for number, group in enumerate(GROUPS) if group.field == "text"]
_PASSAGES = len(GROUPS) * MAX_PASSAGES
_PASSAGES_OF = [slice(at, at + MAX_PASSAGES) for at in range(0, _PASSAGES, MAX_PASSAGES)]

_IMAGINED_FEATURES = 15
"""Neutral features added to each passage, so that a short one cannot be sure."""
_GAIN = 2.5 / _RATIO_UNIT
_SUSPICION = 2.8

_MARGIN = 2.8
"""A lesson scored right by less than these log-odds still gets over half its weight."""
_ERROR_GAIN = 1.25
_OWN_ERROR_SHARE = 0.3
_OWN_ERROR_GAIN = 28.0
_TYPICAL_GROUP_SIZE = 200
_SIZE_EXPONENT = 0.3


class _Scores(NamedTuple):
    log_odds: float
    leanings: list[float]
    """For each group, its mean log-ratio, scaled so that 1 is nearly sure of spam."""
    passage_leanings: list[float]
    passage_sizes: list[int]


class WeightedBayes:
    def __init__(self, features: tuple[str, ...], arrays: Arrays) -> None:
        self._kinds = features
        self._arrays = arrays
        self._log_ratios = arrays["log_ratios"]

    @classmethod
    def empty(cls, features: tuple[str, ...]) -> Self:
        return cls(features, arrays_of(np.empty(0, np.intp), np.empty((0, 2), np.int32)))

    @classmethod
    def restore(cls, features: tuple[str, ...], arrays: Arrays) -> Self:
        """Copies nothing. Scoring needs neither `counts` nor writable arrays."""
        return cls(features, arrays)

    def arrays(self) -> Arrays:
        return self._arrays

    def assess(self, document: Document) -> Assessment:
        features = Features(document, self._kinds)
        scores = self._score(_passage_sets(features))
        return Assessment(scores.log_odds, partial(self._evidence, features, scores))

    def learn(self, document: Document, is_spam: bool) -> Learned:
        keys = _passage_sets(Features(document, self._kinds))
        scores = self._score(keys)
        weight = _lesson_weight(scores, is_spam)
        self._count(keys, is_spam, weight)
        return Learned(scores.log_odds, weight)

    def add(self, document: Document, is_spam: bool, weight: Weight) -> None:
        self._count(_passage_sets(Features(document, self._kinds)), is_spam, weight)

    def subtract(self, document: Document, is_spam: bool, weight: Weight) -> None:
        self.add(document, is_spam, tuple(-amount for amount in weight))

    def _score(self, keys: Keys) -> _Scores:
        passages = (keys & PASSAGE_MASK).astype(np.intp)
        counted = np.bincount(passages, minlength=_PASSAGES)
        sums = np.bincount(passages, self._log_ratios.take(keys >> PASSAGE_BITS), _PASSAGES)
        means, sizes = (sums * _GAIN / (counted + _IMAGINED_FEATURES)).tolist(), counted.tolist()
        leanings = means[::MAX_PASSAGES]
        for group in _TEXT_GROUPS:
            own = _PASSAGES_OF[group]
            leanings[group] = sum(map(mul, _attention(means[own], sizes[own]), means[own]))
        log_odds = sum(map(mul, _INFLUENCES, map(math.tanh, leanings)))
        return _Scores(log_odds, leanings, means, sizes)

    def _count(self, keys: Keys, is_spam: bool, weight: Weight) -> None:
        keys = distinct(keys, by=keys >> PASSAGE_BITS)
        slots = (keys >> PASSAGE_BITS).astype(np.intp)
        counts = self._arrays["counts"]
        pairs = counts.take(slots, axis=0)
        amounts = np.array(weight, np.int32).repeat(MAX_PASSAGES)
        pairs[:, int(is_spam)] += amounts.take(keys & PASSAGE_MASK)
        counts[:, int(is_spam)][slots] = pairs[:, int(is_spam)]
        self._log_ratios[slots] = _log_ratios(pairs)

    def _evidence(self, features: Features, scores: _Scores, limit: int) -> list[Evidence]:
        return strongest_phrases(features, self._log_ratios, _passage_factors(scores), limit)


def arrays_of(slots: NDArray[np.intp], pairs: NDArray[np.int32]) -> dict[str, NDArray[Any]]:
    """A model's arrays, given the ham and spam counts of the slots that have any."""
    counts = np.zeros((2**SLOT_BITS, 2), np.int32)
    log_ratios = np.zeros(2**SLOT_BITS, np.int16)
    counts[slots] = pairs
    log_ratios[slots] = _log_ratios(pairs)
    return {"counts": counts, "log_ratios": log_ratios}


def _log_ratios(pairs: NDArray[np.int32]) -> NDArray[np.float64]:
    """log(spam / ham), shrunk where the counts are small or nearly equal."""
    ham, spam = pairs[:, 0] + _SMOOTHING, pairs[:, 1] + _SMOOTHING
    confidence = np.abs(spam - ham) / (spam + ham)
    ratios: NDArray[np.float64] = np.rint(np.log(spam / ham) * confidence * (2 * _RATIO_UNIT))
    return ratios


def _passage_sets(features: Features) -> Keys:
    keys = np.sort(features.keys)
    return distinct(keys, by=keys)


def _attention(leanings: list[float], sizes: list[int]) -> list[float]:
    """Each passage's share of its group. The spammiest get most, so padding excuses nothing."""
    raised = [
        math.exp(_SUSPICION * leaning) if size else 0.0
        for leaning, size in zip(leanings, sizes, strict=True)
    ]
    total = sum(raised) or 1.0
    return [value / total for value in raised]


def _lesson_weight(scores: _Scores, is_spam: bool) -> Weight:
    """For each group, the model's error mixed with its own, so that each can stand alone."""
    sign = 1 if is_spam else -1
    joint_error = _error((sign * scores.log_odds - _MARGIN) * _ERROR_GAIN)
    weight = []
    for own, leaning in zip(_PASSAGES_OF, scores.leanings, strict=True):
        own_error = _error(sign * math.tanh(leaning) * _OWN_ERROR_GAIN)
        error = (1 - _OWN_ERROR_SHARE) * joint_error + _OWN_ERROR_SHARE * own_error
        size = sum(scores.passage_sizes[own])
        # A feature says more about a short message than about a long one.
        emphasis = (_TYPICAL_GROUP_SIZE / (size + _IMAGINED_FEATURES)) ** _SIZE_EXPONENT
        weight.append(math.ceil(COUNT_UNIT * error * emphasis) if size else 0)
    return tuple(weight)


def _error(log_odds_of_truth: float) -> float:
    return 1 / (1 + math.exp(log_odds_of_truth))


def _passage_factors(scores: _Scores) -> NDArray[np.float64]:
    """For each passage, the log-odds that one unit of a feature's log-ratio gave."""
    factors = np.zeros(_PASSAGES)
    for group, (own, leaning) in enumerate(zip(_PASSAGES_OF, scores.leanings, strict=True)):
        slope = _INFLUENCES[group] * (math.tanh(leaning) / leaning if leaning else 1.0)
        if group in _TEXT_GROUPS:
            shares = _attention(scores.passage_leanings[own], scores.passage_sizes[own])
            factors[own] = [slope * share for share in shares]
        else:
            factors[own.start] = slope
    factors *= _GAIN / (np.array(scores.passage_sizes) + _IMAGINED_FEATURES)
    return factors
