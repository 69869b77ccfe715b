"""Figures from labels and log-odds. Spam is the positive class, and both classes are present."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SpamMask = NDArray[np.bool_]
"""For each message, whether it is spam."""
FloatArray = NDArray[np.float64]

_RESAMPLES = 1000


class Confusion(NamedTuple):
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int

    @property
    def precision(self) -> float:
        return _ratio(self.true_positives, self.true_positives + self.false_positives)

    @property
    def recall(self) -> float:
        return _ratio(self.true_positives, self.true_positives + self.false_negatives)

    @property
    def false_positive_rate(self) -> float:
        return _ratio(self.false_positives, self.false_positives + self.true_negatives)

    @property
    def f_measure(self) -> float:
        return self._f_measure(self.true_positives)

    @property
    def mean_f_measure(self) -> float:
        """The mean of the F-measures for spam and for ham."""
        return (self.f_measure + self._f_measure(self.true_negatives)) / 2

    def _f_measure(self, right: int) -> float:
        return _ratio(2 * right, 2 * right + self.false_positives + self.false_negatives)


class SignTest(NamedTuple):
    wins: int
    ties: int
    losses: int
    p_value: float


def confusion(is_spam: SpamMask, log_odds: FloatArray, probability: float = 0.5) -> Confusion:
    """A message at or above the probability is called spam."""
    called = spam_probability(log_odds) >= probability
    cells = (called & is_spam, called & ~is_spam, ~called & is_spam, ~called & ~is_spam)
    return Confusion(*(int(cell.sum()) for cell in cells))


def spam_probability(log_odds: FloatArray) -> FloatArray:
    small = np.exp(-np.abs(log_odds))
    probabilities: FloatArray = np.where(log_odds >= 0, 1, small) / (1 + small)
    return probabilities


def ranking_error(is_spam: SpamMask, scores: FloatArray) -> float:
    """(1-AUC)%: how often a ham outscores a spam. A tie counts half."""
    return _ranking_error(*_counts_by_score(is_spam, scores))


def ranking_error_interval(is_spam: SpamMask, scores: FloatArray, seed: int) -> tuple[float, float]:
    """The 95% percentile interval of a bootstrap that resamples each class."""
    chance = np.random.default_rng(seed)
    distinct, ranks = np.unique(scores, return_inverse=True)

    def resampled(class_ranks: NDArray[np.intp]) -> NDArray[np.intp]:
        return np.bincount(chance.choice(class_ranks, len(class_ranks)), minlength=len(distinct))

    ham, spam = ranks[~is_spam], ranks[is_spam]
    errors = [_ranking_error(resampled(ham), resampled(spam)) for _ in range(_RESAMPLES)]
    low, high = np.percentile(errors, [2.5, 97.5])
    return float(low), float(high)


def roc_curve(is_spam: SpamMask, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The shares of ham and of spam caught, for each threshold from the highest down."""
    ham, spam = (np.cumsum([0, *counts[::-1]]) for counts in _counts_by_score(is_spam, scores))
    return ham / ham[-1], spam / spam[-1]


def spam_caught(is_spam: SpamMask, scores: FloatArray, false_positive_rate: float) -> float:
    """The largest share of spam that any threshold catches within the rate."""
    ham, spam = roc_curve(is_spam, scores)
    return float(spam[ham <= false_positive_rate].max())


def sign_test(advantages: Sequence[float]) -> SignTest:
    """One-sided: the chance of so many wins from a fair coin. A tie counts as a loss."""
    trials, wins = len(advantages), sum(advantage > 0 for advantage in advantages)
    ties = sum(advantage == 0 for advantage in advantages)
    chance = sum(math.comb(trials, count) for count in range(wins, trials + 1)) / (1 << trials)
    return SignTest(wins, ties, trials - wins - ties, chance)


def _counts_by_score(
    is_spam: SpamMask, scores: FloatArray
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """How many ham, and how many spam, have each distinct score, from the lowest up."""
    distinct, ranks = np.unique(scores, return_inverse=True)
    ham, spam = (np.bincount(ranks[side], minlength=len(distinct)) for side in (~is_spam, is_spam))
    return ham, spam


def _ranking_error(ham: NDArray[np.intp], spam: NDArray[np.intp]) -> float:
    spam_below = np.cumsum(spam) - spam / 2
    return float(100 * (ham @ spam_below) / (ham.sum() * spam.sum()))


def _ratio(part: int, whole: int) -> float:
    return part / whole if whole else 0.0
