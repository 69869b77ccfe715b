"""The log's file: its records, their kept text, and the columns of each full block of records."""

import dataclasses
import functools
import itertools
import json
import math
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar

from nbmilter.store.clock import Due
from nbmilter.store.database import Database, Migration
from nbmilter.store.message_log.query import Columns, Query, columns_of, numbers_in, short_identity
from nbmilter.store.message_log.record import Copy, Judgement, Record, decode, encode, joined

_BLOCK = 512
"""Records. The newest block, and the oldest while it is being dropped, have no stored columns."""
_PAGE = 2000
_MOST_NAMESAKES = 20
"""So many records of the same content are tried for an earlier sighting."""

_FORMAT_2 = """
    CREATE TABLE records (
        number INTEGER PRIMARY KEY AUTOINCREMENT, identity INTEGER, record TEXT NOT NULL
    );
    CREATE INDEX records_by_identity ON records (identity) WHERE identity IS NOT NULL;
    CREATE TABLE texts (number INTEGER PRIMARY KEY, is_doubtful INTEGER, content BLOB NOT NULL);
    CREATE TABLE blocks (block INTEGER PRIMARY KEY, earliest REAL, latest REAL);
    CREATE TABLE columns (block INTEGER, name TEXT, content BLOB, PRIMARY KEY (block, name))
"""


def _from_verdicts(sql: sqlite3.Connection) -> None:
    """Format 1 had no addresses and no subject. The phrases that it kept of ham are dropped."""
    for statement in _FORMAT_2.split(";"):
        sql.execute(statement)
    verdicts = sql.execute("SELECT details FROM verdicts ORDER BY number")
    number = 0
    for number, (details,) in enumerate(verdicts, 1):
        old = json.loads(details)
        judgement = Judgement(*map(old.get, ("verdict", "action", "log_odds", "rule", "dry_run")))
        ids = {name: old[name] for name in ("queue_id", "next_queue_id", "message_id")}
        record = Record(
            judgement,
            (Copy(judgement, "", (), "scanned"),),
            old["time"],
            old["frontend"],
            size=old["size"],
            cut_short=("subject", "links", "attachments"),
            phrases=old["evidence"] if judgement.is_suspect else (),
            model=old["model"],
            number=number,
            **{name: value for name, value in ids.items() if value != "-"},
        )
        sql.execute("INSERT INTO records VALUES (?, NULL, ?)", [number, encode(record)])
    sql.execute("DROP TABLE verdicts")
    _index(sql, range(number // _BLOCK + 1))


class MessageLog(Database):
    FILE_NAME = "lookback.sqlite3"
    FORMAT = 2
    # A power cut may lose the last moments, which is not worth a sync per message.
    SYNCHRONOUS = "NORMAL"
    SCHEMA = """
        CREATE TABLE verdicts (
            number INTEGER PRIMARY KEY,
            queue_id TEXT, next_queue_id TEXT, message_id TEXT, details TEXT NOT NULL
        )
    """
    MIGRATIONS: ClassVar[dict[int, Migration]] = {2: _from_verdicts}

    def add(self, sightings: Iterable[tuple[Record, bytes | None]], keep: int) -> None:
        """Each comes with its packed text, if that is to be kept. Only the last `keep` stay."""
        with self.writing():
            last, changed = _last_number(self.sql), set()
            for new, text in sightings:
                new = new._replace(has_text=text is not None, number=last + 1)
                record = joined(self._namesakes(new), new) or new
                last = max(last, record.number)
                changed.add(self._put(record))
                if text is not None:
                    row = record.number, record.keeps_text("doubtful"), text
                    self.sql.execute("REPLACE INTO texts VALUES (?, ?, ?)", row)
            _index(self.sql, changed)
            if (dropped := last - keep) > 0:
                for table in ("records", "texts"):
                    self.sql.execute(f"DELETE FROM {table} WHERE number <= ?", [dropped])
                for table in ("blocks", "columns"):
                    self.sql.execute(f"DELETE FROM {table} WHERE block <= ?", [dropped // _BLOCK])

    def search(self, query: Query) -> list[Record]:
        """Newest first, and each as the query's viewer may see it."""
        with self.reading():
            return list(itertools.islice(self._matches(query), query.limit))

    def each(self, query: Query) -> Iterator[Record]:
        """The same, for any number of records. It reads a page at a time."""
        left = math.inf if query.limit is None else query.limit
        while left:
            size = int(min(left, _PAGE))
            yield from (page := self.search(dataclasses.replace(query, limit=size)))
            if len(page) < size:
                return
            left, query = left - size, dataclasses.replace(query, before=page[-1].number)

    def matching_rows(self, query: Query) -> Iterator[tuple[Columns, Sequence[int]]]:
        """For counting, inside `reading`: each block's columns and matching rows, newest first."""
        spans = {block: span for block, *span in self.sql.execute("SELECT * FROM blocks")}
        since = -math.inf if query.since is None else query.since
        until = math.inf if query.until is None else query.until
        for block in reversed(self._blocks(query.before)):
            narrowed, columns = query, functools.cache(functools.partial(self._column, block))
            if block not in spans:
                columns = functools.cache(columns_of(_records_of(self.sql, block)).__getitem__)
            elif spans[block][1] < since or spans[block][0] >= until:
                continue
            elif since <= spans[block][0] and spans[block][1] < until:
                narrowed = query.at_any_time
            if rows := narrowed.rows(columns):
                yield columns, rows

    def record(self, number: int) -> Record:
        """Inside `reading`, by a number that `matching_rows` gave."""
        found = self.sql.execute("SELECT record FROM records WHERE number = ?", [number])
        return decode(found.fetchone()[0])

    def text(self, record: Record) -> bytes | None:
        """As `pack_text` made it."""
        with self.reading():
            found = self.sql.execute("SELECT content FROM texts WHERE number = ?", [record.number])
            return next((content for (content,) in found), None)

    def note_release(
        self, held_as: str, is_released: Callable[[Copy], bool], by: str, when: float
    ) -> None:
        """`held_as` is the id in the quarantine, and `by` is `admin` or a user's key."""

        def released(copy: Copy) -> Copy:
            if copy.held_as != held_as or not is_released(copy):
                return copy
            return copy._replace(fate="released", released=when, released_by=by)

        # The sender is told that id, and may write it into a later message as its Message-ID.
        for found in self.each(Query(id=held_as)):
            if any(each.held_as == held_as for each in found.copies):
                self._edit(
                    found.number // _BLOCK,
                    lambda record: record._replace(copies=tuple(map(released, record.copies))),
                )

    def expire(self, due: Due) -> int:
        """Returns how many records went."""
        with self.reading():
            earliest = dict(self.sql.execute("SELECT block, earliest FROM blocks"))
            old = [each for each in self._blocks() if earliest.get(each, -math.inf) < due.before]
        return sum(
            self._edit(block, lambda record: None if due.covers(record.time) else record)
            for block in old
        )

    def drop_texts(self, setting: str | None) -> int:
        """Those that this value of `lookback.text` does not keep. Returns how many went."""

        def edit(record: Record) -> Record:
            return record._replace(has_text=record.has_text and record.keeps_text(setting))

        if setting == "all":
            return 0
        query = f"SELECT DISTINCT number / {_BLOCK} FROM texts WHERE ? IS NULL OR NOT is_doubtful"
        with self.reading():
            blocks = self.sql.execute(query, [setting]).fetchall()
        return sum(self._edit(block, edit) for (block,) in blocks)

    def erase(self, is_theirs: Callable[[str], bool]) -> int:
        """Remove a user, given a test of an address or login. Returns how many records had them.

        What they sent goes whole. A message that others got too keeps those copies, but not its
        text or phrases, which may name the user. `scrub` then clears the file.
        """
        is_theirs = functools.lru_cache(2**16)(is_theirs)

        def without_them(record: Record) -> Record | None:
            if any(map(is_theirs, filter(None, (record.login, record.sender, record.author)))):
                return None
            copies = tuple(
                each._replace(released_by=None)
                if each.released_by and is_theirs(each.released_by)
                else each
                for each in record.copies
                if not any(map(is_theirs, filter(None, (each.recipient, *each.users))))
            )
            if not copies:
                return None
            if copies == record.copies:
                return record
            copies = tuple(map(Copy.without_others, copies))
            judgement = copies[0].judgement
            return record._replace(judgement=judgement, copies=copies, phrases=(), has_text=False)

        with self.reading():
            blocks = self._blocks()
        return sum(self._edit(block, without_them) for block in blocks)

    def _matches(self, query: Query) -> Iterator[Record]:
        for columns, rows in self.matching_rows(query):
            numbers = numbers_in(columns("figures"))
            for number in dict.fromkeys(numbers[row] for row in reversed(rows)):
                is_due = query.before is None or number < query.before
                if is_due and (seen := query.shown(self.record(number))):
                    yield seen

    def _blocks(self, before: int | None = None) -> range:
        (first,) = self.sql.execute("SELECT min(number) FROM records").fetchone()
        last = min(_last_number(self.sql), math.inf if before is None else before)
        return range(first // _BLOCK, int(last) // _BLOCK + 1) if first else range(0)

    def _column(self, block: int, name: str) -> bytes:
        query = "SELECT content FROM columns WHERE block = ? AND name = ?"
        content: bytes = self.sql.execute(query, [block, name]).fetchone()[0]
        return content

    def _namesakes(self, record: Record) -> list[Record]:
        rows = self.sql.execute(
            "SELECT record FROM records WHERE identity = ? ORDER BY number DESC LIMIT ?",
            [_key(record), _MOST_NAMESAKES],
        )
        return [decode(encoded) for (encoded,) in rows]

    def _put(self, record: Record) -> int:
        """Returns its block, whose columns are now out of date."""
        row = record.number, _key(record), encode(record)
        self.sql.execute("REPLACE INTO records VALUES (?, ?, ?)", row)
        return record.number // _BLOCK

    def _edit(self, block: int, edit: Callable[[Record], Record | None]) -> int:
        """Change or, with None, delete records. A block at a time, so that workers get a turn."""
        count = 0
        with self.writing():
            for record in _records_of(self.sql, block):
                if (edited := edit(record)) == record:
                    continue
                count += 1
                if edited:
                    self._put(edited)
                else:
                    self.sql.execute("DELETE FROM records WHERE number = ?", [record.number])
                if not (edited and edited.has_text):
                    self.sql.execute("DELETE FROM texts WHERE number = ?", [record.number])
            if count:
                _index(self.sql, [block])
        return count


def _key(record: Record) -> int | None:
    """None for a message that cannot be seen again."""
    return (
        short_identity(record.identity) if record.identity and record.frontend != "spamd" else None
    )


def _last_number(sql: sqlite3.Connection) -> int:
    """Also of a record that is gone, so that no id is given twice."""
    return int(sql.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()[0])


def _records_of(sql: sqlite3.Connection, block: int) -> list[Record]:
    query = "SELECT record FROM records WHERE number >= ? AND number < ?"
    return [decode(each) for (each,) in sql.execute(query, [block * _BLOCK, (block + 1) * _BLOCK])]


def _index(sql: sqlite3.Connection, blocks: Iterable[int]) -> None:
    """Store anew the columns of those that are full."""
    full = (_last_number(sql) + 1) // _BLOCK
    for block in (each for each in blocks if each < full):
        for table in ("blocks", "columns"):
            sql.execute(f"DELETE FROM {table} WHERE block = ?", [block])
        if records := _records_of(sql, block):
            times = [each.time for each in records]
            sql.execute("INSERT INTO blocks VALUES (?, ?, ?)", [block, min(times), max(times)])
            rows = [(block, *column) for column in columns_of(records).items()]
            sql.executemany("INSERT INTO columns VALUES (?, ?, ?)", rows)
