"""A large sorted array of numbers, with its recent changes in a small one beside it.

A patch replaces the array that it changes with a private copy in each worker. So patches change
only the small one, and all workers go on sharing the large one. A recent change is the number
doubled, plus one if it was removed.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nbmilter.classifiers.searching import for_bisect
from nbmilter.store.patches import changed_members


def as_recent(number: int, by: int) -> int:
    return number << 1 | (by < 0)


class Layers:
    """The `Numbers` of `senders/numbers.py`."""

    def __init__(self, base: NDArray[np.int64], recent: NDArray[np.int64]) -> None:
        self._arrays = base, recent
        self._base, self._recent = for_bisect(base), for_bisect(recent)

    def __bool__(self) -> bool:
        return bool(self._base or self._recent)

    def count(self, low: int, high: int) -> int:
        start = bisect_left(self._base, low)
        changes = self._changes(low, high)
        return bisect_left(self._base, high, start) - start + sum(1 - 2 * (n & 1) for n in changes)

    def between(self, low: int, high: int) -> list[int]:
        found = _between(self._base, low, high)
        if not (self._recent and (changes := self._changes(low, high))):
            return found
        counts = Counter(found)
        for change in changes:
            counts[change >> 1] += -1 if change & 1 else 1
        return sorted(counts.elements())

    def among(self, lows: NDArray[np.int64], width: int) -> list[int]:
        sizes = (
            array.searchsorted(lows + width << shift) - array.searchsorted(lows << shift)
            for shift, array in enumerate(self._arrays)
        )
        indexes: list[int] = np.flatnonzero(sum(sizes)).tolist()
        return indexes

    def merged(self) -> NDArray[np.int64]:
        base, recent = self._arrays
        is_removal = recent % 2 == 1
        whole = changed_members(base, recent[~is_removal] >> 1, [])
        return changed_members(whole, [], recent[is_removal] >> 1)

    def _changes(self, low: int, high: int) -> list[int]:
        return _between(self._recent, low << 1, high << 1)


def _between(numbers: Sequence[int], low: int, high: int) -> list[int]:
    start = bisect_left(numbers, low)
    if start == len(numbers) or numbers[start] >= high:
        return []
    return list(numbers[start : bisect_left(numbers, high, start)])
