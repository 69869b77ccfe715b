"""Multinomial naive Bayes: P(term | class) = (n + k) / (N + kV). Unknown terms are skipped."""

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.comparison.counting import CountingBayes, Counts

_TOTAL, _VOCABULARY = 0, 1
"""The rows of the summary: N and V."""


class MultinomialBayes(CountingBayes):
    def _counts_repeats(self) -> bool:
        return self._settings.term_counts

    def _term_log_odds(self, seen: Counts) -> NDArray[np.float64]:
        k = self._smoothing
        ham, spam = ((seen + k) / (self._summary[_TOTAL] + k * self._summary[_VOCABULARY])).T
        return np.asarray(np.log(spam / ham))

    def _summarise(self, seen: Counts, sign: int) -> None:
        self._summary[_TOTAL] += sign * seen.sum(axis=0)
        self._summary[_VOCABULARY] += sign * len(seen)
