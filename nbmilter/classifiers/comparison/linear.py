"""What the classifiers that add up one share per term have in common."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.comparison.terms import Slots, TermReader
from nbmilter.classifiers.protocol import Assessment, Evidence
from nbmilter.message.document import Document

_TERMS_PER_PIECE = 8
"""Overlapping terms merge into one piece of evidence, so more are named than are asked for."""


def sum_of_shares(
    reader: TermReader, document: Document, slots: Slots, shares: NDArray[np.float64], bias: float
) -> Assessment:
    def evidence(limit: int) -> list[Evidence]:
        strongest = np.argsort(-np.abs(shares), kind="stable")[: limit * _TERMS_PER_PIECE]
        weights: dict[tuple[str, str], float] = defaultdict(float)
        names = reader.names(document, slots[strongest])
        for name, share in zip(names, shares[strongest].tolist(), strict=True):
            weights[name] += share
        pieces = [Evidence(*name, weight) for name, weight in weights.items() if name[1] and weight]
        return strongest_first(pieces, limit)

    return Assessment(bias + float(shares.sum()), evidence)


def strongest_first(pieces: list[Evidence], limit: int) -> list[Evidence]:
    return sorted(pieces, key=lambda piece: -abs(piece.weight))[:limit]
