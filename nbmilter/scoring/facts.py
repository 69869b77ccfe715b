"""What a model remembers of senders, messages and users: how often each fact was noted.

A fact is a subject and a detail, both text, and is kept as one number made of their hashes. So no
address can be read from a model, and taking a lesson back is exact.

A tally holds such numbers, in the form in which workers share them. A patch replaces the array that
it changes with a private copy in each worker. So the numbers are a large sorted array, which stays
shared, and a small one of recent changes. A recent change is the number doubled, plus one if it was
removed.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from nbmilter.classifiers.protocol import Arrays
from nbmilter.store.snapshot import changed_members

BITS = 62
Numbers = NDArray[np.int64]

_MOST_RECENT = 20_000
_NONE: Numbers = np.empty(0, np.int64)


Fact = tuple[str, str]

_DETAILS = 2**22
_SUBJECT = 2**BITS - _DETAILS
"""The bits of a number that its subject gives."""


class Multiset:
    """The arrays that it is given are never written to. Those that are missing count as empty."""

    def __init__(self, name: str, arrays: Arrays) -> None:
        self.names = name, f"recent_{name}"
        self._set(*(arrays.get(each, _NONE) for each in self.names))
        self._waiting: Counter[int] = Counter()
        self._patch: list[int] | None = [] if name in arrays else None

    def add(self, numbers: Iterable[int], by: int) -> None:
        waiting = self._waiting
        for number in numbers:
            waiting[number] = waiting.get(number, 0) + by
        if len(waiting) > 10 * _MOST_RECENT:
            self._settle()

    def count(self, number: int) -> int:
        count = _count(self._base_view, number) + self._waiting.get(number, 0)
        if recent := self._recent_view:
            count += _count(recent, number << 1) - _count(recent, number << 1 | 1)
        return count

    def between(self, low: int, high: int, most: int = 2**31) -> list[int]:
        """From `low` up to, but without, `high`: about the first `most` of them."""
        self._settle()
        found = list(_between(self._base_view, low, high)[:most])
        if not (changes := _between(self._recent_view, low << 1, high << 1)):
            return found
        counts = Counter(found)
        for change in changes:
            counts[change >> 1] += -1 if change & 1 else 1
        return list(counts.elements())

    def occupied(self, lows: Numbers, width: int) -> list[int]:
        """The indexes of the ranges that may hold a number. Quicker than asking for each."""
        self._settle()
        highs = lows + width
        sizes = self._base.searchsorted(highs) - self._base.searchsorted(lows)
        if self._recent_view:
            sizes += self._recent.searchsorted((highs << 1) - 1) - self._recent.searchsorted(
                lows << 1
            )
        indexes: list[int] = sizes.nonzero()[0].tolist()
        return indexes

    def is_empty(self) -> bool:
        return not (self._base_view or self._recent_view or self._waiting)

    def arrays(self) -> Arrays:
        """For a whole snapshot, in which nothing is recent."""
        self._settle()
        return dict(zip(self.names, (self._merged(), _NONE), strict=True))

    def changes(self) -> dict[str, tuple[list[int], list[int]]] | None:
        """For a patch. None if so much has changed that it is time for a whole snapshot."""
        self._settle()
        if self._patch is None:
            return None
        return {self.names[1]: (self._patch, [])} if self._patch else {}

    def _set(self, base: Numbers, recent: Numbers) -> None:
        self._base, self._recent = base, recent
        # `bisect` on plain integers beats NumPy at searching for one number.
        self._base_view, self._recent_view = (
            each.data.cast("B").cast("q") if len(each) else () for each in (base, recent)
        )

    def _settle(self) -> None:
        if not self._waiting:
            return
        changes = [n << 1 | (by < 0) for n, by in self._waiting.items() for _ in range(abs(by))]
        self._waiting.clear()
        self._set(self._base, changed_members(self._recent, changes, []))
        if len(self._recent) > _MOST_RECENT:
            self._set(self._merged(), _NONE)
            self._patch = None
        elif self._patch is not None:
            self._patch += changes

    def _merged(self) -> Numbers:
        is_removal = self._recent % 2 == 1
        whole = changed_members(self._base, self._recent[~is_removal] >> 1, [])
        return changed_members(whole, [], self._recent[is_removal] >> 1)


def _count(numbers: Sequence[int], number: int) -> int:
    start = bisect_left(numbers, number)
    if start == len(numbers) or numbers[start] != number:
        return 0
    return bisect_left(numbers, number + 1, start) - start


def _between(numbers: Sequence[int], low: int, high: int) -> Sequence[int]:
    start = bisect_left(numbers, low)
    return numbers[start : bisect_left(numbers, high, start)]


class Facts(Multiset):
    def note(self, facts: Iterable[Fact], by: int) -> None:
        self.add([_number(*each) for each in facts], by)

    def times(self, subject: str, detail: str = "") -> int:
        return self.count(_number(subject, detail))

    def replace(self, subject: str, details: Iterable[str]) -> None:
        """These become all that is known of the subject."""
        low = _number(subject, "")
        self.add(self.between(low, low + _DETAILS), -1)
        self.note(((subject, each) for each in details), +1)

    def likely(self, subjects: Sequence[str]) -> list[str]:
        """Those of many subjects, none with a line break, of which something may be known."""
        lines = "\n".join(subjects).encode(errors="replace").splitlines()
        lows = np.fromiter(map(xxh3_64_intdigest, lines), np.uint64).view(np.int64) & _SUBJECT
        return [subjects[at] for at in self.occupied(lows, _DETAILS)]


def _number(subject: str, detail: str) -> int:
    low: int = xxh3_64_intdigest(subject.encode(errors="replace")) & _SUBJECT
    return low + xxh3_64_intdigest(detail.encode(errors="replace")) % _DETAILS if detail else low
