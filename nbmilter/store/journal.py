"""The journal: every vote, lesson and their history. Models are derived from nothing else.

Teachers cast votes (`votes.py`), and a lesson follows from a message's votes
(`learning/voting.py`). Both are only appended: the current one is that which nothing has
superseded. The table of lessons is named `entries`.
Methods that change the journal must be called inside `writing()`.
"""

import json
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from nbmilter.message.document import Document
from nbmilter.store import filings
from nbmilter.store.database import Database, Migration, placeholders
from nbmilter.store.migrations import format_1, format_2
from nbmilter.store.records import (
    TEACHERS,
    Lesson,
    Teacher,
    Text,
    Version,
    VersionKind,
    Vote,
    document_digest,
    weighings_from_json,
)
from nbmilter.store.votes import Votes

_LESSON_COLUMNS = ", ".join(Lesson._fields)
_VERSION_COLUMNS = ", ".join(Version._fields)
_STANDING = "superseded_by IS NULL AND is_spam IS NOT NULL"
_CLOCK_DIGITS = 14
_AUTO_VERSION_SECONDS = 3600


class Head(NamedTuple):
    """A moment in the journal."""

    position: int = 0
    revision: str = ""
    """That of the lesson at this position. It tells this journal from a replaced one."""
    version: int = 0
    vote: int = 0
    """The position of the latest vote."""


class Author(NamedTuple):
    origin: str
    user: str | None = None
    is_user: bool = False
    """Whether a command speaks for a user, and not for the admin."""

    @property
    def teacher(self) -> Teacher:
        return "user" if self.is_user or self.origin == "spamd" else "admin"


class Change(NamedTuple):
    before: Lesson | None
    after: Lesson


def _to_format_3(sql: sqlite3.Connection) -> None:
    format_2.replace_moves_table(sql)
    filings.index_all(sql)


class Journal(Database):
    FILE_NAME = "journal.sqlite3"
    FORMAT = 3
    MIGRATIONS: ClassVar[dict[int, Migration]] = {2: format_1.add_votes, 3: _to_format_3}
    SYNCHRONOUS = "FULL"
    SCHEMA = """
        CREATE TABLE facts (name TEXT PRIMARY KEY, value NOT NULL);
        CREATE TABLE documents (digest BLOB PRIMARY KEY, packed BLOB NOT NULL);
        CREATE TABLE versions (
            number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE,
            time REAL NOT NULL, kind TEXT NOT NULL, origin TEXT NOT NULL, host TEXT NOT NULL,
            user TEXT, restores TEXT, is_remote INTEGER NOT NULL,
            spam INTEGER NOT NULL, ham INTEGER NOT NULL, forgotten INTEGER NOT NULL
        );
        CREATE TABLE entries (
            position INTEGER PRIMARY KEY AUTOINCREMENT,
            superseded_by INTEGER,
            is_shared INTEGER NOT NULL DEFAULT 0,
            identity BLOB NOT NULL, is_spam INTEGER, document BLOB,
            arrived REAL NOT NULL, taught REAL NOT NULL, user TEXT, batch TEXT NOT NULL,
            weighings TEXT NOT NULL, stamp TEXT NOT NULL, revision TEXT NOT NULL,
            expired INTEGER NOT NULL, version INTEGER NOT NULL
        );
        CREATE INDEX by_identity ON entries (identity);
        CREATE INDEX by_successor ON entries (superseded_by, is_spam, is_shared)
    """

    @cached_property
    def votes(self) -> Votes:
        return Votes(self.sql)

    def fact(self, name: str, default: Any) -> Any:
        row = self.sql.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return row[0] if row else default

    def set_fact(self, name: str, value: int | str) -> None:
        self.sql.execute("REPLACE INTO facts VALUES (?, ?)", [name, value])

    def count_up(self, name: str, by: int = 1) -> None:
        self.set_fact(name, self.fact(name, 0) + by)

    def count_votes(self, votes: Iterable[Vote]) -> None:
        """Tally votes as they are first cast on this server."""
        kinds = Counter((vote.teacher, vote.is_spam) for vote in votes)
        for (teacher, is_spam), count in kinds.items():
            self.count_up(f"votes {teacher} {'spam' if is_spam else 'ham'}", count)

    def votes_cast(self) -> dict[str, int]:
        """By teacher and label, with a space between."""
        return dict(
            self.sql.execute("SELECT substr(name, 7), value FROM facts WHERE name GLOB 'votes *'")
        )

    def new_stamp(self) -> str:
        """Later than every stamp seen, and than any made earlier on a server with the same time."""
        clock = max(self.fact("clock", 0) + 1, time.time_ns() // 1000)
        self.set_fact("clock", clock)
        return f"{clock:0{_CLOCK_DIGITS}x}{os.urandom(4).hex()}"

    def witness(self, stamp: str) -> None:
        self.set_fact("clock", max(self.fact("clock", 0), int(stamp[:_CLOCK_DIGITS], 16)))

    def head(self) -> Head:
        position, version, vote = self.sql.execute(
            "SELECT (SELECT max(position) FROM entries), (SELECT max(number) FROM versions),"
            " (SELECT seq FROM sqlite_sequence WHERE name = 'votes')"
        ).fetchone()
        return Head(position or 0, self._revision_at(position), version or 0, vote or 0)

    def _revision_at(self, position: int | None) -> str:
        query = "SELECT revision FROM entries WHERE position = ?"
        row = self.sql.execute(query, [position]).fetchone()
        return str(row[0]) if row else ""

    def continues(self, head: Head) -> bool:
        """Whether every change since `head` is still on record."""
        is_kept = head.position >= int(self.fact("pruned_position", 0))
        has_votes = int(self.fact("pruned_vote", 0)) <= head.vote <= self.head().vote
        return is_kept and has_votes and self._revision_at(head.position) == head.revision

    def break_continuity(self) -> None:
        """After rows were deleted that a model holds: it `continues` no earlier head."""
        self.sql.execute("UPDATE sqlite_sequence SET seq = seq + 1 WHERE name = 'votes'")
        self.set_fact("pruned_vote", self.head().vote)
        self.set_fact("pruned_position", 0)

    def counts(self, teachers: Container[Teacher] = TEACHERS) -> tuple[int, int]:
        """Spam and ham lessons, of those that these teachers decided."""
        rows = self.sql.execute("SELECT teacher, is_spam, lessons FROM tallies").fetchall()
        spam, ham = (
            sum(count for teacher, label, count in rows if label == is_spam and teacher in teachers)
            for is_spam in (True, False)
        )
        return spam, ham

    def doubted(self) -> int:
        return int(self.sql.execute("SELECT total(doubted) FROM tallies").fetchone()[0])

    def lessons_where(self, condition: str, *arguments: object) -> Iterator[Lesson]:
        rows = self.sql.execute(
            f"SELECT {_LESSON_COLUMNS} FROM entries WHERE {condition}", arguments
        )
        for row in rows:
            lesson = Lesson._make(row)
            yield lesson._replace(
                is_spam=None if lesson.is_spam is None else bool(lesson.is_spam),
                weighings=weighings_from_json(json.loads(row[Lesson._fields.index("weighings")])),
                expired=bool(lesson.expired),
                backers=tuple(json.loads(row[Lesson._fields.index("backers")])),
                is_single=bool(lesson.is_single),
                is_move=bool(lesson.is_move),
            )

    def lessons(self) -> list[Lesson]:
        return list(self.lessons_where(_STANDING))

    def latest_lessons_of(self, user: str | None, count: int) -> list[Lesson]:
        """A person's, newest first."""
        condition = (
            "superseded_by IS NULL AND teacher IN ('admin', 'user') AND user IS ? COLLATE NOCASE"
            " AND +is_spam IS NOT NULL ORDER BY taught DESC LIMIT ?"
        )
        return list(self.lessons_where(condition, user, count))

    def sample_lessons(self, is_spam: bool, count: int) -> list[Lesson]:
        """A steady random sample of those that are neither self-taught nor doubted."""
        condition = (
            "+superseded_by IS NULL AND +is_spam = ? AND teacher != 'auto' AND NOT is_doubted"
            " ORDER BY identity LIMIT ?"
        )
        return list(self.lessons_where(condition, is_spam, count))

    def oldest_lessons(self, is_spam: bool, since: float) -> list[bytes]:
        """The identities of people's lessons, oldest first.

        Within a day the mail's own date decides, since a mailbox has no useful order.
        """
        query = (
            f"SELECT identity FROM entries WHERE {_STANDING} AND is_spam = ? AND taught >= ?"
            " AND +teacher IN ('admin', 'user')"
            " ORDER BY CAST(taught / 86400 AS INT), arrived, taught, identity"
        )
        return [identity for (identity,) in self.sql.execute(query, [is_spam, since])]

    def expired_unasked_since(self, moment: float) -> int:
        recent = self.versions("kind = 'expire' AND user IS NULL AND recorded > ?", moment)
        return sum(version.forgotten for version in recent)

    def changed_after(self, version: int) -> list[Lesson]:
        return list(self.lessons_where("superseded_by IS NULL AND version > ?", version))

    def past(self, identity: bytes) -> list[Lesson]:
        """Every lesson kept for a message, newest first."""
        return list(self.lessons_where("identity = ? ORDER BY position DESC", identity))

    def current(self, identity: bytes) -> Lesson | None:
        return next(
            self.lessons_where("identity = ? ORDER BY position DESC LIMIT 1", identity), None
        )

    def lesson_at(self, identity: bytes, position: int) -> Lesson | None:
        condition = "identity = ? AND position <= ? ORDER BY position DESC LIMIT 1"
        return next(self.lessons_where(condition, identity, position), None)

    def changes_since(self, position: int) -> list[Change]:
        # The unary plus steers SQLite to the index that reads only what changed.
        replaced = self.lessons_where("superseded_by > ?1 AND +position <= ?1", position)
        before = {lesson.identity: lesson for lesson in replaced}
        after = self.lessons_where("position > ? AND +superseded_by IS NULL", position)
        return [Change(before.get(lesson.identity), lesson) for lesson in after]

    def append(self, lessons: Iterable[Lesson]) -> None:
        """Make each the current lesson of its message."""
        columns = (*Lesson._fields, "is_doubted")
        insert = f"INSERT INTO entries ({', '.join(columns)}) VALUES ({placeholders(columns)})"
        for lesson in lessons:
            texts = {name: json.dumps(getattr(lesson, name)) for name in ("weighings", "backers")}
            # The weighing made last comes last.
            is_doubted = any(each.is_doubted for each in list(lesson.weighings.values())[-1:])
            row = [*(lesson._asdict() | texts).values(), is_doubted]
            self.sql.execute(
                "UPDATE entries SET superseded_by = ?1"
                " WHERE identity = ?2 AND +superseded_by IS NULL AND position < ?1",
                [self.sql.execute(insert, row).lastrowid, lesson.identity],
            )

    def store_document(self, packed: bytes) -> bytes:
        digest = document_digest(packed)
        self.sql.execute("INSERT OR IGNORE INTO documents VALUES (?, ?)", [digest, packed])
        return digest

    def packed_document(self, record: Lesson | Vote) -> bytes:
        query = "SELECT packed FROM documents WHERE digest = ?"
        return bytes(self.sql.execute(query, [record.document]).fetchone()[0])

    def document(self, record: Lesson | Vote) -> Document:
        return self.text(record).document

    def text(self, record: Lesson | Vote) -> Text:
        return Text(self.packed_document(record))

    def begin_version(
        self, kind: VersionKind, author: Author, restores: str | None = None
    ) -> Version:
        host = os.uname().nodename
        return self.add_version(
            Version(
                0, self.new_stamp(), time.time(), kind, author.origin, host, author.user, restores
            )
        )

    def auto_version(self) -> Version:
        """The version for automatic lessons. It stays open for an hour, or until the next one."""
        condition = "number = (SELECT max(number) FROM versions) AND kind = 'auto' AND recorded > ?"
        latest = next(self.versions(condition, time.time() - _AUTO_VERSION_SECONDS), None)
        if latest is None:
            return self.begin_version("auto", Author("daemon"))
        return latest._replace(id=self.new_stamp(), time=time.time())

    def add_version(self, version: Version) -> Version:
        """`recorded` is by this server's clock, whenever and wherever the version was made."""
        columns = (*Version._fields[1:], "recorded")
        insert = f"INSERT INTO versions ({', '.join(columns)}) VALUES ({placeholders(columns)})"
        number = self.sql.execute(insert, [*version[1:], time.time()]).lastrowid
        return version._replace(number=number or 0)

    def versions(self, condition: str = "1", *arguments: object) -> Iterator[Version]:
        """Newest first."""
        query = f"SELECT {_VERSION_COLUMNS} FROM versions WHERE {condition} ORDER BY number DESC"
        return map(Version._make, self.sql.execute(query, arguments).fetchall())

    def latest_version_by_people(self) -> Version | None:
        latest = "SELECT number FROM versions WHERE kind != 'auto' ORDER BY number DESC LIMIT 1"
        return next(self.versions(f"number = ({latest})"), None)

    def version_with_id(self, version_id: str | None) -> Version | None:
        return next(self.versions("id = ?", version_id), None)

    def version(self, number: int) -> Version | None:
        return next(self.versions("number = ?", number), None)
