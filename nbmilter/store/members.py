"""The sorted arrays that a snapshot holds beside its classifier's, and what their numbers are."""

import itertools
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import xxhash
from numpy.typing import NDArray

from nbmilter.classifiers.protocol import Arrays
from nbmilter.senders.moves import KEY_WIDTH, move_numbers
from nbmilter.senders.record import record_numbers
from nbmilter.store.journal import Journal
from nbmilter.store.layers import Layers, as_recent
from nbmilter.store.moves import moves_changed_since, standing_moves
from nbmilter.store.patches import changed_members
from nbmilter.store.records import Entry
from nbmilter.store.texts import Text

TAUGHT_ARRAYS = {True: "taught_spam", False: "taught_ham"}
"""The messages that the site was taught as spam and as ham, other than by itself."""
USER_VOTES = "user_votes"
REPORTS = "reports"
"""See `classifiers/mailings.py`."""
MOVES = "moves"
"""See `senders/moves.py`."""
SENDERS = "senders"
"""See `senders/record.py`."""
_RECENT = {name: f"recent_{name}" for name in (USER_VOTES, MOVES, SENDERS)}
"""These are large, so each is kept in two `Layers`."""
_MOST_RECENT = 20_000
MEMBER_ARRAYS = (*TAUGHT_ARRAYS.values(), REPORTS, *_RECENT, *_RECENT.values())


def taught_key(identity: bytes) -> int:
    return int.from_bytes(identity[:8], "little", signed=True)


def vote_key(identity: bytes, name: str, is_spam: bool) -> int:
    return xxhash.xxh3_64_intdigest(identity + name.encode(errors="replace")) >> 3 << 1 | is_spam


def taught_array(keys: Iterable[int]) -> NDArray[np.int64]:
    return np.sort(np.fromiter(keys, np.int64))


def holds(members: Sequence[int] | NDArray[np.int64], key: int) -> bool:
    index = bisect_left(members, key)
    return bool(index < len(members) and members[index] == key)


class Members:
    """These arrays as they are being changed. The given ones are never written to."""

    def __init__(self, arrays: Arrays | None = None) -> None:
        self._arrays = {name: (arrays or {}).get(name, taught_array([])) for name in MEMBER_ARRAYS}
        self._changes: dict[str, Counter[int]] = {name: Counter() for name in MEMBER_ARRAYS}
        self._unapplied: dict[str, Counter[int]] = {name: Counter() for name in MEMBER_ARRAYS}
        self._is_new = arrays is None

    def change(self, name: str, keys: Iterable[int], by: int) -> None:
        if name in _RECENT:
            name, keys, by = _RECENT[name], [as_recent(key, by) for key in keys], +1
        for key in keys:
            self._changes[name][key] += by
            self._unapplied[name][key] += by

    def note_lesson(self, lesson: Entry, by: int) -> None:
        if lesson.teacher != "auto":
            self.change(TAUGHT_ARRAYS[bool(lesson.is_spam)], [taught_key(lesson.identity)], by)

    def note_sender(self, lesson: Entry, text: Text, by: int) -> None:
        if not lesson.is_spam:
            numbers = record_numbers(text.origin, is_admins=lesson.teacher == "admin")
            self.change(SENDERS, numbers, by)

    def follow_votes(self, journal: Journal, position: int) -> None:
        """Take in the users' votes after a position. Call it inside a transaction."""
        if self._is_new:
            self._is_new = False
            moves = itertools.starmap(move_numbers, standing_moves(journal.sql))
            self._arrays[MOVES] = taught_array(itertools.chain.from_iterable(moves))
            keys = itertools.starmap(vote_key, journal.votes.of_users())
            self._arrays[USER_VOTES] = taught_array(keys)
            return
        for votes, by in zip(journal.votes.of_users_since(position), (-1, +1), strict=True):
            changed = (vote_key(vote.identity, vote.name, bool(vote.is_spam)) for vote in votes)
            self.change(USER_VOTES, changed, by)
        held = self.layers(MOVES)
        for key, standing in moves_changed_since(journal.sql, position):
            before, after = (
                set(held.between(key, key + KEY_WIDTH)),
                set(move_numbers(key, standing)),
            )
            self.change(MOVES, before - after, -1)
            self.change(MOVES, after - before, +1)

    def layers(self, name: str) -> Layers:
        return Layers(self._arrays[name], self.array(_RECENT[name]))

    def array(self, name: str) -> NDArray[np.int64]:
        if waiting := self._unapplied[name]:
            self._arrays[name] = changed_members(self._arrays[name], *_added_and_removed(waiting))
            waiting.clear()
        return self._arrays[name]

    def arrays(self) -> Arrays:
        """For a whole snapshot, in which nothing is recent."""
        merged = {name: self.layers(name).merged() for name in _RECENT}
        emptied = {name: taught_array([]) for name in _RECENT.values()}
        return {name: self.array(name) for name in MEMBER_ARRAYS} | merged | emptied

    def changes(self) -> dict[str, tuple[list[int], list[int]]] | None:
        """None if so much is recent that it is time for a whole snapshot."""
        if any(len(self.array(name)) > _MOST_RECENT for name in _RECENT.values()):
            return None
        return {name: _added_and_removed(each) for name, each in self._changes.items() if each}


def _added_and_removed(changes: Counter[int]) -> tuple[list[int], list[int]]:
    return list(changes.elements()), list((-changes).elements())
