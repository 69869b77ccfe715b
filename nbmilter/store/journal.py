"""The journal: every lesson and its history. Models are derived from it and from nothing else.

Entries are only appended. An identity's current entry is the one that nothing has superseded.
Methods that change the journal must be called inside `writing()`.
"""

import json
import os
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from nbmilter.mail.document import Document
from nbmilter.store.database import Database
from nbmilter.store.records import (
    Entry,
    Version,
    VersionKind,
    document_digest,
    weighings_from_json,
)

_ENTRY_COLUMNS = ", ".join(Entry._fields)
_CLOCK_DIGITS = 14


class Head(NamedTuple):
    """A moment in the journal."""

    position: int = 0
    mark: str = ""
    """The revision at that position, which tells this journal from a replaced one."""
    version: int = 0


class Author(NamedTuple):
    origin: str
    user: str | None = None


class Change(NamedTuple):
    before: Entry | None
    after: Entry


class Journal(Database):
    FILE_NAME = "journal.sqlite3"
    FORMAT = 1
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

    def fact(self, name: str, default: Any) -> Any:
        row = self.sql.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return row[0] if row else default

    def set_fact(self, name: str, value: int | str) -> None:
        self.sql.execute("REPLACE INTO facts VALUES (?, ?)", [name, value])

    def new_stamp(self) -> str:
        """Later than every stamp seen, and than any made earlier on a server with the same time."""
        clock = max(self.fact("clock", 0) + 1, time.time_ns() // 1000)
        self.set_fact("clock", clock)
        return f"{clock:0{_CLOCK_DIGITS}x}{os.urandom(4).hex()}"

    def witness(self, stamp: str) -> None:
        self.set_fact("clock", max(self.fact("clock", 0), int(stamp[:_CLOCK_DIGITS], 16)))

    def head(self) -> Head:
        position, version = self.sql.execute(
            "SELECT (SELECT max(position) FROM entries), (SELECT max(number) FROM versions)"
        ).fetchone()
        return Head(position or 0, self._mark(position), version or 0)

    def _mark(self, position: int | None) -> str:
        query = "SELECT revision FROM entries WHERE position = ?"
        row = self.sql.execute(query, [position]).fetchone()
        return str(row[0]) if row else ""

    def continues(self, head: Head) -> bool:
        """Whether every change since `head` is still on record."""
        is_kept = head.position >= int(self.fact("pruned_position", 0))
        return is_kept and self._mark(head.position) == head.mark

    def counts(self) -> tuple[int, int]:
        """Spam and ham lessons."""
        count = "SELECT count(*) FROM entries WHERE superseded_by IS NULL AND is_spam ="
        spam, ham = self.sql.execute(f"SELECT ({count} 1), ({count} 0)").fetchone()
        return spam, ham

    def entries(self, condition: str, *arguments: object) -> Iterator[Entry]:
        rows = self.sql.execute(
            f"SELECT {_ENTRY_COLUMNS} FROM entries WHERE {condition}", arguments
        )
        for row in rows:
            entry = Entry._make(row)
            yield entry._replace(
                is_spam=None if entry.is_spam is None else bool(entry.is_spam),
                weighings=weighings_from_json(json.loads(row[Entry._fields.index("weighings")])),
                expired=bool(entry.expired),
            )

    def lessons(self) -> list[Entry]:
        return list(self.entries("superseded_by IS NULL AND is_spam IS NOT NULL"))

    def past(self, identity: bytes) -> list[Entry]:
        """Every entry kept for a message, newest first."""
        return list(self.entries("identity = ? ORDER BY position DESC", identity))

    def current(self, identity: bytes) -> Entry | None:
        return next(self.entries("identity = ? ORDER BY position DESC LIMIT 1", identity), None)

    def changes_since(self, position: int) -> list[Change]:
        # The unary plus steers SQLite to the index that reads only what changed.
        replaced = self.entries("superseded_by > ?1 AND +position <= ?1", position)
        before = {entry.identity: entry for entry in replaced}
        after = self.entries("position > ? AND +superseded_by IS NULL", position)
        return [Change(before.get(entry.identity), entry) for entry in after]

    def append(self, entries: Iterable[Entry]) -> None:
        """Make each the current entry of its message, and count it in its version."""
        insert = f"INSERT INTO entries ({_ENTRY_COLUMNS}) VALUES ({_slots(Entry._fields)})"
        for entry in entries:
            previous = self.sql.execute(
                "SELECT position, stamp FROM entries WHERE identity = ? "
                "ORDER BY position DESC LIMIT 1",
                [entry.identity],
            ).fetchone()
            row = entry._asdict() | {"weighings": json.dumps(entry.weighings)}
            position = self.sql.execute(insert, list(row.values())).lastrowid
            if previous:
                supersede = "UPDATE entries SET superseded_by = ? WHERE position = ?"
                self.sql.execute(supersede, [position, previous[0]])
            if not previous or previous[1] != entry.stamp:
                tally = {True: "spam", False: "ham", None: "forgotten"}[entry.is_spam]
                count = f"UPDATE versions SET {tally} = {tally} + 1 WHERE number = ?"
                self.sql.execute(count, [entry.version])

    def store_document(self, packed: bytes) -> bytes:
        digest = document_digest(packed)
        self.sql.execute("INSERT OR IGNORE INTO documents VALUES (?, ?)", [digest, packed])
        return digest

    def packed_document(self, entry: Entry) -> bytes:
        query = "SELECT packed FROM documents WHERE digest = ?"
        return bytes(self.sql.execute(query, [entry.document]).fetchone()[0])

    def document(self, entry: Entry) -> Document:
        return Document.unpack(self.packed_document(entry))

    def begin_version(
        self, kind: VersionKind, author: Author, restores: str | None = None
    ) -> Version:
        host = os.uname().nodename
        return self.add_version(
            Version(
                0, self.new_stamp(), time.time(), kind, author.origin, host, author.user, restores
            )
        )

    def add_version(self, version: Version) -> Version:
        insert = f"INSERT INTO versions VALUES (NULL, {_slots(Version._fields[1:])})"
        return version._replace(number=self.sql.execute(insert, version[1:]).lastrowid or 0)

    def versions(self, condition: str = "1", *arguments: object) -> Iterator[Version]:
        """Newest first."""
        query = f"SELECT * FROM versions WHERE {condition} ORDER BY number DESC"
        return map(Version._make, self.sql.execute(query, arguments).fetchall())

    def version(self, number: int) -> Version | None:
        return next(self.versions("number = ?", number), None)


def _slots(columns: tuple[str, ...]) -> str:
    return ", ".join("?" * len(columns))
