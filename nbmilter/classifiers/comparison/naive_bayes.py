"""Multinomial and Bernoulli naive Bayes, on whole counts of each term in each class.

Tables have a column for ham, then one for spam. The vocabulary is the terms counted `min_count`
times or more. Each classifier keeps a summary of it, so that no score has to read the whole table.
"""

import math
from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.comparison.terms import TermReader, Terms, sum_of_shares
from nbmilter.classifiers.protocol import Arrays, Assessment, Weight
from nbmilter.config.schema import ClassifierSettings
from nbmilter.message.document import Document

Counts = NDArray[np.int64]

_LEAST_SMOOTHING = 1e-10
"""Stands in for k = 0, under which one unseen term would make the odds infinite."""


_TOTAL, _VOCABULARY = 0, 1
"""The rows of the multinomial summary: N and V."""


def prior_log_odds(prior: str, ham_messages: int, spam_messages: int) -> float:
    """The odds before a message is read. A class with no lessons counts as half of one."""
    if prior == "equal":
        return 0.0
    return math.log(max(spam_messages, 0.5) / max(ham_messages, 0.5))


class CountingBayes(ABC):
    def __init__(self, settings: ClassifierSettings, reader: TermReader, arrays: Arrays) -> None:
        self._settings = settings
        self._smoothing = max(settings.smoothing, _LEAST_SMOOTHING)
        self._reader = reader
        self._occurrences: NDArray[np.int32] = arrays["occurrences"]
        self._messages: Counts = arrays["messages"]
        self._summary: Counts = arrays["summary"]

    @classmethod
    def empty(cls, settings: ClassifierSettings, reader: TermReader | None = None) -> Self:
        reader = reader or TermReader(settings.features)
        arrays: Arrays = {
            "occurrences": np.zeros((reader.size, 2), dtype=np.int32),
            "messages": np.zeros(2, dtype=np.int64),
            "summary": np.zeros((2, 2), dtype=np.int64),
        }
        return cls(settings, reader, arrays)

    @classmethod
    def restore(cls, settings: ClassifierSettings, arrays: Arrays) -> Self:
        return cls(settings, TermReader.restore(settings.features, arrays), arrays)

    def arrays(self) -> Arrays:
        return self._reader.arrays() | {
            "occurrences": self._occurrences,
            "messages": self._messages,
            "summary": self._summary,
        }

    def assess(self, document: Document) -> Assessment:
        terms = self._read(document)
        seen = self._occurrences[terms.slots].astype(np.int64)
        known = self._in_vocabulary(seen)
        shares = terms.counts[known] * self._term_log_odds(seen[known])
        bias = prior_log_odds(self._settings.prior, *self._messages) + self._empty_log_odds()
        return sum_of_shares(self._reader, document, terms.slots[known], shares, bias)

    def learn(self, document: Document, is_spam: bool) -> Weight:
        self._count(self._read(document), is_spam, +1)
        return (1,)

    def add(self, document: Document, is_spam: bool, weight: Weight) -> None:
        self._count(self._read(document), is_spam, +1)

    def subtract(self, document: Document, is_spam: bool, weight: Weight) -> None:
        self._count(self._read(document), is_spam, -1)

    def _read(self, document: Document) -> Terms:
        slots, counts = self._reader.read(document)
        return Terms(slots, counts if self._counts_repeats() else np.ones_like(counts))

    def _count(self, terms: Terms, is_spam: bool, sign: int) -> None:
        seen = self._occurrences[terms.slots].astype(np.int64)
        self._summarise(seen[self._in_vocabulary(seen)], -1)
        seen[:, int(is_spam)] += sign * terms.counts
        self._summarise(seen[self._in_vocabulary(seen)], +1)
        self._occurrences[terms.slots] = seen
        self._messages[int(is_spam)] += sign

    def _in_vocabulary(self, seen: Counts) -> NDArray[np.bool_]:
        return seen[:, 0] + seen[:, 1] >= self._settings.min_count

    def _counts_repeats(self) -> bool:
        return False

    def _empty_log_odds(self) -> float:
        """What a message with no terms adds to the prior."""
        return 0.0

    @abstractmethod
    def _term_log_odds(self, seen: Counts) -> NDArray[np.float64]:
        """What finding each of these terms adds to that."""

    @abstractmethod
    def _summarise(self, seen: Counts, sign: int) -> None:
        """Put these terms into the summary of the vocabulary, or take them out."""


class MultinomialBayes(CountingBayes):
    """P(term | class) = (n + k) / (N + kV). Unknown terms are skipped."""

    def _counts_repeats(self) -> bool:
        return self._settings.term_counts

    def _term_log_odds(self, seen: Counts) -> NDArray[np.float64]:
        k = self._smoothing
        ham, spam = ((seen + k) / (self._summary[_TOTAL] + k * self._summary[_VOCABULARY])).T
        return np.asarray(np.log(spam / ham))

    def _summarise(self, seen: Counts, sign: int) -> None:
        self._summary[_TOTAL] += sign * seen.sum(axis=0)
        self._summary[_VOCABULARY] += sign * len(seen)


class BernoulliBayes(CountingBayes):
    """P(term | class) = (messages with it + k) / (messages + 2k).

    Every term of the vocabulary that a message lacks counts too, as 1 - P. Terms with equal counts
    add the same, so the summary is a histogram: row n holds how many terms are in n messages of
    each class.
    """

    _known_empty_log_odds: float | None = None

    def _term_log_odds(self, seen: Counts) -> NDArray[np.float64]:
        k = self._smoothing
        ham, spam = ((seen + k) / (self._messages - seen + k)).T
        return np.asarray(np.log(spam / ham))

    def _empty_log_odds(self) -> float:
        if self._known_empty_log_odds is None:
            ham, spam = map(self._log_all_absent, self._summary.T, self._messages)
            self._known_empty_log_odds = spam - ham
        return self._known_empty_log_odds

    def _log_all_absent(self, histogram: Counts, messages: int) -> float:
        k = self._smoothing
        counts = np.flatnonzero(histogram)
        return float(histogram[counts] @ np.log((messages - counts + k) / (messages + 2 * k)))

    def _summarise(self, seen: Counts, sign: int) -> None:
        self._known_empty_log_odds = None
        if (largest := int(seen.max(initial=0))) >= len(self._summary):
            self._summary = np.pad(self._summary, ((0, largest), (0, 0)))
        for histogram, counts in zip(self._summary.T, seen.T, strict=True):
            np.add.at(histogram, counts, sign)
