"""Keyed hashes of what the site's users have sent, and to whom. See `scoring/correspondence.py`.

Each server makes a secret. A cluster shares them, writes under the oldest, and reads under each
that still has hashes, so a server that joins keeps its own correspondents.
"""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from nbmilter.config.schema import AuthenticationSettings
from nbmilter.store.clock import Due
from nbmilter.store.database import Database, Migration, placeholders
from nbmilter.store.erasures import Erasure, name_digest
from nbmilter.store.files import file_state

_HASHES_PER_EVENT = 2000
_SECRET_BYTES = 24


class Noted(NamedTuple):
    secret: bytes
    hash: int
    time: int
    owner: int = 0
    """The `name_digest` of the user who last wrote it. 0 in what release 0.2.0 noted."""

    def is_erased_by(self, erasure: Erasure) -> bool:
        return self.owner in erasure.names and self.time / 1000 <= erasure.time


def _add_owners(sql: sqlite3.Connection) -> None:
    sql.execute("ALTER TABLE hashes ADD COLUMN owner INTEGER NOT NULL DEFAULT 0")


def _hashed(secret: bytes, fact: str) -> int:
    digest = hashlib.blake2b(fact.encode(errors="replace"), digest_size=8, key=secret).digest()
    return int.from_bytes(digest, signed=True)


class Correspondents(Database):
    FILE_NAME = "correspondents.sqlite3"
    FORMAT = 2
    MIGRATIONS: ClassVar[dict[int, Migration]] = {2: _add_owners}
    SYNCHRONOUS = "NORMAL"
    SCHEMA = """
        CREATE TABLE secrets (number INTEGER PRIMARY KEY, secret BLOB NOT NULL UNIQUE);
        CREATE TABLE hashes (
            hash INTEGER PRIMARY KEY, secret INTEGER NOT NULL, time INTEGER NOT NULL,
            is_shared INTEGER NOT NULL
        );
        CREATE INDEX by_time ON hashes (time);
        CREATE INDEX unshared ON hashes (time) WHERE NOT is_shared
    """

    def note(self, facts: Iterable[str], limits: AuthenticationSettings, user: str = "") -> None:
        owner = name_digest(user) if user else 0
        with self.writing():
            (secret,) = self.sql.execute("SELECT min(secret) FROM secrets").fetchone()
            # It starts with the time, so the least is the oldest.
            secret = secret or time.time_ns().to_bytes(8) + os.urandom(_SECRET_BYTES - 8)
            now = time.time_ns() // 10**6
            self._add([Noted(secret, _hashed(secret, fact), now, owner) for fact in facts], False)
            self._drop_excess(limits)

    def merge(self, shared: Sequence[Noted], limits: AuthenticationSettings) -> None:
        with self.writing():
            self._add(shared, True)
            self._drop_excess(limits)

    def expire(self, limits: AuthenticationSettings, due: Due) -> int:
        """Returns how many were deleted for their age."""
        self.sql.create_function("is_due", 1, due.covers)
        with self.writing():
            expired = self.sql.execute(
                "DELETE FROM hashes WHERE time < ? AND is_due(time / 1000.0)", [1000 * due.before]
            ).rowcount
            self._drop_excess(limits)
            self.sql.execute("DELETE FROM secrets WHERE number NOT IN (SELECT secret FROM hashes)")
        return expired

    def erase(self, erasure: Erasure) -> int:
        theirs = f"time / 1000.0 <= ? AND owner IN ({placeholders(erasure.names)})"
        with self.writing():
            arguments = [erasure.time, *erasure.names]
            return self.sql.execute(f"DELETE FROM hashes WHERE {theirs}", arguments).rowcount

    def count_ownerless(self) -> int:
        return int(self.sql.execute("SELECT count(*) FROM hashes WHERE owner = 0").fetchone()[0])

    def last_noted(self) -> float:
        return float(self.sql.execute("SELECT max(time) FROM hashes").fetchone()[0] or 0) / 1000

    def count(self) -> int:
        return int(self.sql.execute("SELECT count(*) FROM hashes").fetchone()[0])

    def unshared(self) -> list[Noted]:
        with self.reading():
            rows = self.sql.execute(
                "SELECT secrets.secret, hash, time, owner FROM hashes CROSS JOIN secrets"
                " ON number = hashes.secret WHERE NOT is_shared ORDER BY time LIMIT ?",
                [_HASHES_PER_EVENT],
            )
            return list(map(Noted._make, rows))

    def share_nothing(self) -> None:
        with self.writing():
            self.sql.execute("UPDATE hashes SET is_shared = 0 WHERE is_shared")

    def _add(self, hashes: Sequence[Noted], is_shared: bool) -> None:
        secrets = {(each.secret,) for each in hashes}
        self.sql.executemany("INSERT OR IGNORE INTO secrets (secret) VALUES (?)", secrets)
        self.sql.executemany(
            "INSERT INTO hashes SELECT ?2, number, ?3, ?5, ?4 FROM secrets WHERE secret = ?1"
            " ON CONFLICT DO UPDATE SET time = ?3, owner = ?4, is_shared = ?5 WHERE time <= ?3",
            [(*each, is_shared) for each in hashes],
        )

    def _drop_excess(self, limits: AuthenticationSettings) -> None:
        self.sql.execute(
            "DELETE FROM hashes WHERE hash IN (SELECT hash FROM hashes ORDER BY time LIMIT ?)",
            [max(self.count() - limits.max_correspondents, 0)],
        )


def noted_to_json(hashes: Iterable[Noted]) -> dict[str, list[list[int]]]:
    by_secret: dict[str, list[list[int]]] = {}
    for secret, *numbers in hashes:
        by_secret.setdefault(secret.hex(), []).append(numbers)
    return by_secret


def noted_from_json(by_secret: Any) -> list[Noted]:
    """Raises ValueError or TypeError if it is malformed."""
    hashes = [
        Noted(bytes.fromhex(secret), *map(int, numbers))
        for secret, rows in dict(by_secret).items()
        for numbers in rows
    ]
    for secret, *numbers in hashes:
        if len(secret) != _SECRET_BYTES or not all(-(2**63) <= each < 2**63 for each in numbers):
            raise ValueError("a correspondent is malformed")
    return hashes


class CorrespondentReader:
    """For scanning. It never waits or fails: what cannot be read vouches for nobody."""

    def __init__(self, state_dir: Path, limits: AuthenticationSettings) -> None:
        self._path = state_dir / Correspondents.FILE_NAME
        self._oldest = limits.correspondents_age
        self._sql: sqlite3.Connection | None = None
        self._inode = 0

    def recall(self, facts: Sequence[str]) -> dict[str, float]:
        """Those that are on record, each with its age in seconds."""
        try:
            sql = self._connection() if facts else None
            return self._ages(sql, facts) if sql else {}
        except (sqlite3.Error, OSError):
            self._sql = None
            return {}

    def _connection(self) -> sqlite3.Connection | None:
        state = file_state(self._path)
        if state is None:
            self._sql = None
        elif self._sql is None or state[0] != self._inode:
            address, self._inode = f"{self._path.absolute().as_uri()}?mode=ro", state[0]
            self._sql = sqlite3.connect(address, timeout=0, uri=True, check_same_thread=False)
        return self._sql

    def _ages(self, sql: sqlite3.Connection, facts: Sequence[str]) -> dict[str, float]:
        secrets = sql.execute("SELECT secret FROM secrets").fetchall()
        asked = {_hashed(secret, fact): fact for (secret,) in secrets for fact in facts}
        now, slots = time.time(), placeholders(asked)
        rows = sql.execute(
            f"SELECT hash, time FROM hashes WHERE hash IN ({slots}) AND time > ? ORDER BY time",
            [*asked, 1000 * (now - self._oldest)],
        )
        return {asked[hashed]: now - noted / 1000 for hashed, noted in rows}
