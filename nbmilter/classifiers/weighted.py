"""Naive Bayes with discriminatively weighted counts: the default classifier.

A lesson adds to its features' counts as much as the model had yet to learn from it (Su, Zhang, Ling
and Matwin, 2008), so correlated features are not counted many times over. Counts are integers, and
a slot's log-ratio is a function of its own counts alone: subtracting a lesson restores every score.
docs/model.md gives the formulas and the reasons for the constants.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from operator import mul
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
from nbmilter.classifiers.weighted_keys import HashedDocument, distinct, hashed
from nbmilter.classifiers.weighted_lessons import COUNT_UNIT as COUNT_UNIT
from nbmilter.classifiers.weighted_lessons import STEP_UNIT, WeightParts, lesson_weight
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

REVISION = 3
"""Raise it when features or scoring change, so that snapshots are rebuilt from the journal."""
DEFAULT_FEATURES = ("words", "ngrams")

_RATIO_UNIT = 1024
_SMOOTHING = 1.0 * COUNT_UNIT
_COUNT_ARRAYS = ("counts", "guarded_counts")
_GUARD = np.array([0.5, 60.0]) / COUNT_UNIT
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
    OPENINGS: 4.9,
    Group("html", "words"): 1.8,
    Group("links", "words"): 1.1,
    Group("parts", "words"): 0.7,
}
"""The most log-odds that each group can give, before a site's lessons have adjusted that."""
_INFLUENCES = np.array([_INFLUENCE[group] for group in GROUPS])
_MOST_ADJUSTMENT = 1.2
"""As a logarithm: an influence can grow or shrink about threefold."""

_IMAGINED_FEATURES = 30
"""Neutral features added to each passage, so that a short one cannot be sure."""
_GAIN = 2.5 / _RATIO_UNIT
_SUSPICION = 4.0
_ATTENTION_TO_FIRST = 1.65

_Passage = tuple[int, float]
"""Its size, and its leaning: the mean log-ratio, scaled so that 1 is nearly sure of spam."""
_Places = tuple[Features, Positions]
"""Where the distinct keys are in the text. Only evidence needs it."""


class _Scores(NamedTuple):
    log_odds: float
    leanings: dict[int, float]
    passages: dict[int, list[_Passage]]
    """Both are by group, for the groups that have features."""
    attention: dict[int, list[float]]
    """For the groups that have several passages."""
    log_ratios: NDArray[np.int16]
    """For each distinct key, in order."""


class WeightedBayes:
    learning_only: ClassVar[frozenset[str]] = frozenset(_COUNT_ARRAYS)

    def __init__(self, features: tuple[str, ...], arrays: Arrays) -> None:
        self._kinds = features
        self._arrays = arrays
        self._log_ratios = arrays["log_ratios"]
        self._influences = _adjusted_influences(arrays["influence_steps"])
        self._lean = float(arrays["lean"][0])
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
        if isinstance(document, HashedDocument):
            return self._assess(document, None, self._score(hashed(document, self._kinds).keys))
        features = Features(document, self._kinds)
        keys, firsts = distinct(features.keys)
        return self._assess(document, (features, firsts), self._score(keys))

    def assess_all(self, documents: Iterable[Document]) -> list[Assessment]:
        """Quicker than one at a time, as each stage runs while its code is in the CPU's cache."""
        documents = list(documents)
        features = [Features(document, self._kinds) for document in documents]
        found = [distinct(each.keys) for each in features]
        scores = [self._score(keys) for keys, _ in found]
        places = zip(features, [firsts for _, firsts in found], strict=True)
        return list(map(self._assess, documents, places, scores))

    def learn(self, document: Document, is_spam: bool) -> Learned:
        return self.learn_on_credit(document, is_spam, lambda _: Credit())

    def learn_on_credit(
        self, document: Document, is_spam: bool, credit_at: Callable[[float], Credit]
    ) -> Learned:
        document = hashed(document, self._kinds)
        scores = self._score(document.keys)
        sizes = {group: sum([size for size, _ in own]) for group, own in scores.passages.items()}
        credit = credit_at(scores.log_odds)
        weight = lesson_weight(scores.log_odds, scores.leanings, sizes, is_spam, credit)
        self._count(document.slots, is_spam, weight)
        self._adjust_influences(weight)
        return Learned(scores.log_odds, weight.joined())

    def add(self, document: Document, is_spam: bool, weight: Weight) -> None:
        parts = WeightParts.of(weight)
        if any(parts.plain) or any(parts.guarded):
            self._count(hashed(document, self._kinds).slots, is_spam, parts)
        self._adjust_influences(parts)

    def subtract(self, document: Document, is_spam: bool, weight: Weight) -> None:
        self.add(document, is_spam, tuple(-amount for amount in weight))

    def note_changes(self) -> None:
        self._changed = []

    def changed_cells(self) -> Cells | None:
        if self._changed is None:
            return None
        steps = self._arrays["influence_steps"]
        cells = {"influence_steps": (np.arange(len(steps)), steps.copy())}
        for name in (*_COUNT_ARRAYS, "log_ratios"):
            if found := [each for array, each in self._changed if name in (array, "log_ratios")]:
                slots = np.sort(np.concatenate(found).astype(np.uint32))  # Half the work to sort.
                indexes = slots.take(first_of_each(slots)).astype(np.intp)
                cells[name] = indexes, self._arrays[name].take(indexes, axis=0)
        return cells

    def _assess(self, document: Document, places: _Places | None, scores: _Scores) -> Assessment:
        return Assessment(scores.log_odds, partial(self._evidence, document, places, scores))

    def _evidence(
        self, document: Document, places: _Places | None, scores: _Scores, limit: int
    ) -> list[Evidence]:
        pieces = [Evidence("model", "the starter model leans towards ham", self._lean)]
        if scores.passages:
            if places is None:
                features = Features(document, self._kinds)
                places = features, distinct(features.keys)[1]
            pieces += strongest_phrases(*places, _shares(scores, self._influences), limit)
        pieces.sort(key=lambda piece: -abs(piece.weight))
        return [piece for piece in pieces[:limit] if piece.weight]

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
            passages.setdefault(number // MAX_PASSAGES, []).append((size, leaning))
        log_odds, leanings, attention = self._lean, {}, {}
        for group, own in passages.items():
            leaning = own[0][1]
            if len(own) > 1:
                each = [leaning for _, leaning in own]
                attention[group] = _attention(each)
                leaning = sum(map(mul, attention[group], each))
            leanings[group] = leaning
            log_odds += self._influences[group] * math.tanh(leaning)
        return _Scores(log_odds, leanings, passages, attention, log_ratios)

    def _adjust_influences(self, weight: WeightParts) -> None:
        if any(weight.influence_steps):
            steps = self._arrays["influence_steps"]
            steps += weight.influence_steps
            self._influences = _adjusted_influences(steps)

    def _count(self, slots: Keys, is_spam: bool, weight: WeightParts) -> None:
        """A slot is counted once, however many passages have it."""
        is_guarded = any(weight.guarded)
        by_group = weight.guarded if is_guarded else weight.plain
        if not any(by_group):
            return
        passages = slots & (2**PASSAGE_BITS - 1)
        amounts = np.array(by_group, np.int32).repeat(MAX_PASSAGES).take(passages)
        counted = amounts.nonzero()[0]
        indexes = (slots.take(counted) >> PASSAGE_BITS).astype(np.intp)
        # With a slot's two counts as one number, numpy fetches and stores them much faster.
        tables = [self._arrays[name].view(np.int64).ravel() for name in _COUNT_ARRAYS]
        taken = [table.take(indexes) for table in tables]
        plain, guarded = pairs = [each.view(np.int32).reshape(-1, 2) for each in taken]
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
    arrays["influence_steps"] = np.zeros(len(GROUPS), np.int64)
    arrays["lean"] = np.zeros(1)
    arrays["counts"][slots] = pairs
    arrays["log_ratios"][slots] = _log_ratios(pairs)
    return arrays


def influence_steps(factors: Mapping[str, float]) -> NDArray[np.int64]:
    """The steps that multiply the influence of each of these fields by its factor."""
    logs = [math.log(factors.get(group.field, 1)) for group in GROUPS]
    return np.array([round(each * STEP_UNIT) for each in logs], np.int64)


def _adjusted_influences(steps: NDArray[np.int64]) -> list[float]:
    adjustments = (steps / STEP_UNIT).clip(-_MOST_ADJUSTMENT, _MOST_ADJUSTMENT)
    influences: list[float] = (_INFLUENCES * np.exp(adjustments)).tolist()
    return influences


def _log_ratios(pairs: NDArray[Any]) -> NDArray[np.float64]:
    """log(spam / ham), shrunk where the counts are small or nearly equal."""
    ham, spam = pairs[:, 0] + _SMOOTHING, pairs[:, 1] + _SMOOTHING
    confidence = np.abs(spam - ham) / (spam + ham)
    ratios: NDArray[np.float64] = np.rint(np.log(spam / ham) * confidence * (2 * _RATIO_UNIT))
    return ratios


def _attention(leanings: list[float]) -> list[float]:
    """Each passage's share of its group. The first and the spammiest get most, against padding."""
    raised = [math.exp(_SUSPICION * leaning) for leaning in leanings]
    raised[0] *= _ATTENTION_TO_FIRST
    total = sum(raised)
    return [value / total for value in raised]


def _shares(scores: _Scores, influences: list[float]) -> NDArray[np.float64]:
    """Splits the log-odds into a share for each distinct key."""
    factors, sizes = [], []
    for group, passages in scores.passages.items():
        leaning = scores.leanings[group]
        slope = influences[group] * _GAIN * (math.tanh(leaning) / leaning if leaning else 1.0)
        for share, (size, _) in zip(scores.attention.get(group, (1.0,)), passages):  # noqa: B905
            factors.append(slope * share / (size + _IMAGINED_FEATURES))
            sizes.append(size)
    shares: NDArray[np.float64] = np.array(factors).repeat(sizes) * scores.log_ratios
    return shares
