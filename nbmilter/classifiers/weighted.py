"""Naive Bayes with discriminatively weighted counts: the default classifier.

A lesson adds to its features' counts as much as the model had yet to learn from it (Su, Zhang, Ling
and Matwin, 2008), so correlated features are not counted many times over. Counts are integers, and
a slot's log-ratio is a function of its own counts alone: subtracting a lesson restores every score.
docs/model.md gives the formulas and the reasons for the constants.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.protocol import (
    Arrays,
    Assessment,
    Cells,
    Credit,
    Evidence,
    Learned,
    Weight,
)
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

REVISION = 2
"""Raise it when features or scoring change, so that snapshots are rebuilt from the journal."""
DEFAULT_FEATURES = ("words", "ngrams")

COUNT_UNIT = 1024
"""A count of one whole message."""
_RATIO_UNIT = 1024
_SMOOTHING = 1.0 * COUNT_UNIT
_COUNT_ARRAYS = ("counts", "guarded_counts")
_GUARD = np.array([0.5, 15.0]) / COUNT_UNIT
"""How strongly a slot's count of the other class holds back guarded ham, and guarded spam."""
_MOST_NOTED_LESSONS = 1000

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
_ERROR_SHARES = {False: (0.7, 0.3), True: (0.1, 0.6)}
"""The model's error and the group's own. Of its own verdicts, the model learns nearly only by its
groups teaching each other (Blum and Mitchell, 1998), which does not feed on itself."""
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
    """A weight has an amount for each group, and then, for a guarded lesson, as many again."""

    learning_only: ClassVar[frozenset[str]] = frozenset(_COUNT_ARRAYS)

    def __init__(self, features: tuple[str, ...], arrays: Arrays) -> None:
        self._kinds = features
        self._arrays = arrays
        self._log_ratios = arrays["log_ratios"]
        self._changed: list[tuple[str, Positions]] | None = None

    @classmethod
    def empty(cls, features: tuple[str, ...]) -> Self:
        return cls(features, arrays_of(np.empty(0, np.intp), np.empty((0, 2), np.int32)))

    @classmethod
    def restore(cls, features: tuple[str, ...], arrays: Arrays) -> Self:
        """Copies nothing. Scoring needs neither the counts nor writable arrays."""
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
        return self.learn_on_credit(document, is_spam, lambda _: Credit())

    def learn_on_credit(
        self, document: Document, is_spam: bool, credit_at: Callable[[float], Credit]
    ) -> Learned:
        keys, _ = _distinct(Features(document, self._kinds).keys)
        scores = self._score(keys)
        weight = _lesson_weight(scores, is_spam, credit_at(scores.log_odds))
        self._count(keys, is_spam, weight)
        return Learned(scores.log_odds, weight)

    def add(self, document: Document, is_spam: bool, weight: Weight) -> None:
        if any(weight):
            self._count(_distinct(Features(document, self._kinds).keys)[0], is_spam, weight)

    def subtract(self, document: Document, is_spam: bool, weight: Weight) -> None:
        self.add(document, is_spam, tuple(-amount for amount in weight))

    def note_changes(self) -> None:
        self._changed = []

    def changed_cells(self) -> Cells | None:
        if self._changed is None:
            return None
        cells = {}
        for name in (*_COUNT_ARRAYS, "log_ratios"):
            if found := [each for array, each in self._changed if name in (array, "log_ratios")]:
                indexes = np.sort(np.concatenate(found))
                indexes = indexes.take(first_of_each(indexes))
                cells[name] = indexes, self._arrays[name].take(indexes, axis=0)
        return cells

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
        if not any(weight):
            return
        slot_then_passage = keys << PASSAGE_BITS | keys >> np.uint32(SLOT_BITS)
        slot_then_passage.sort()
        slots = slot_then_passage >> PASSAGE_BITS
        firsts = first_of_each(slots)
        passages = slot_then_passage.take(firsts) & (2**PASSAGE_BITS - 1)
        amounts = np.array(weight[-len(GROUPS) :], np.int32).repeat(MAX_PASSAGES).take(passages)
        counted = amounts.nonzero()[0]
        indexes = slots.take(firsts.take(counted)).astype(np.intp)
        # With a slot's two counts as one number, numpy fetches and stores them much faster.
        tables = [self._arrays[name].view(np.int64).ravel() for name in _COUNT_ARRAYS]
        taken = [table.take(indexes) for table in tables]
        plain, guarded = pairs = [each.view(np.int32).reshape(-1, 2) for each in taken]
        is_guarded = len(weight) > len(GROUPS)
        pairs[is_guarded][:, int(is_spam)] += amounts.take(counted)
        tables[is_guarded][indexes] = taken[is_guarded]
        counts = plain + guarded / (1 + _GUARD * plain[:, ::-1]) if taken[True].any() else plain
        self._log_ratios[indexes] = _log_ratios(counts).astype(np.int16)
        if self._changed is not None:
            self._changed.append((_COUNT_ARRAYS[is_guarded], indexes))
            if len(self._changed) > _MOST_NOTED_LESSONS:
                self._changed = None


def arrays_of(slots: NDArray[np.intp], pairs: NDArray[np.int32]) -> dict[str, NDArray[Any]]:
    """A model's arrays, given the ham and spam counts of the slots that have any."""
    arrays: dict[str, NDArray[Any]] = {
        name: np.zeros((2**SLOT_BITS, 2), np.int32) for name in _COUNT_ARRAYS
    }
    arrays["log_ratios"] = np.zeros(2**SLOT_BITS, np.int16)
    arrays["counts"][slots] = pairs
    arrays["log_ratios"][slots] = _log_ratios(pairs)
    return arrays


def _log_ratios(pairs: NDArray[Any]) -> NDArray[np.float64]:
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


def _lesson_weight(scores: _Scores, is_spam: bool, credit: Credit) -> Weight:
    """For each group, the model's error mixed with its own, so that each can stand alone."""
    sign = 1 if is_spam else -1
    joint_error = _error((sign * scores.log_odds - _MARGIN) * _ERROR_GAIN)
    joint_share, own_share = _ERROR_SHARES[credit.is_self_taught]
    weight = [0] * len(GROUPS)
    for group, passages in scores.passages.items():
        own_error = _error(sign * math.tanh(scores.leanings[group]) * _OWN_ERROR_GAIN)
        error = joint_share * joint_error + own_share * own_error
        size = sum([size for size, _ in passages])
        # A feature says more about a short message than about a long one.
        emphasis = (_TYPICAL_GROUP_SIZE / (size + _IMAGINED_FEATURES)) ** _SIZE_EXPONENT
        weight[group] = round(COUNT_UNIT * error * emphasis * credit.share)
    return (*[0] * len(GROUPS), *weight) if credit.is_guarded else tuple(weight)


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
