"""Facts about senders are kept as numbers, which a model holds in sorted arrays."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import xxhash
from numpy.typing import NDArray

NUMBER_BITS = 62


class Numbers(Protocol):
    """A number may be there many times."""

    def count(self, low: int, high: int) -> int:
        """Of those from `low` up to, but without, `high`."""

    def between(self, low: int, high: int) -> list[int]:
        """In order."""

    def among(self, lows: NDArray[np.int64], width: int) -> list[int]:
        """The indexes of the ranges that may hold any. Quicker than asking for each."""


def digest(text: str, bits: int) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="replace")) >> 64 - bits


def digests(texts: Sequence[str], bits: int) -> NDArray[np.int64]:
    """The same for many texts, none with a line break."""
    lines = "\n".join(texts).encode(errors="replace").splitlines()
    whole = np.fromiter(map(xxhash.xxh3_64_intdigest, lines), np.uint64)
    return (whole >> np.uint64(64 - bits)).astype(np.int64)
