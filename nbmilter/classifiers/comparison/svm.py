"""A linear support vector machine on tf-idf. Scoring is one dot product, and needs only numpy."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from nbmilter.classifiers.comparison.terms import TermReader, sum_of_shares
from nbmilter.classifiers.protocol import Arrays, Assessment
from nbmilter.config.schema import ClassifierSettings
from nbmilter.message.document import Document, Example


class LinearSvm:
    def __init__(self, reader: TermReader, arrays: Arrays) -> None:
        self._reader = reader
        self._arrays = arrays

    @classmethod
    def train(cls, reader: TermReader, examples: Sequence[Example]) -> Self:
        from nbmilter.classifiers.comparison import svm_fitting

        counts = svm_fitting.count_matrix((reader.read(e.document) for e in examples), reader.size)
        is_spam = np.array([example.is_spam for example in examples], dtype=bool)
        idf = svm_fitting.inverse_document_frequency(counts)
        weights, bias = svm_fitting.fit_log_odds(svm_fitting.unit_tf_idf(counts, idf), is_spam)
        table = np.column_stack([idf, weights]).astype(np.float32)
        return cls(reader, {"idf_and_weight": table, "bias": np.array([bias])})

    @classmethod
    def restore(cls, settings: ClassifierSettings, arrays: Arrays) -> Self:
        return cls(TermReader.restore(settings.features, arrays), arrays)

    def arrays(self) -> Arrays:
        return {**self._arrays, **self._reader.arrays()}

    def assess(self, document: Document) -> Assessment:
        slots, counts = self._reader.read(document)
        idf, weights = self._arrays["idf_and_weight"][slots].T
        values = counts * idf
        shares = weights * values / (np.linalg.norm(values) or 1.0)
        return sum_of_shares(self._reader, document, slots, shares, float(self._arrays["bias"][0]))
