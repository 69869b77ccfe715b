"""What multinomial and Bernoulli naive Bayes share: whole counts of each term in each class.

Tables have a column for ham, then one for spam. The vocabulary is the terms counted `min_count`
times or more. A subclass keeps a summary of it, so that no score has to read the whole table.
"""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.comparison.linear import sum_of_shares
from nbmilter.classifiers.comparison.prior import prior_log_odds
from nbmilter.classifiers.comparison.terms import TermReader, Terms
from nbmilter.classifiers.protocol import Arrays, Assessment, Weight
from nbmilter.config.schema import ClassifierSettings
from nbmilter.message.document import Document

Counts = NDArray[np.int64]

_LEAST_SMOOTHING = 1e-10
"""Stands in for k = 0, under which one unseen term would make the odds infinite."""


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
