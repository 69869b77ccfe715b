"""Naive Bayes with discriminatively weighted counts: the default classifier.

A lesson adds to its features' counts as much as the model had yet to learn from it (Su, Zhang, Ling
and Matwin, 2008), so correlated features are not counted many times over. Counts are integers, and
a slot's log-ratio is a function of its own counts alone: subtracting a lesson restores every score.

What all mail shares says nothing, yet each lesson pushes it towards the lesson's class. A run of
one class would so move every score. The *tilt* is the mean log-ratio of the features that both
classes have, and scoring takes most of it off again. Learning does not, so that it goes on
correcting the tilt at its source.

docs/model.md gives the formulas and the reasons for the constants.
"""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from operator import mul
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.evidence import strongest_phrases
from nbmilter.classifiers.features import (
    GROUPS,
    MAX_PASSAGES,
    OPENINGS,
    PASSAGE_BITS,
    PASSAGE_STARTS,
    SLOT_BITS,
    SLOT_MASK,
    Features,
    Group,
    HashedDocument,
    Keys,
    distinct,
    first_of_each,
    hashed,
)
from nbmilter.classifiers.protocol import Arrays, Assessment, Cells, Evidence, Weight
from nbmilter.classifiers.words import Positions
from nbmilter.message.document import Document

REVISION = 4
"""Raise it when features or scoring change, so that snapshots are rebuilt from the journal."""
DEFAULT_FEATURES = ("words", "ngrams")

COUNT_UNIT = 1024
"""A count of one whole message."""
STEP_UNIT = 2**14
_RATIO_UNIT = 1024
_SMOOTHING = 1.0 * COUNT_UNIT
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

_SHARE_OF_TILT = 0.6
_IMAGINED_SHARED_COUNT = 200 * COUNT_UNIT
_USUAL_IMBALANCE = 2
_LEAN = 1.15
"""For each logarithm by which one class outnumbers the other more than is usual."""
_MOST_LEAN_FROM_HAM = 1.2
_IMAGINED_HAM, _IMAGINED_SPAM = 100, 200
_STARTER_LEAN = -0.3
"""Mail of which the starter knows nothing is ham."""
_STARTER_INFLUENCE = {"subject": 0.4}
"""Subjects have changed most since its mail was written."""

# How much a lesson adds.
_INFLUENCE_RATE = 0.4
_OUTLIER, _OUTLIER_STEEPNESS = 2.0, 1.5

_MARGIN = 3.4
"""A lesson scored right by less than these log-odds still gets over half its weight."""
_ERROR_GAIN = 1.25
_ERROR_SHARES = {False: (0.7, 0.4), True: (0.3, 0.5)}
"""The model's error and the group's own, by whether the lesson is self-taught. The first feeds on
itself, so self-teaching leans on the second: groups teach each other (Blum and Mitchell, 1998)."""
_SELF_TAUGHT_SPAM = 1.5
"""Self-teaching takes only the surest spam, but ham that is merely likely."""
_OWN_ERROR_GAIN = 28.0
_TYPICAL_GROUP_SIZE = 200
_LEAST_GROUP_SIZE = 15
_SIZE_EXPONENT = 0.4

_Passage = tuple[int, float]
"""Its size, and its leaning: the mean log-ratio, scaled so that 1 is nearly sure of spam."""
_KeyPositions = tuple[Features, Positions]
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


class WeightParts(NamedTuple):
    """A `Weight` in its parts. The first two have a number for each group."""

    counts: Weight
    influence_steps: Weight
    messages: int
    """How much of one message the lesson counts for, in the balance of the classes."""

    @classmethod
    def of(cls, weight: Weight) -> "WeightParts":
        return cls(weight[: len(GROUPS)], weight[len(GROUPS) : -1], weight[-1])

    def joined(self) -> Weight:
        return (*self.counts, *self.influence_steps, self.messages)


class WeightedBayes:
    learning_only: ClassVar[frozenset[str]] = frozenset({"counts"})
    """The arrays that scoring does not read."""

    def __init__(self, features: tuple[str, ...], arrays: Arrays) -> None:
        self._kinds = features
        self._arrays = arrays
        self._log_ratios = arrays["log_ratios"]
        self._starter_share = float(arrays["starter_share"][0])
        self._starter_lean = _STARTER_LEAN * self._starter_share
        self._changed: list[Positions] | None = None
        self._read_totals()

    @classmethod
    def empty(cls, features: tuple[str, ...]) -> Self:
        return cls(features, arrays_of(np.empty(0, np.intp), np.empty((0, 2), np.int32), 0))

    @classmethod
    def restore(cls, features: tuple[str, ...], arrays: Arrays) -> Self:
        """Copies nothing. Scoring needs neither the counts nor writable arrays."""
        return cls(features, arrays)

    def arrays(self) -> Arrays:
        return self._arrays

    @property
    def tilt(self) -> float:
        shared, weighted = self._arrays["shared"].tolist()
        return float(weighted / (shared + _IMAGINED_SHARED_COUNT) / _RATIO_UNIT)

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

    def learn(
        self, document: Document, is_spam: bool, belief: float = 1, *, is_self_taught: bool = False
    ) -> Weight:
        document = hashed(document, self._kinds)
        scores = self._score(document.keys, is_levelled=False)
        sizes = {group: sum([size for size, _ in own]) for group, own in scores.passages.items()}
        parts = _lesson_weight(
            scores.log_odds, scores.leanings, sizes, is_spam, belief, is_self_taught
        )
        self.add(document, is_spam, parts.joined())
        return parts.joined()

    def add(self, document: Document, is_spam: bool, weight: Weight) -> None:
        parts = WeightParts.of(weight)
        if any(parts.counts):
            self._count(hashed(document, self._kinds).slots, is_spam, parts.counts)
        self._arrays["influence_steps"][:] += parts.influence_steps
        self._arrays["messages"][int(is_spam)] += parts.messages
        self._read_totals()

    def subtract(self, document: Document, is_spam: bool, weight: Weight) -> None:
        self.add(document, is_spam, tuple(-amount for amount in weight))

    def note_changes(self) -> None:
        self._changed = []

    def changed_cells(self) -> Cells | None:
        """Since `note_changes`. None if that was not called, or if most of the model changed."""
        if self._changed is None:
            return None
        indexes = {
            name: np.arange(len(self._arrays[name]))
            for name in ("influence_steps", "messages", "shared")
        }
        if self._changed:
            slots = np.sort(np.concatenate(self._changed).astype(np.uint32))  # Half the work.
            each_once = slots.take(first_of_each(slots)).astype(np.intp)
            indexes |= {"counts": each_once, "log_ratios": each_once}
        return {name: (at, self._arrays[name].take(at, axis=0)) for name, at in indexes.items()}

    def _read_totals(self) -> None:
        self._influences = _adjusted_influences(self._arrays["influence_steps"])
        self._offset = _SHARE_OF_TILT * self.tilt * _RATIO_UNIT
        ham, spam = (self._arrays["messages"] / COUNT_UNIT).tolist()
        self._balance = _lean_for_balance(ham, spam, self._starter_share)

    def _assess(
        self, document: Document, places: _KeyPositions | None, scores: _Scores
    ) -> Assessment:
        return Assessment(scores.log_odds, partial(self._evidence, document, places, scores))

    def _evidence(
        self, document: Document, places: _KeyPositions | None, scores: _Scores, limit: int
    ) -> list[Evidence]:
        more, fewer = ("ham", "spam") if self._balance > 0 else ("spam", "ham")
        pieces = [
            Evidence("model", "the starter model leans towards ham", self._starter_lean),
            Evidence("model", f"far more {more} than {fewer} has been taught", self._balance),
        ]
        if scores.passages:
            if places is None:
                features = Features(document, self._kinds)
                places = features, distinct(features.keys)[1]
            shares = _shares(scores, self._influences, self._offset)
            pieces += strongest_phrases(*places, shares, limit)
        pieces.sort(key=lambda piece: -abs(piece.weight))
        return [piece for piece in pieces[:limit] if piece.weight]

    def _score(self, keys: Keys, *, is_levelled: bool = True) -> _Scores:
        offset, balance = (self._offset, self._balance) if is_levelled else (0, 0)
        log_ratios = self._log_ratios.take(keys & SLOT_MASK)
        bounds = keys.searchsorted(PASSAGE_STARTS)
        sizes = bounds[1:] - bounds[:-1]
        numbers = sizes.nonzero()[0]
        sums = np.add.reduceat(log_ratios, bounds.take(numbers), dtype=np.int32)
        passages: dict[int, list[_Passage]] = {}
        for number, size, total in zip(
            numbers.tolist(), sizes.take(numbers).tolist(), sums.tolist(), strict=True
        ):
            leaning = (total - offset * size) * _GAIN / (size + _IMAGINED_FEATURES)
            passages.setdefault(number // MAX_PASSAGES, []).append((size, leaning))
        log_odds, leanings, attention = self._starter_lean + balance, {}, {}
        for group, own in passages.items():
            leaning = own[0][1]
            if len(own) > 1:
                each = [leaning for _, leaning in own]
                attention[group] = _attention(each)
                leaning = sum(map(mul, attention[group], each))
            leanings[group] = leaning
            log_odds += self._influences[group] * math.tanh(leaning)
        return _Scores(log_odds, leanings, passages, attention, log_ratios)

    def _count(self, slots: Keys, is_spam: bool, by_group: Weight) -> None:
        """A slot is counted once, however many passages have it."""
        passages = slots & (2**PASSAGE_BITS - 1)
        amounts = np.array(by_group, np.int32).repeat(MAX_PASSAGES).take(passages)
        counted = amounts.nonzero()[0]
        indexes = (slots.take(counted) >> PASSAGE_BITS).astype(np.intp)
        table = _as_one_number(self._arrays["counts"])
        taken = table.take(indexes)
        pairs = taken.view(np.int32).reshape(-1, 2)
        self._arrays["shared"][:] -= _shared(pairs, self._log_ratios.take(indexes))
        pairs[:, int(is_spam)] += amounts.take(counted)
        table[indexes] = taken
        self._log_ratios[indexes] = log_ratios = _log_ratios(pairs)
        self._arrays["shared"][:] += _shared(pairs, log_ratios)
        if self._changed is not None:
            self._changed.append(indexes)
            if len(self._changed) > _MOST_NOTED_LESSONS:
                self._changed = None


def arrays_of(
    slots: NDArray[np.intp], pairs: NDArray[np.int32], starter_share: float
) -> dict[str, NDArray[Any]]:
    """A model with no lessons, on this share of the starter's ham and spam counts."""
    pairs = np.rint(pairs * starter_share).astype(np.int32)
    counts, log_ratios = np.zeros((2**SLOT_BITS, 2), np.int32), np.zeros(2**SLOT_BITS, np.int16)
    _as_one_number(counts)[slots], log_ratios[slots] = _as_one_number(pairs), _log_ratios(pairs)
    influences = np.log([_STARTER_INFLUENCE.get(group.field, 1) for group in GROUPS])
    return {
        "counts": counts,
        "log_ratios": log_ratios,
        "influence_steps": np.rint(influences * starter_share * STEP_UNIT).astype(np.int64),
        "messages": np.zeros(2, np.int64),
        "shared": np.array(_shared(pairs, log_ratios[slots]), np.int64),
        "starter_share": np.array([starter_share], np.float64),
    }


def _as_one_number(pairs: NDArray[np.int32]) -> NDArray[np.int64]:
    """A view in which numpy fetches and stores a slot's two counts much faster."""
    return pairs.view(np.int64).ravel()


def _lesson_weight(
    log_odds: float,
    leanings: Mapping[int, float],
    sizes: Mapping[int, int],
    is_spam: bool,
    belief: float,
    is_self_taught: bool,
) -> WeightParts:
    """For each group, the model's error mixed with its own, so that each can stand alone."""
    sign = 1 if is_spam else -1
    joint_error = _error((sign * log_odds - _MARGIN) * _ERROR_GAIN)
    joint_share, own_share = _ERROR_SHARES[is_self_taught]
    share = belief * (_SELF_TAUGHT_SPAM if is_self_taught and is_spam else 1)
    # Only labels from outside can say which features deserve more influence.
    rate = 0 if is_self_taught else _INFLUENCE_RATE * belief
    # A lesson that every group contradicts would only weaken them all, and is often wrong.
    is_near = _error(-_OUTLIER_STEEPNESS * (sign * log_odds + _OUTLIER))
    step = rate * sign * _error(sign * log_odds) * is_near
    counts, steps = [0] * len(GROUPS), [0] * len(GROUPS)
    for group, size in sizes.items():
        own_error = _error(sign * math.tanh(leanings[group]) * _OWN_ERROR_GAIN)
        error = joint_share * joint_error + own_share * own_error
        # A feature says more about a short message than about a long one.
        emphasis = (_TYPICAL_GROUP_SIZE / (size + _LEAST_GROUP_SIZE)) ** _SIZE_EXPONENT
        counts[group] = round(COUNT_UNIT * error * emphasis * share)
        steps[group] = round(STEP_UNIT * step * math.tanh(leanings[group]))
    return WeightParts(tuple(counts), tuple(steps), round(COUNT_UNIT * belief))


def _error(log_odds_of_truth: float) -> float:
    return 1 / (1 + math.exp(log_odds_of_truth))


def _shared(pairs: NDArray[np.int32], log_ratios: NDArray[np.int16]) -> tuple[int, int]:
    """The count that both classes have in these slots, and their log-ratios weighted by it."""
    in_both = np.minimum(pairs[:, 0], pairs[:, 1]).astype(np.int64)
    return int(in_both.sum()), int(in_both @ log_ratios)


def _lean_for_balance(ham: float, spam: float, starter_share: float) -> float:
    """A model knows its larger class better, and so finds it in the other's mail too.

    Spam taught without ham would condemn the site's very language. A lean towards spam risks
    false positives, so it is small, and waits for the site's own spam and for plenty of ham.
    """
    own_share = 1 - starter_share
    usual_spam = _USUAL_IMBALANCE * ham + 1 + _IMAGINED_HAM * own_share
    excess_of_spam = math.log(max(1, spam / usual_spam))
    excess_of_ham = math.log(max(1, ham / (_USUAL_IMBALANCE * spam + 1 + _IMAGINED_SPAM)))
    to_spam = min(_LEAN * excess_of_ham, _MOST_LEAN_FROM_HAM) * own_share
    return to_spam - _LEAN * excess_of_spam


def _adjusted_influences(steps: NDArray[np.int64]) -> list[float]:
    adjustments = (steps / STEP_UNIT).clip(-_MOST_ADJUSTMENT, _MOST_ADJUSTMENT)
    influences: list[float] = (_INFLUENCES * np.exp(adjustments)).tolist()
    return influences


def _log_ratios(pairs: NDArray[np.int32]) -> NDArray[np.int16]:
    """log(spam / ham), shrunk where the counts are small or nearly equal."""
    ham, spam = pairs.T.astype(np.float64, order="C") + _SMOOTHING
    confidence = np.abs(spam - ham) / (spam + ham)
    ratios: NDArray[np.float64] = np.rint(np.log(spam / ham) * confidence * (2 * _RATIO_UNIT))
    return ratios.astype(np.int16)


def _attention(leanings: list[float]) -> list[float]:
    """Each passage's share of its group. The first and the spammiest get most, against padding."""
    raised = [math.exp(_SUSPICION * leaning) for leaning in leanings]
    raised[0] *= _ATTENTION_TO_FIRST
    total = sum(raised)
    return [value / total for value in raised]


def _shares(scores: _Scores, influences: list[float], offset: float) -> NDArray[np.float64]:
    """Splits the log-odds into a share for each distinct key."""
    factors, sizes = [], []
    for group, passages in scores.passages.items():
        leaning = scores.leanings[group]
        slope = influences[group] * _GAIN * (math.tanh(leaning) / leaning if leaning else 1.0)
        for share, (size, _) in zip(scores.attention.get(group, (1.0,)), passages):  # noqa: B905
            factors.append(slope * share / (size + _IMAGINED_FEATURES))
            sizes.append(size)
    shares: NDArray[np.float64] = np.array(factors).repeat(sizes) * (scores.log_ratios - offset)
    return shares
