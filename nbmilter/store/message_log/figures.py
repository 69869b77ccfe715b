"""The log's column `figures` as one array, for sums and rankings over many records."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmilter.store.message_log.query import FIGURES, Columns

Figures = NDArray[Any]
"""A row for each copy. Those of one record are together."""

_ROW = np.dtype([(name, f"<{code}") for name, code in FIGURES.items()])


def figures_of(blocks: Iterable[tuple[Columns, Sequence[int]]]) -> Figures:
    """Of what `MessageLog.matching_rows` yields, in that order."""
    pieces = []
    for columns, rows in blocks:
        block = columns("figures")
        is_whole = len(rows) * _ROW.itemsize == len(block)
        pieces.append(block if is_whole else np.frombuffer(block, _ROW).take(rows).tobytes())
    return np.frombuffer(b"".join(pieces), _ROW)
