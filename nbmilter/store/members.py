"""The sorted arrays that a snapshot holds beside its classifier's, and what their numbers are."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import xxhash
from numpy.typing import NDArray

from nbmilter.classifiers.protocol import Arrays
from nbmilter.store.patches import changed_members
from nbmilter.store.records import Entry, Vote

TAUGHT_ARRAYS = {True: "taught_spam", False: "taught_ham"}
"""The messages that the site was taught as spam and as ham, other than by itself."""
USER_VOTES = "user_votes"
REPORTS = "reports"
"""See `classifiers/mailings.py`."""
MEMBER_ARRAYS = (*TAUGHT_ARRAYS.values(), USER_VOTES, REPORTS)


def taught_key(identity: bytes) -> int:
    return int.from_bytes(identity[:8], "little", signed=True)


def vote_key(identity: bytes, name: str, is_spam: bool) -> int:
    return xxhash.xxh3_64_intdigest(identity + name.encode(errors="replace")) >> 2 << 1 | is_spam


def taught_array(keys: Iterable[int]) -> NDArray[np.int64]:
    return np.sort(np.fromiter(keys, np.int64))


def holds(members: NDArray[np.int64], key: int) -> bool:
    index = members.searchsorted(key)
    return bool(index < len(members) and members[index] == key)


class Members:
    """These arrays as they are being changed. The given ones are never written to."""

    def __init__(self, arrays: Arrays | None = None) -> None:
        self._arrays = {name: (arrays or {}).get(name, taught_array([])) for name in MEMBER_ARRAYS}
        self._changes: dict[str, Counter[int]] = {name: Counter() for name in MEMBER_ARRAYS}
        self._unapplied: dict[str, Counter[int]] = {name: Counter() for name in MEMBER_ARRAYS}

    def change(self, name: str, keys: Iterable[int], by: int) -> None:
        for key in keys:
            self._changes[name][key] += by
            self._unapplied[name][key] += by

    def note_lesson(self, lesson: Entry, by: int) -> None:
        if lesson.teacher != "auto":
            self.change(TAUGHT_ARRAYS[bool(lesson.is_spam)], [taught_key(lesson.identity)], by)

    def follow_votes(self, fallen: Iterable[Vote], risen: Iterable[Vote]) -> None:
        for votes, by in ((fallen, -1), (risen, +1)):
            keys = (vote_key(vote.identity, vote.name, bool(vote.is_spam)) for vote in votes)
            self.change(USER_VOTES, keys, by)

    def array(self, name: str) -> NDArray[np.int64]:
        if waiting := self._unapplied[name]:
            self._arrays[name] = changed_members(self._arrays[name], *_added_and_removed(waiting))
            waiting.clear()
        return self._arrays[name]

    def arrays(self) -> Arrays:
        return {name: self.array(name) for name in MEMBER_ARRAYS}

    def changes(self) -> dict[str, tuple[list[int], list[int]]]:
        return {name: _added_and_removed(each) for name, each in self._changes.items() if each}


def _added_and_removed(changes: Counter[int]) -> tuple[list[int], list[int]]:
    return list(changes.elements()), list((-changes).elements())
