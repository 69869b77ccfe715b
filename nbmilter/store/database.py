"""A private SQLite file that many processes share."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterator, Sized
from pathlib import Path
from typing import ClassVar, Generic, Self, TypeVar

from nbmilter.errors import UserError
from nbmilter.store.files import create_private, file_state, locked

_BUSY_SECONDS = 60


class StoreError(UserError):
    pass


Migration = Callable[[sqlite3.Connection], None]
"""Takes a database from one format to the next. It runs inside a transaction."""


def placeholders(values: Sized) -> str:
    return ", ".join("?" * len(values))


class Database:
    """One connection, for one thread at a time."""

    FILE_NAME: ClassVar[str]
    FORMAT: ClassVar[int]
    SCHEMA: ClassVar[str]
    """Of format 1. A new file is migrated like an old one, so the two cannot differ."""
    MIGRATIONS: ClassVar[dict[int, Migration]] = {}
    """By the format that each one makes."""
    SYNCHRONOUS: ClassVar[str]

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self.path = state_dir / self.FILE_NAME
        create_private(self.path)
        if not os.access(self.path, os.R_OK):
            raise StoreError(f"{self.path}: permission denied; run this as its owner or as root")
        self._inode = self.path.stat().st_ino
        with self._explaining():
            self.sql = sqlite3.connect(
                self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare()
            except BaseException:
                self.sql.close()
                raise

    def _prepare(self) -> None:
        if self._format() == 0:
            self._create()
        if self._format() > self.FORMAT:
            raise StoreError(f"{self.path} was written by a newer nbmilter; upgrade this one")
        self.sql.execute(f"PRAGMA synchronous = {self.SYNCHRONOUS}")
        self.sql.execute("PRAGMA secure_delete = ON")
        self.sql.execute(f"PRAGMA journal_size_limit = {16 * 2**20}")
        if self._format() < self.FORMAT:
            self._migrate()

    def _migrate(self) -> None:
        """A step and its new number are one transaction, so a crash leaves one format whole."""
        with locked(self.state_dir / "create.lock"):
            for made in range(self._format() + 1, self.FORMAT + 1):
                with self.writing():
                    self.MIGRATIONS[made](self.sql)
                    self.sql.execute(f"PRAGMA user_version = {made}")

    def _format(self) -> int:
        return int(self.sql.execute("PRAGMA user_version").fetchone()[0])

    def _create(self) -> None:
        # Switching to WAL does not wait for other connections, so creators take turns.
        with locked(self.state_dir / "create.lock"):
            if self._format() == 0:
                self.sql.executescript(
                    "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;"
                    f"BEGIN IMMEDIATE; {self.SCHEMA}; PRAGMA user_version = 1; COMMIT"
                )

    @classmethod
    def exists(cls, state_dir: Path) -> bool:
        """Opening makes the file, so whatever only reads asks this first."""
        return (state_dir / cls.FILE_NAME).exists()

    @classmethod
    def delete(cls, state_dir: Path) -> None:
        for suffix in ("", "-wal", "-shm"):
            (state_dir / f"{cls.FILE_NAME}{suffix}").unlink(missing_ok=True)

    def scrub(self) -> None:
        """Leave no trace of deleted rows, in the file or beside it."""
        with self._explaining():
            # Deleting overwrites a row, but not what was left behind when SQLite once moved it.
            self.sql.execute("VACUUM")
            if self.sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise StoreError(f"{self.path} is being read, so traces remain")

    def is_replaced(self) -> bool:
        """Whether the file was deleted or swapped, so that writing to it would be in vain."""
        state = file_state(self.path)
        return state is None or state[0] != self._inode

    def close(self) -> None:
        self.sql.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reading(self) -> contextlib.AbstractContextManager[None]:
        """All reads inside see one moment. Writers are not held up."""
        return self._transaction("BEGIN")

    def writing(self) -> contextlib.AbstractContextManager[None]:
        """All or nothing. Other writers wait, so keep it short."""
        return self._transaction("BEGIN IMMEDIATE")

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        with self._explaining(), self.sql:
            self.sql.execute(begin)
            yield

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreError(f"{self.path}: {error}") from error


D = TypeVar("D", bound=Database)


class KeptOpen(Generic[D]):
    """A long-lived connection that is made anew after a fault, or if its file is replaced.

    One that was opened on a read-only disk stays read-only, and while it is open, so do all others
    of the same process.
    """

    def __init__(self, kind: type[D], state_dir: Path) -> None:
        self._kind = kind
        self._state_dir = state_dir
        self._database: D | None = None

    def __enter__(self) -> D:
        if self._database and self._database.is_replaced():
            self.close()
        self._database = self._database or self._kind(self._state_dir)
        return self._database

    def __exit__(self, fault: type[BaseException] | None, *_: object) -> None:
        if fault:
            self.close()

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None
