"""The journal's table of votes. Cast them through `learning/voting.py`, so that lessons follow."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nbmilter.store import filings
from nbmilter.store.database import placeholders
from nbmilter.store.filings import LATEST_FIRST
from nbmilter.store.records import CHOICE_PREFIX, Teacher, Vote, voter_name

_COLUMNS = ", ".join(Vote._fields)
_INSERT = f"INSERT INTO votes ({_COLUMNS}) VALUES ({placeholders(Vote._fields)})"
_KEY = "identity = ? AND teacher = ? AND name = ?"
_STANDING = "superseded_by IS NULL AND is_spam IS NOT NULL"
_AUTOMATIC = "superseded_by IS NULL AND teacher IN ('trap', 'auto') AND is_spam = ?"
_SELF_TAUGHT = "+superseded_by IS NULL AND +teacher = 'auto' AND +is_spam IS NOT NULL"
_BY_PEOPLE = "+superseded_by IS NULL AND +teacher IN ('admin', 'user')"
_IS_OVERRULED = f"""EXISTS (
    SELECT 1 FROM votes AS theirs
    WHERE identity = votes.identity AND is_spam != votes.is_spam AND {_BY_PEOPLE})"""
_IS_CHOICE = f"length(votes.identity) > {len(CHOICE_PREFIX)}"
_AT_POSITIONS = "position IN (SELECT value FROM json_each(?))"


class TeacherRecord(NamedTuple):
    teacher: Teacher
    name: str
    spam: int
    ham: int
    doubted: int
    """Votes that the model gave less than half of their weight."""
    disputed: int
    """Votes that are not the site's lesson, because another teacher disagrees."""
    latest: float


class Votes:
    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql

    def where(self, condition: str, *arguments: object) -> Iterator[Vote]:
        flags = ("is_single", "expired", "is_format_1", "is_move")
        for row in self._sql.execute(f"SELECT {_COLUMNS} FROM votes WHERE {condition}", arguments):
            vote = Vote._make(row)
            yield vote._replace(
                is_spam=None if vote.is_spam is None else bool(vote.is_spam),
                **{name: bool(getattr(vote, name)) for name in flags},  # type: ignore[arg-type]
            )

    def append(self, votes: Iterable[Vote]) -> None:
        """Make each its teacher's current vote, and count it in its version."""
        tallies: Counter[tuple[int, bool | None]] = Counter()
        for vote in votes:
            position = self._sql.execute(_INSERT, vote).lastrowid or 0
            if vote.teacher == "user":
                filings.index(self._sql, position)
            self._sql.execute(
                f"UPDATE votes SET superseded_by = ? WHERE {_KEY}"
                " AND +superseded_by IS NULL AND position < ?",
                [position, *vote.key, position],
            )
            tallies[vote.version, vote.is_spam] += 1
        for (version, is_spam), count in tallies.items():
            column = {True: "spam", False: "ham", None: "forgotten"}[is_spam]
            add = f"UPDATE versions SET {column} = {column} + ? WHERE number = ?"
            self._sql.execute(add, [count, version])

    def on(self, identity: bytes) -> list[Vote]:
        """Each teacher's current vote on a message, withdrawn ones included."""
        return list(self.where("identity = ? AND +superseded_by IS NULL", identity))

    def on_any(self, identities: Sequence[bytes]) -> list[Vote]:
        condition = f"identity IN ({placeholders(identities)}) AND +superseded_by IS NULL"
        return list(self.where(condition, *identities))

    def past(self, key: tuple[bytes, Teacher, str]) -> list[Vote]:
        """All of one teacher's votes on a message that are kept, newest first."""
        return list(self.where(f"{_KEY} ORDER BY position DESC", *key))

    def current(self) -> Iterator[Vote]:
        return self.where("superseded_by IS NULL")

    def standing(self) -> Iterator[Vote]:
        """The current votes that are not withdrawn."""
        return self.where(_STANDING)

    def changed_after(self, version: int) -> list[Vote]:
        return list(self.where("superseded_by IS NULL AND version > ?", version))

    def of_users_since(self, position: int) -> tuple[list[Vote], list[Vote]]:
        """The users' votes that fell after a position, and those that came to stand."""
        users = "+teacher = 'user' AND +is_spam IS NOT NULL"
        fallen = self.where(f"superseded_by > ?1 AND +position <= ?1 AND {users}", position)
        risen = self.where(f"position > ? AND +superseded_by IS NULL AND {users}", position)
        return list(fallen), list(risen)

    def of_users(self) -> Iterator[tuple[bytes, str, bool]]:
        """The message, the user and the label of each standing vote. There may be millions."""
        query = f"SELECT identity, name, is_spam FROM votes WHERE {_STANDING} AND teacher = 'user'"
        return self._sql.execute(query)

    def labels_since(self, time: float, user: str | None) -> Iterator[tuple[bytes, bool]]:
        """What people, or this user, have said of messages. Mail that lies in a folder is not."""
        query = (
            f"SELECT identity, is_spam FROM votes WHERE taught >= ?1 AND {_BY_PEOPLE}"
            f" AND +is_spam IS NOT NULL AND NOT {_IS_CHOICE}"
            " AND (is_single OR is_move OR teacher = 'admin') AND (?2 IS NULL OR name = ?2)"
        )
        return self._sql.execute(query, [time, user and voter_name("user", user)])

    def users(self) -> list[str]:
        """All who have a vote on record, standing or not."""
        query = "SELECT DISTINCT name FROM votes WHERE teacher = 'user'"
        return [name for (name,) in self._sql.execute(query)]

    def last_taught(self, users: Sequence[str]) -> float:
        query = f"SELECT max(taught) FROM votes WHERE name IN ({placeholders(users)})"
        return float(self._sql.execute(query, users).fetchone()[0] or 0)

    def moves_and_choices_of(self, names: Sequence[str]) -> list[Vote]:
        """Those of these users that stand, the latest first."""
        theirs = f"(is_move OR {_IS_CHOICE}) AND name IN ({placeholders(names)})"
        return list(self.where(f"{_STANDING} AND {theirs} ORDER BY {LATEST_FIRST}", *names))

    def moves_in(self, piles: Sequence[int]) -> list[Vote]:
        """Those that stand, the latest first."""
        slots = placeholders(piles)
        positions = f"SELECT position FROM filings WHERE pile IN ({slots}) AND is_move"
        condition = f"position IN ({positions}) AND +superseded_by IS NULL ORDER BY {LATEST_FIRST}"
        return list(self.where(condition, *piles))

    def disputed(self) -> list[bytes]:
        """The messages on which users disagree."""
        query = (
            f"SELECT identity FROM votes WHERE {_STANDING} AND teacher = 'user'"
            " GROUP BY identity HAVING min(is_spam) < max(is_spam)"
        )
        return [identity for (identity,) in self._sql.execute(query)]

    def cast_before(self, time: float) -> list[Vote]:
        return list(self.where(f"{_STANDING} AND NOT {_IS_CHOICE} AND taught < ?", time))

    def count_automatic(self, is_spam: bool) -> int:
        query = f"SELECT count(*) FROM votes WHERE {_AUTOMATIC}"
        return int(self._sql.execute(query, [is_spam]).fetchone()[0])

    def oldest_automatic(self, is_spam: bool, count: int) -> list[Vote]:
        return list(self.where(f"{_AUTOMATIC} ORDER BY taught, identity LIMIT ?", is_spam, count))

    def self_taught_since(self, position: int) -> Iterator[tuple[int, Vote]]:
        """Those that stand, each after its position, in order. Call it inside a transaction."""
        condition = f"position > ? AND {_SELF_TAUGHT} ORDER BY position"
        positions = self._sql.execute(f"SELECT position FROM votes WHERE {condition}", [position])
        return zip((each for (each,) in positions), self.where(condition, position), strict=True)

    def self_taught_overruled_since(self, position: int) -> list[Vote]:
        latest = f"SELECT identity FROM votes WHERE position > ? AND {_BY_PEOPLE}"
        condition = f"identity IN ({latest}) AND {_SELF_TAUGHT} AND {_IS_OVERRULED}"
        return list(self.where(condition, position))

    def count_self_taught(self, positions: Sequence[int]) -> tuple[int, int]:
        """Those that stand, and those of them that a person has overruled."""
        standing, overruled = self._sql.execute(
            f"SELECT count(*), total({_IS_OVERRULED}) FROM votes"
            f" WHERE {_AT_POSITIONS} AND {_SELF_TAUGHT}",
            [json.dumps(positions)],
        ).fetchone()
        return standing, int(overruled)

    def self_taught_unopposed(self, positions: Sequence[int]) -> list[Vote]:
        condition = f"{_AT_POSITIONS} AND {_SELF_TAUGHT} AND NOT {_IS_OVERRULED}"
        return list(self.where(condition, json.dumps(positions)))

    def by_version(self, user: str) -> dict[int, tuple[int, int]]:
        """A user's spam and ham votes in each version, of those that are kept."""
        query = (
            "SELECT version, sum(is_spam), sum(NOT is_spam) FROM votes"
            " WHERE teacher = 'user' AND name = ? AND is_spam IS NOT NULL GROUP BY version"
        )
        rows = self._sql.execute(query, [voter_name("user", user)])
        return {version: (spam, ham) for version, spam, ham in rows}

    def by_teacher(self) -> list[TeacherRecord]:
        rows = self._sql.execute(
            "SELECT votes.teacher, name, sum(votes.is_spam), sum(NOT votes.is_spam),"
            " sum(votes.is_spam IS entries.is_spam AND is_doubted),"
            " sum(votes.is_spam IS NOT entries.is_spam), max(votes.taught)"
            " FROM votes LEFT JOIN entries"
            " ON entries.identity = votes.identity AND +entries.superseded_by IS NULL"
            " WHERE votes.superseded_by IS NULL AND votes.is_spam IS NOT NULL"
            f" AND NOT {_IS_CHOICE} GROUP BY 1, 2"
        )
        return list(map(TeacherRecord._make, rows))
