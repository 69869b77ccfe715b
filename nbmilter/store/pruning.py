"""Deletes from the journal what neither the model nor a rollback can need.

Callers hold the bulk lock, because a batch stores its text before its lessons.
"""

import time

from nbmilter.store.journal import Journal

_MOST_HISTORY_ENTRIES = 2_000_000
_TOMBSTONE_SECONDS = 365 * 86400
"""A server that was away for longer could bring a forgotten lesson back to its cluster."""
_AUTOMATIC = "teacher IN ('trap', 'auto')"
_PRUNED_FACTS = {"entries": "pruned_position", "votes": "pruned_vote"}


def oldest_version(journal: Journal) -> int:
    """The earliest version that can still be restored."""
    return int(journal.fact("oldest_version", 0))


def prune(
    journal: Journal, published_position: int, history_seconds: float, published_vote: int = 0
) -> None:
    now = time.time()
    with journal.writing():
        (oldest,) = journal.sql.execute(
            "SELECT max(?, (SELECT coalesce(max(number), 0) FROM versions WHERE recorded < ?),"
            " (SELECT coalesce(max(version), 0) FROM entries WHERE position < ?))",
            [oldest_version(journal), now - history_seconds, _oldest_kept(journal)],
        ).fetchone()
        journal.set_fact("oldest_version", oldest)
        journal.sql.execute("DELETE FROM versions WHERE number < ?", [oldest])
        for table, published in (("entries", published_position), ("votes", published_vote)):
            if _delete_replaced(journal, table, published, oldest):
                journal.set_fact(_PRUNED_FACTS[table], published)
            journal.sql.execute(
                f"DELETE FROM {table} WHERE superseded_by IS NULL AND is_spam IS NULL"
                f" AND position < ?1 AND (version <= ?2 AND taught < ?3 OR expired AND {_AUTOMATIC}"
                f" AND NOT EXISTS (SELECT 1 FROM {table} AS other"
                f" WHERE other.identity = {table}.identity AND NOT other.{_AUTOMATIC}))",
                [published, oldest, now - _TOMBSTONE_SECONDS],
            )
    if drop_unused_documents(journal):
        journal.sql.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")


def _oldest_kept(journal: Journal) -> int:
    """Entries are counted, since automatic lessons that are gone leave gaps in the positions."""
    row = journal.sql.execute(
        "SELECT position FROM entries ORDER BY position DESC LIMIT 1 OFFSET ?",
        [_MOST_HISTORY_ENTRIES],
    ).fetchone()
    return int(row[0]) if row else 0


def _delete_replaced(journal: Journal, table: str, published: int, oldest: int) -> int:
    """Rows that no version on record holds, and automatic lessons that made room for others."""
    same_voter = "AND (later.teacher, later.name) = (votes.teacher, votes.name)"
    return journal.sql.execute(
        f"DELETE FROM {table} WHERE superseded_by <= ?1 AND EXISTS ("
        f" SELECT 1 FROM {table} AS later WHERE later.identity = {table}.identity"
        f" {same_voter if table == 'votes' else ''}"
        f" AND later.position > {table}.position AND later.position <= ?1"
        f" AND (later.version <= ?2 OR later.expired AND {table}.{_AUTOMATIC}))",
        [published, oldest],
    ).rowcount


def drop_unused_documents(journal: Journal) -> int:
    unused = " AND ".join(
        f"digest NOT IN (SELECT document FROM {table} WHERE document IS NOT NULL)"
        for table in ("votes", "entries")
    )
    with journal.reading():  # Usually there are none, and then no writer has to wait.
        if not journal.sql.execute(f"SELECT 1 FROM documents WHERE {unused} LIMIT 1").fetchone():
            return 0
    with journal.writing():
        return journal.sql.execute(f"DELETE FROM documents WHERE {unused}").rowcount
