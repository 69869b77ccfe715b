"""Finds a damaged journal, and moves it out of the way of a backup."""

import sqlite3
import time
from pathlib import Path

from nbmilter.store.database import StoreError
from nbmilter.store.journal import Journal
from nbmilter.store.records import Lesson, Vote, document_digest

# A file that is locked, full or forbidden is sound, and must stay where it is.
_SIGNS_OF_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def set_aside_if_damaged(state_dir: Path) -> Path | None:
    """Returns where the damaged journal now is. Nothing is deleted."""
    path = state_dir / Journal.FILE_NAME
    if not path.exists() or _is_sound(state_dir):
        return None
    aside = path.with_name(f"{path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}")
    for suffix in ("-wal", "-shm", ""):
        if (part := path.with_name(path.name + suffix)).exists():
            part.rename(aside.with_name(aside.name + suffix))
    return aside


def _is_sound(state_dir: Path) -> bool:
    try:
        with Journal(state_dir) as journal, journal.reading():
            if journal.sql.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                return False
            # SQLite checks its own structure, and not what the rows hold.
            texts = journal.sql.execute("SELECT digest, packed FROM documents")
            whole = {digest for digest, packed in texts if document_digest(packed) == digest}
            records: list[Lesson | Vote] = [*journal.lessons(), *journal.votes.standing()]
            return all(record.document in whole for record in records)
    except (ValueError, TypeError):
        return False
    except StoreError as error:
        cause = error.__cause__
        code = getattr(cause, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
        if cause is None or code & 0xFF not in _SIGNS_OF_DAMAGE:
            raise
        return False
