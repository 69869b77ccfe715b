"""Gaussian naive Bayes on a message's measurements: a mean and a variance for each class.

Sums are kept in fixed point, so that forgetting is exact. Rows are ham, then spam.
"""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.comparison.measurements import MEASUREMENTS, measure
from nbmilter.classifiers.comparison.prior import prior_log_odds
from nbmilter.classifiers.protocol import Arrays, Assessment, Evidence, Weight
from nbmilter.config.schema import ClassifierSettings
from nbmilter.message.document import Document

_UNIT = 10_000
_LEAST_VARIANCE = 1e-4
_LEAST_SHARE_OF_VARIANCE = 0.2
"""A class's variance is at least this share of the other's. Otherwise a measurement that has
never varied in one class would outvote all of the rest."""


class GaussianBayes:
    def __init__(self, settings: ClassifierSettings, arrays: Arrays) -> None:
        self._prior = settings.prior
        self._arrays = arrays

    @classmethod
    def empty(cls, settings: ClassifierSettings) -> Self:
        sums = np.zeros((2, len(MEASUREMENTS)), dtype=np.int64)
        messages = np.zeros(2, dtype=np.int64)
        return cls(settings, {"messages": messages, "sums": sums, "squares": sums.copy()})

    @classmethod
    def restore(cls, settings: ClassifierSettings, arrays: Arrays) -> Self:
        return cls(settings, arrays)

    def arrays(self) -> Arrays:
        return self._arrays

    def assess(self, document: Document) -> Assessment:
        values = measure(document)
        shares = self._shares(values)

        def evidence(limit: int) -> list[Evidence]:
            return [
                Evidence(
                    MEASUREMENTS[n].field, MEASUREMENTS[n].describe(document), float(shares[n])
                )
                for n in np.argsort(-np.abs(shares), kind="stable")[:limit]
                if shares[n]
            ]

        prior = prior_log_odds(self._prior, *self._arrays["messages"])
        return Assessment(prior + float(shares.sum()), evidence)

    def learn(self, document: Document, is_spam: bool) -> Weight:
        self._count(document, is_spam, +1)
        return (1,)

    def add(self, document: Document, is_spam: bool, weight: Weight) -> None:
        self._count(document, is_spam, +1)

    def subtract(self, document: Document, is_spam: bool, weight: Weight) -> None:
        self._count(document, is_spam, -1)

    def _shares(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        messages = self._arrays["messages"][:, np.newaxis]
        if not messages.all():
            return np.zeros_like(values)
        means = self._arrays["sums"] / messages / _UNIT
        variances = self._arrays["squares"] / messages / _UNIT**2 - means**2
        floor = np.maximum(_LEAST_SHARE_OF_VARIANCE * variances.max(axis=0), _LEAST_VARIANCE)
        variances = np.maximum(variances, floor)
        ham, spam = -0.5 * (np.log(variances) + (values - means) ** 2 / variances)
        return np.asarray(spam - ham)

    def _count(self, document: Document, is_spam: bool, sign: int) -> None:
        values = np.rint(measure(document) * _UNIT).astype(np.int64)
        self._arrays["messages"][int(is_spam)] += sign
        self._arrays["sums"][int(is_spam)] += sign * values
        self._arrays["squares"][int(is_spam)] += sign * values**2
