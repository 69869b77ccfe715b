"""The journal's index of what users have moved and kept, in piles: one for each user and group.

A group is an organisation, a list, or an address at a mailbox provider (`Sender.group`). The
journal stores a hash of `pile_of`, so changing that needs a migration.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from nbmilter.config.values import in_ascii
from nbmilter.message.document import Document, Sender
from nbmilter.store.records import Text

# `batch` is a logical clock that is the same on every server, and that undo restores.
LATEST_FIRST = "batch DESC, arrived DESC, identity"
_MOST_MOVES, _MOST_KEPT = 1000, 50
_STANDING = (
    "SELECT is_spam, arrived, (SELECT packed FROM documents WHERE digest = document) FROM ("
    "SELECT votes.* FROM filings CROSS JOIN votes USING (position)"
    " WHERE pile = ? AND filings.is_move = ? AND +superseded_by IS NULL ORDER BY {0} LIMIT ?"
    ") ORDER BY {0}"
)


class Filing(NamedTuple):
    is_spam: bool
    arrived: float
    sender: Sender
    document: Document


class Pile(NamedTuple):
    name: str
    moves: list[Filing]
    """The latest first."""
    kept: list[Filing]
    """The newest ham that the user has read and left where it was. None is read without moves."""


def pile_of(user: str, sender: Sender) -> str:
    return f"{in_ascii(user) if '@' in user else user} files {sender.group}"


def pile_key(user: str, sender: Sender) -> int:
    return xxh3_64_intdigest(pile_of(user, sender).encode(errors="replace")) >> 1


def index(sql: sqlite3.Connection, position: int) -> None:
    """Call it for each user's vote that is appended, once its text is stored."""
    query = (
        "SELECT name, is_move, packed FROM votes CROSS JOIN documents ON digest = document"
        " WHERE position = ? AND (is_move OR NOT is_spam)"
    )
    for user, is_move, packed in sql.execute(query, [position]).fetchall():
        if (sender := Text(packed).sender).address:
            row = position, pile_key(user, sender), is_move
            sql.execute("INSERT INTO filings VALUES (?, ?, ?)", row)


def piles_with_moves(sql: sqlite3.Connection) -> Iterator[Pile]:
    return _piles(sql, sql.execute("SELECT DISTINCT pile FROM filings WHERE is_move").fetchall())


def piles_changed_since(sql: sqlite3.Connection, position: int) -> Iterator[Pile]:
    """Those that have had moves, and gained or lost a vote after this position."""
    keys = sql.execute(
        "SELECT pile FROM filings WHERE position > ?1 UNION"
        " SELECT pile FROM votes CROSS JOIN filings USING (position) WHERE superseded_by > ?1",
        [position],
    )
    return _piles(sql, keys.fetchall())


def index_all(sql: sqlite3.Connection) -> None:
    for (position,) in sql.execute("SELECT position FROM votes WHERE teacher = 'user'").fetchall():
        index(sql, position)


def _piles(sql: sqlite3.Connection, keys: Iterable[tuple[int]]) -> Iterator[Pile]:
    any_move = (
        "SELECT name, packed FROM filings CROSS JOIN votes USING (position)"
        " CROSS JOIN documents ON digest = document WHERE pile = ? AND filings.is_move LIMIT 1"
    )
    for (key,) in keys:
        for user, packed in sql.execute(any_move, [key]).fetchall():
            moves = _filings(sql, LATEST_FIRST, key, True, _MOST_MOVES)
            kept = _filings(sql, "arrived DESC, identity", key, False, _MOST_KEPT if moves else 0)
            yield Pile(pile_of(user, Text(packed).sender), moves, kept)


def _filings(sql: sqlite3.Connection, order: str, *arguments: int) -> list[Filing]:
    rows = sql.execute(_STANDING.format(order), arguments)
    texts = [(is_spam, arrived, Text(packed)) for is_spam, arrived, packed in rows]
    return [
        Filing(bool(label), arrived, text.sender, text.document) for label, arrived, text in texts
    ]
