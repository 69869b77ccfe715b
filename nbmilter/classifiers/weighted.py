"""Naive Bayes with discriminatively weighted counts."""

import math
import zlib
from typing import Self

import numpy as np

from nbmilter.classifiers.protocol import Arrays, Assessment, Evidence, Learned, Weight
from nbmilter.features.words import split_words
from nbmilter.mail.document import Document

REVISION = 1
DEFAULT_FEATURES = ("words", "ngrams")
_SLOTS = 2**22


class WeightedBayes:
    def __init__(self, features: tuple[str, ...], arrays: Arrays) -> None:
        self._features = features
        self._arrays = arrays

    @classmethod
    def empty(cls, features: tuple[str, ...]) -> Self:
        counts = np.zeros((2, _SLOTS), np.int32)
        return cls(features, {"counts": counts, "log_ratios": np.zeros(_SLOTS, np.int16)})

    @classmethod
    def restore(cls, features: tuple[str, ...], arrays: Arrays) -> Self:
        return cls(features, arrays)

    def arrays(self) -> Arrays:
        return self._arrays

    def _slots(self, document: Document) -> list[dict[int, str]]:
        return [
            {zlib.crc32(word.encode(), salt) % _SLOTS: word for word in split_words(text)}
            for salt, text in enumerate(document)
        ]

    def assess(self, document: Document) -> Assessment:
        pieces = [
            Evidence(field, word, 6 * ratio / 2048 / (len(group) + 10))
            for field, group in zip(document._fields, self._slots(document), strict=True)
            for word, ratio in zip(
                group.values(), self._arrays["log_ratios"][list(group)].tolist(), strict=True
            )
        ]
        return Assessment(
            sum((piece.weight for piece in pieces), 0.0),
            lambda limit: sorted(pieces, key=lambda piece: -abs(piece.weight))[:limit],
        )

    def learn(self, document: Document, is_spam: bool) -> Learned:
        log_odds = self.assess(document).log_odds
        weight = (round(1024 / (1 + math.exp(log_odds if is_spam else -log_odds))),)
        self.add(document, is_spam, weight)
        return Learned(log_odds, weight)

    def add(self, document: Document, is_spam: bool, weight: Weight) -> None:
        slots = list({slot for group in self._slots(document) for slot in group})
        counts = self._arrays["counts"]
        counts[int(is_spam), slots] += weight[0]
        ham, spam = counts[:, slots] + 307.0
        self._arrays["log_ratios"][slots] = np.rint(2048 * np.log(spam / ham))

    def subtract(self, document: Document, is_spam: bool, weight: Weight) -> None:
        self.add(document, is_spam, (-weight[0],))
