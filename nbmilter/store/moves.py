"""The journal's index of the votes that are moves, by user and sender."""

import itertools
import sqlite3
from collections.abc import Iterator

from nbmilter.senders.moves import Move, move_key, senders_of
from nbmilter.store.records import Vote
from nbmilter.store.texts import Text

# `batch` is a logical clock that is the same on every server, and that undo restores.
LATEST_FIRST = "batch DESC, arrived DESC, identity"
_STANDING = (
    "SELECT key, move FROM moves CROSS JOIN votes USING (position) WHERE +superseded_by IS NULL"
)


def index_move(sql: sqlite3.Connection, position: int, vote: Vote) -> None:
    """Call it for each vote that is appended, once its text is stored."""
    if not vote.is_move or vote.is_spam is None:
        return
    query = "SELECT packed FROM documents WHERE digest = ?"
    for (packed,) in sql.execute(query, [vote.document]).fetchall():
        text = Text(packed)
        move = Move.of(text.origin, text.document, vote.is_spam).packed
        rows = [(position, move_key(vote.name, each), move) for each in senders_of(text.origin)]
        sql.executemany("INSERT OR IGNORE INTO moves VALUES (?, ?, ?)", rows)


def standing_moves(sql: sqlite3.Connection) -> Iterator[tuple[int, list[int]]]:
    """Each key with its packed moves, the latest first."""
    rows = sql.execute(f"{_STANDING} ORDER BY key, {LATEST_FIRST}")
    for key, group in itertools.groupby(rows, key=lambda row: row[0]):
        yield key, [move for _, move in group]


def moves_changed_since(sql: sqlite3.Connection, position: int) -> Iterator[tuple[int, list[int]]]:
    """The same, for the keys that gained or lost a move after this position among the votes."""
    keys = sql.execute(
        "SELECT key FROM moves WHERE position > ?1 UNION"
        " SELECT key FROM votes CROSS JOIN moves USING (position) WHERE superseded_by > ?1",
        [position],
    )
    for (key,) in keys.fetchall():
        rows = sql.execute(f"{_STANDING} AND key = ? ORDER BY {LATEST_FIRST}", [key])
        yield key, [move for _, move in rows]
