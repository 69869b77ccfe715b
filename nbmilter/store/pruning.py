"""Deletes from the journal what neither the model nor a rollback can need.

Callers hold the bulk lock, because a batch stores its text before its lessons.
"""

import time

from nbmilter.store.journal import Journal

_MOST_HISTORY_ENTRIES = 2_000_000
_TOMBSTONE_SECONDS = 365 * 86400
"""A server that was away for longer could bring a forgotten lesson back to its cluster."""


def oldest_version(journal: Journal) -> int:
    """The earliest version that can still be restored."""
    return int(journal.fact("oldest_version", 0))


def prune(journal: Journal, published_position: int, history_seconds: float) -> None:
    now = time.time()
    with journal.writing():
        (oldest,) = journal.sql.execute(
            "SELECT max(?, (SELECT coalesce(max(number), 0) FROM versions WHERE time < ?),"
            " (SELECT coalesce(max(version), 0) FROM entries WHERE position < ?))",
            [
                oldest_version(journal),
                now - history_seconds,
                published_position - _MOST_HISTORY_ENTRIES,
            ],
        ).fetchone()
        journal.set_fact("oldest_version", oldest)
        journal.sql.execute("DELETE FROM versions WHERE number < ?", [oldest])
        replaced = journal.sql.execute(
            "DELETE FROM entries WHERE superseded_by <= ?1 AND EXISTS ("
            " SELECT 1 FROM entries AS later WHERE later.identity = entries.identity"
            " AND later.position > entries.position AND later.position <= ?1"
            " AND (later.version <= ?2 OR later.expired))",
            [published_position, oldest],
        )
        if replaced.rowcount:
            journal.set_fact("pruned_position", published_position)
        journal.sql.execute(
            "DELETE FROM entries WHERE superseded_by IS NULL AND is_spam IS NULL"
            " AND position < ? AND version <= ? AND taught < ?",
            [published_position, oldest, now - _TOMBSTONE_SECONDS],
        )
    if drop_unused_documents(journal):
        journal.sql.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")


def drop_unused_documents(journal: Journal) -> int:
    unused = "digest NOT IN (SELECT document FROM entries WHERE document IS NOT NULL)"
    with journal.reading():  # Usually there are none, and then no writer has to wait.
        if not journal.sql.execute(f"SELECT 1 FROM documents WHERE {unused} LIMIT 1").fetchone():
            return 0
    with journal.writing():
        return journal.sql.execute(f"DELETE FROM documents WHERE {unused}").rowcount
