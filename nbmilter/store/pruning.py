"""Deletes from the journal what neither the model nor a rollback can need.

Callers hold the bulk lock, because a batch stores its text before its lessons.
"""

import time

from nbmilter.store.clock import Clock
from nbmilter.store.journal import Head, Journal

_MOST_LESSONS_KEPT = 2_000_000
_TOMBSTONE_SECONDS = 365 * 86400
"""A server that was away for longer could bring a forgotten lesson back to its cluster."""
_AUTOMATIC = "teacher IN ('trap', 'auto')"
_PRUNED_FACTS = {"entries": "pruned_position", "votes": "pruned_vote"}


def oldest_version(journal: Journal) -> int:
    """The earliest version that can still be restored."""
    return int(journal.fact("oldest_version", 0))


def prune(
    journal: Journal, published: Head, clock: Clock, history_seconds: float
) -> dict[str, int]:
    """Returns how much was deleted, by kind."""
    journal.sql.create_function("is_past_history", 1, clock.due(history_seconds).covers)
    journal.sql.create_function("is_old_tombstone", 1, clock.due(_TOMBSTONE_SECONDS).covers)
    tombstones = 0
    with journal.writing():
        oldest = max(
            oldest_version(journal), _last_past_history(journal), _last_beyond_room(journal)
        )
        journal.set_fact("oldest_version", oldest)
        versions = journal.sql.execute("DELETE FROM versions WHERE number < ?", [oldest]).rowcount
        for table, position in (("entries", published.position), ("votes", published.vote)):
            if _delete_replaced(journal, table, position, oldest):
                journal.set_fact(_PRUNED_FACTS[table], position)
            tombstones += journal.sql.execute(
                f"DELETE FROM {table} WHERE superseded_by IS NULL AND is_spam IS NULL"
                " AND position < ?1 AND (version <= ?2 AND is_old_tombstone(taught)"
                f" OR expired AND {_AUTOMATIC} AND NOT EXISTS (SELECT 1 FROM {table} AS other"
                f" WHERE other.identity = {table}.identity AND NOT other.{_AUTOMATIC}))",
                [position, oldest],
            ).rowcount
    if texts := drop_unused_documents(journal):
        journal.sql.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")
    return {"versions": versions, "texts": texts, "tombstones": tombstones}


def _last_past_history(journal: Journal) -> int:
    """A version is no older than those before it, whatever the clock showed when it was made.

    One that is dated in the future holds back none after it.
    """
    last, now = 0, time.time()
    query = "SELECT number, recorded, is_past_history(recorded) FROM versions ORDER BY number"
    for number, recorded, is_past in journal.sql.execute(query).fetchall():
        if is_past:
            last = number
        elif recorded <= now:
            break
    return last


def _last_beyond_room(journal: Journal) -> int:
    """Rows are counted, since automatic lessons that are gone leave gaps in the positions."""
    (version,) = journal.sql.execute(
        "SELECT max(version) FROM entries WHERE position <"
        " (SELECT position FROM entries ORDER BY position DESC LIMIT 1 OFFSET ?)",
        [_MOST_LESSONS_KEPT],
    ).fetchone()
    return int(version or 0)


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
