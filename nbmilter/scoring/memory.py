"""All that a model remembers besides its classifier."""

import itertools
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from nbmilter.classifiers.mailings import Saying, report_numbers, reporters_of, teacher_number
from nbmilter.classifiers.protocol import Arrays
from nbmilter.features.sketch import sketch_of
from nbmilter.scoring.history import history_numbers, history_of
from nbmilter.senders.moves import KEY_WIDTH, is_a_matter_of_taste, move_numbers
from nbmilter.senders.record import record_numbers
from nbmilter.store.journal import Journal
from nbmilter.store.layers import Layers, as_recent
from nbmilter.store.moves import moves_changed_since, standing_moves
from nbmilter.store.patches import changed_members
from nbmilter.store.records import Entry, Weighing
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
HISTORY = "history"
_RECENT = {name: f"recent_{name}" for name in (USER_VOTES, MOVES, SENDERS, HISTORY)}
"""These are large, so each is kept in two `Layers`."""
_MOST_RECENT = 20_000
_ARRAYS = (*TAUGHT_ARRAYS.values(), REPORTS, *_RECENT, *_RECENT.values())


class Reporters(NamedTuple):
    """The teachers who reported copies of a message, each as a number."""

    spam: frozenset[int] = frozenset()
    ham: frozenset[int] = frozenset()

    def agreeing_with(self, lesson: Entry) -> int:
        """The people who gave its label to the message or to its copies."""
        others = self.spam if lesson.is_spam else self.ham
        return len(others | set(map(teacher_number, lesson.backers or ("",))))


def classifier_arrays(arrays: Arrays) -> Arrays:
    """Those of a snapshot's arrays that are not the memory's."""
    return {name: each for name, each in arrays.items() if name not in _ARRAYS}


def is_subscription(text: Text) -> bool:
    """Whether it looks like something that people subscribe to, and so some may want."""
    return is_a_matter_of_taste(text.origin, text.document)


def _speaks_for_sender(lesson: Entry, text: Text, weighing: Weighing) -> bool:
    if lesson.teacher == "auto":
        return not lesson.is_spam  # One false positive must not cause the next.
    if lesson.is_move and len(lesson.backers) <= 1 and (lesson.is_spam or is_subscription(text)):
        return False
    return not weighing.is_doubted


def taught_key(identity: bytes) -> int:
    return int.from_bytes(identity[:8], "little", signed=True)


def vote_key(identity: bytes, name: str, is_spam: bool) -> int:
    return xxhash.xxh3_64_intdigest(identity + name.encode(errors="replace")) >> 3 << 1 | is_spam


def taught_array(keys: Iterable[int]) -> NDArray[np.int64]:
    return np.sort(np.fromiter(keys, np.int64))


def holds(members: Sequence[int] | NDArray[np.int64], key: int) -> bool:
    index = bisect_left(members, key)
    return bool(index < len(members) and members[index] == key)


class Memory:
    """These arrays as they are being changed. The given ones are never written to."""

    def __init__(self, arrays: Arrays | None = None) -> None:
        self._arrays = {name: (arrays or {}).get(name, taught_array([])) for name in _ARRAYS}
        self._changes: dict[str, Counter[int]] = {name: Counter() for name in _ARRAYS}
        self._unapplied: dict[str, Counter[int]] = {name: Counter() for name in _ARRAYS}
        self._is_new = arrays is None

    def change(self, name: str, keys: Iterable[int], by: int) -> None:
        if name in _RECENT:
            name, keys, by = _RECENT[name], [as_recent(key, by) for key in keys], +1
        for key in keys:
            self._changes[name][key] += by
            self._unapplied[name][key] += by

    def note(self, lesson: Entry, text: Text, weighing: Weighing, by: int) -> None:
        """Add a lesson with +1. With -1 and the same weighing, take it back exactly."""
        is_spam = bool(lesson.is_spam)
        if lesson.teacher != "auto":
            self.change(TAUGHT_ARRAYS[is_spam], [taught_key(lesson.identity)], by)
        if not is_spam:
            numbers = record_numbers(text.origin, is_admins=lesson.teacher == "admin")
            self.change(SENDERS, numbers, by)
        if _speaks_for_sender(lesson, text, weighing):
            self.change(HISTORY, history_numbers(text.origin, is_spam), by)
        if weighing.is_report:
            spam: Saying = "the admin's spam" if lesson.teacher == "admin" else "spam"
            sketch, saying = sketch_of(text.document), spam if is_spam else "ham"
            for name in lesson.backers or ("",):
                self.change(REPORTS, report_numbers(sketch, lesson.identity, name, saying), by)

    def reporters(self, text: Text) -> Reporters:
        if not len(reports := self.array(REPORTS)):
            return Reporters()
        return Reporters(*reporters_of(sketch_of(text.document), reports)[:2])

    def history(self, text: Text) -> float:
        """The log-odds that the lessons from its sender add to a message's content."""
        recent = _RECENT[HISTORY]
        layers, waiting = (
            Layers(self._arrays[HISTORY], self._arrays[recent]),
            self._unapplied[recent],
        )

        def count(key: int) -> int:
            change = waiting[as_recent(key, +1)] - waiting[as_recent(key, -1)]
            return layers.count(key, key + 1) + change

        return sum(each.weight for each in history_of(text.origin, count))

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
        return {name: self.array(name) for name in _ARRAYS} | merged | emptied

    def changes(self) -> dict[str, tuple[list[int], list[int]]] | None:
        """None if so much is recent that it is time for a whole snapshot."""
        if any(len(self.array(name)) > _MOST_RECENT for name in _RECENT.values()):
            return None
        return {name: _added_and_removed(each) for name, each in self._changes.items() if each}


def _added_and_removed(changes: Counter[int]) -> tuple[list[int], list[int]]:
    return list(changes.elements()), list((-changes).elements())
