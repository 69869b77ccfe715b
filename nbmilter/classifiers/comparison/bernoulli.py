"""Bernoulli naive Bayes: P(term | class) = (messages with it + k) / (messages + 2k).

Every term of the vocabulary that a message lacks counts too, as 1 - P. Terms with equal counts add
the same, so the summary is a histogram: row n holds how many terms are in n messages of each class.
"""

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.comparison.counting import CountingBayes, Counts


class BernoulliBayes(CountingBayes):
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
