"""Facts about senders are kept as numbers, which a model holds in sorted arrays."""

from typing import Protocol

import xxhash

NUMBER_BITS = 62


class Numbers(Protocol):
    """A number may be there many times."""

    def count(self, low: int, high: int) -> int:
        """Of those from `low` up to, but without, `high`."""

    def between(self, low: int, high: int) -> list[int]:
        """In order."""

    def among(self, lows: list[int], width: int) -> list[int]:
        """The indexes of the ranges that may hold any. Quicker than asking for each."""


def digest(text: str, bits: int) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="replace")) >> 64 - bits
