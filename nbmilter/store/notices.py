"""What each recipient has been told of their held mail, the links in notices, and their requests.

A link's token is stored only as its hash, so the file opens nobody's mail.
"""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from nbmilter.store.database import Database

LINK_DAYS = 14

Mention = Literal["none", "counted", "listed"]
"""In a notice. With `none`, it was sure spam, and there was no notice to count it in."""


class Notice(NamedTuple):
    recipient: str
    held_ids: list[str]
    """The likeliest good mail first."""
    expires: float


class Notices(Database):
    FILE_NAME = "notices.sqlite3"
    FORMAT = 1
    SYNCHRONOUS = "FULL"
    SCHEMA = """
        CREATE TABLE mentions (
            held_id TEXT, recipient BLOB, mention TEXT NOT NULL, PRIMARY KEY (held_id, recipient)
        ) WITHOUT ROWID;
        CREATE TABLE links (digest BLOB PRIMARY KEY, recipient BLOB, held_ids TEXT, expires REAL);
        CREATE TABLE requests (held_id TEXT, recipient BLOB, PRIMARY KEY (held_id, recipient))
    """

    def mentions(self) -> dict[tuple[str, str], Mention]:
        """By the message's id in the quarantine, and the recipient."""
        with self.reading():
            rows = self.sql.execute("SELECT * FROM mentions")
            return {(held_id, _text(recipient)): mention for held_id, recipient, mention in rows}

    def note(self, recipient: str, mentions: Mapping[str, Mention]) -> None:
        rows = [(held_id, _bytes(recipient), each) for held_id, each in mentions.items()]
        with self.writing():
            self.sql.executemany("REPLACE INTO mentions VALUES (?, ?, ?)", rows)

    def add_link(self, token: str, recipient: str, held_ids: Sequence[str]) -> None:
        row = _digest(token), _bytes(recipient), json.dumps(held_ids)
        with self.writing():
            self.sql.execute(
                "INSERT INTO links VALUES (?, ?, ?, ?)", [*row, time.time() + LINK_DAYS * 86400]
            )

    def drop_link(self, token: str) -> None:
        with self.writing():
            self.sql.execute("DELETE FROM links WHERE digest = ?", [_digest(token)])

    def notice(self, token: str) -> Notice | None:
        query = "SELECT recipient, held_ids, expires FROM links WHERE digest = ? AND expires > ?"
        with self.reading():
            row = self.sql.execute(query, [_digest(token), time.time()]).fetchone()
        return Notice(_text(row[0]), json.loads(row[1]), row[2]) if row else None

    def add_requests(self, held_id: str, recipients: Iterable[str]) -> None:
        rows = [(held_id, _bytes(each)) for each in recipients]
        with self.writing():
            self.sql.executemany("REPLACE INTO requests VALUES (?, ?)", rows)

    def requests(self) -> set[tuple[str, str]]:
        """Like the keys of `mentions`."""
        with self.reading():
            rows = self.sql.execute("SELECT * FROM requests")
            return {(held_id, _text(recipient)) for held_id, recipient in rows}

    def drop_requests(self, held_id: str) -> None:
        with self.writing():
            self.sql.execute("DELETE FROM requests WHERE held_id = ?", [held_id])

    def prune(self, is_held: Callable[[str], bool]) -> None:
        """Drop what concerns only mail that has left the quarantine."""
        with self.writing():
            for table in ("mentions", "requests"):
                known = self.sql.execute(f"SELECT DISTINCT held_id FROM {table}").fetchall()
                gone = [row for row in known if not is_held(row[0])]
                self.sql.executemany(f"DELETE FROM {table} WHERE held_id = ?", gone)
            self.sql.execute("DELETE FROM links WHERE expires < ?", [time.time()])

    def erase(self, is_theirs: Callable[[str], bool]) -> None:
        with self.writing():
            for table in ("mentions", "links", "requests"):
                known = self.sql.execute(f"SELECT DISTINCT recipient FROM {table}").fetchall()
                theirs = [row for row in known if is_theirs(_text(row[0]))]
                self.sql.executemany(f"DELETE FROM {table} WHERE recipient = ?", theirs)


def _digest(token: str) -> bytes:
    return hashlib.sha256(_bytes(token)).digest()


def _bytes(text: str) -> bytes:
    """An address from an envelope need not be valid UTF-8."""
    return text.encode(errors="surrogateescape")


def _text(stored: bytes) -> str:
    return stored.decode(errors="surrogateescape")
