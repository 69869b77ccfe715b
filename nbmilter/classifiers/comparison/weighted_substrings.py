"""The weighted classifier when its features include selected substrings.

The substrings are one group of discriminatively weighted counts. If words or 4-grams are chosen
too, the usual weighted model is trained beside them, and the two log-odds are averaged.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.comparison.terms import TermReader, strongest_first, sum_of_shares
from nbmilter.classifiers.protocol import Arrays, Assessment, Evidence, Model
from nbmilter.classifiers.weighted import WeightedBayes
from nbmilter.config.schema import SUBSTRING_SETS, ClassifierSettings
from nbmilter.message.document import Document, Example

_SMOOTHING = 0.3
_SCALE = 30.0
_LENGTH_PRIOR = 10


class WeightedSubstrings:
    def __init__(self, reader: TermReader, log_ratios: NDArray[np.float64]) -> None:
        self._reader = reader
        self._log_ratios = log_ratios

    @classmethod
    def train(cls, substrings: Sequence[str], examples: Sequence[Example]) -> Self:
        reader = TermReader((), substrings)
        ham, spam = np.full((2, reader.size), _SMOOTHING)
        for document, is_spam in examples:
            slots = reader.read(document).slots
            log_odds = _shares(np.log(spam[slots] / ham[slots])).sum()
            error = 1 / (1 + np.exp(log_odds if is_spam else -log_odds))
            (spam if is_spam else ham)[slots] += error
        return cls(reader, np.log(spam / ham))

    def arrays(self) -> Arrays:
        return self._reader.arrays() | {"substring_log_ratios": self._log_ratios}

    def assess(self, document: Document) -> Assessment:
        slots = self._reader.read(document).slots
        return sum_of_shares(self._reader, document, slots, _shares(self._log_ratios[slots]), 0.0)


def _shares(log_ratios: NDArray[np.float64]) -> NDArray[np.float64]:
    return _SCALE * log_ratios / (len(log_ratios) + _LENGTH_PRIOR)


class Average:
    """The mean of two models' log-odds. Their arrays must have different names."""

    def __init__(self, first: Model, second: Model) -> None:
        self._models = first, second

    def arrays(self) -> Arrays:
        return {name: array for model in self._models for name, array in model.arrays().items()}

    def assess(self, document: Document) -> Assessment:
        parts = [model.assess(document) for model in self._models]

        def evidence(limit: int) -> list[Evidence]:
            pieces = [piece for part in parts for piece in part.evidence(limit)]
            return strongest_first([p._replace(weight=p.weight / 2) for p in pieces], limit)

        return Assessment(sum(part.log_odds for part in parts) / 2, evidence)


def train(
    settings: ClassifierSettings, substrings: Sequence[str], examples: Sequence[Example]
) -> Model:
    model = WeightedSubstrings.train(substrings, examples)
    if not (features := _hashed_features(settings)):
        return model
    usual = WeightedBayes.empty(features)
    for document, is_spam in examples:
        usual.learn(document, is_spam)
    return Average(model, usual)


def restore(settings: ClassifierSettings, arrays: Arrays) -> Model:
    model = WeightedSubstrings(TermReader.restore((), arrays), arrays["substring_log_ratios"])
    features = _hashed_features(settings)
    return Average(model, WeightedBayes.restore(features, arrays)) if features else model


def _hashed_features(settings: ClassifierSettings) -> tuple[str, ...]:
    return tuple(name for name in settings.features if name not in SUBSTRING_SETS)
