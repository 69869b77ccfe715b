"""Naive Bayes with discriminatively weighted counts: the default classifier.

A lesson adds to its features' counts as much as the model had yet to learn from it (Su, Zhang, Ling
and Matwin, 2008), so correlated features are not counted many times over. Counts are integers, and
a slot's log-ratio is a function of its two counts alone: subtracting a lesson restores every score.
docs/model.md gives the formulas and the reasons for the constants.
"""

import math
from collections.abc import Iterable
from functools import partial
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
    PASSAGE_STARTS,
    SLOT_BITS,
    SLOT_MASK,
    Features,
    Group,
    Keys,
    first_of_each,
)
from nbmilter.features.hashing import Positions
from nbmilter.mail.document import Document

REVISION = 1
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


class _Passage(NamedTuple):
    size: int
    leaning: float
    """The mean log-ratio of its features, scaled so that 1 is nearly sure of spam."""


class _Scores(NamedTuple):
    log_odds: float
    leanings: dict[int, float]
    passages: dict[int, list[_Passage]]
    """Both are by group, for the groups that have features."""
    log_ratios: NDArray[np.int16]
    """For each distinct key, in order."""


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
        return self._assess(features, _distinct(features.keys))

    def assess_all(self, documents: Iterable[Document]) -> list[Assessment]:
        """Quicker than one at a time, as each stage runs while its code is in the CPU's cache."""
        features = [Features(document, self._kinds) for document in documents]
        return list(map(self._assess, features, [_distinct(each.keys) for each in features]))

    def learn(self, document: Document, is_spam: bool) -> Learned:
        keys, _ = _distinct(Features(document, self._kinds).keys)
        scores = self._score(keys)
        weight = _lesson_weight(scores, is_spam)
        self._count(keys, is_spam, weight)
        return Learned(scores.log_odds, weight)

    def add(self, document: Document, is_spam: bool, weight: Weight) -> None:
        self._count(_distinct(Features(document, self._kinds).keys)[0], is_spam, weight)

    def subtract(self, document: Document, is_spam: bool, weight: Weight) -> None:
        self.add(document, is_spam, tuple(-amount for amount in weight))

    def _assess(self, features: Features, distinct: tuple[Keys, Positions]) -> Assessment:
        keys, firsts = distinct
        scores = self._score(keys)
        return Assessment(scores.log_odds, partial(_evidence, features, firsts, scores))

    def _score(self, keys: Keys) -> _Scores:
        log_ratios = self._log_ratios.take(keys & SLOT_MASK)
        bounds = keys.searchsorted(PASSAGE_STARTS)
        sizes = bounds[1:] - bounds[:-1]
        numbers = sizes.nonzero()[0]
        sums = np.add.reduceat(log_ratios, bounds.take(numbers), dtype=np.int32)
        passages: dict[int, list[_Passage]] = {}
        for number, size, total in zip(
            numbers.tolist(), sizes.take(numbers).tolist(), sums.tolist(), strict=True
        ):
            leaning = total * _GAIN / (size + _IMAGINED_FEATURES)
            passages.setdefault(number // MAX_PASSAGES, []).append(_Passage(size, leaning))
        log_odds, leanings = 0.0, {}
        for group, own in passages.items():
            leanings[group] = own[0].leaning if len(own) == 1 else _mean_by_attention(own)
            log_odds += _INFLUENCES[group] * math.tanh(leanings[group])
        return _Scores(log_odds, leanings, passages, log_ratios)

    def _count(self, keys: Keys, is_spam: bool, weight: Weight) -> None:
        """A slot is counted once, however many passages have it."""
        slot_then_passage = keys << PASSAGE_BITS | keys >> np.uint32(SLOT_BITS)
        slot_then_passage.sort()
        slots = slot_then_passage >> PASSAGE_BITS
        firsts = first_of_each(slots)
        passages = slot_then_passage.take(firsts) & (2**PASSAGE_BITS - 1)
        indexes = slots.take(firsts).astype(np.intp)
        # With a slot's two counts as one number, numpy fetches and stores them much faster.
        counts = self._arrays["counts"].view(np.int64).ravel()
        taken = counts.take(indexes)
        pairs = taken.view(np.int32).reshape(-1, 2)
        pairs[:, int(is_spam)] += np.array(weight, np.int32).repeat(MAX_PASSAGES).take(passages)
        counts[indexes] = taken
        self._log_ratios[indexes] = _log_ratios(pairs).astype(np.int16)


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


def _distinct(keys: Keys) -> tuple[Keys, Positions]:
    """Each passage's features once, in order, and where in the sorted keys each comes first."""
    ordered = keys.copy()
    ordered.sort()
    firsts = first_of_each(ordered[: ordered.searchsorted(PASSAGE_STARTS[-1])])
    return ordered.take(firsts), firsts


def _attention(passages: list[_Passage]) -> list[float]:
    """Each passage's share of its group. The spammiest get most, so padding excuses nothing."""
    raised = [math.exp(_SUSPICION * leaning) for _, leaning in passages]
    total = sum(raised)
    return [value / total for value in raised]


def _mean_by_attention(passages: list[_Passage]) -> float:
    shares = zip(_attention(passages), passages, strict=True)
    return sum([share * leaning for share, (_, leaning) in shares])


def _lesson_weight(scores: _Scores, is_spam: bool) -> Weight:
    """For each group, the model's error mixed with its own, so that each can stand alone."""
    sign = 1 if is_spam else -1
    joint_error = _error((sign * scores.log_odds - _MARGIN) * _ERROR_GAIN)
    weight = [0] * len(GROUPS)
    for group, passages in scores.passages.items():
        own_error = _error(sign * math.tanh(scores.leanings[group]) * _OWN_ERROR_GAIN)
        error = (1 - _OWN_ERROR_SHARE) * joint_error + _OWN_ERROR_SHARE * own_error
        size = sum([size for size, _ in passages])
        # A feature says more about a short message than about a long one.
        emphasis = (_TYPICAL_GROUP_SIZE / (size + _IMAGINED_FEATURES)) ** _SIZE_EXPONENT
        weight[group] = math.ceil(COUNT_UNIT * error * emphasis)
    return tuple(weight)


def _error(log_odds_of_truth: float) -> float:
    return 1 / (1 + math.exp(log_odds_of_truth))


def _evidence(features: Features, firsts: Positions, scores: _Scores, limit: int) -> list[Evidence]:
    """Splits the log-odds into a share for each distinct key."""
    factors, sizes = [], []
    for group, passages in scores.passages.items():
        leaning = scores.leanings[group]
        slope = _INFLUENCES[group] * _GAIN * (math.tanh(leaning) / leaning if leaning else 1.0)
        for share, (size, _) in zip(_attention(passages), passages, strict=True):
            factors.append(slope * share / (size + _IMAGINED_FEATURES))
            sizes.append(size)
    if not sizes:
        return []
    return strongest_phrases(features, firsts, np.repeat(factors, sizes) * scores.log_ratios, limit)
