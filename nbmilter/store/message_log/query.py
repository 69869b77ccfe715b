"""Which records are wanted and who may see them, and the columns in which that is looked up.

A text index would cost each message more than its record does, and would keep traces of erased
mail. So the log keeps each block of records a second time as columns, with a row for each copy.
Looking for some bytes in a column runs at the speed of memory.
"""

import contextlib
import re
import struct
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, compress, count, islice, repeat

from nbmilter.store.message_log.record import ACTIONS, FATES, VERDICTS, Copy, Record

FIGURES = {
    "number": "q",
    "time": "d",
    "identity": "q",
    "log_odds": "f",
    "verdict": "B",
    "action": "B",
    "fate": "B",
    "has_text": "B",
}
"""A row of the column `figures`. The other columns have a line of text for each row."""
_ROW = struct.Struct("<" + "".join(FIGURES.values()))
_VERDICT_AT, _ACTION_AT = _ROW.size - 4, _ROW.size - 3

Columns = Callable[[str], bytes]
"""Gives a block's column by its name."""

_ACCENTS = re.compile("[\u0300-\u036f]")
_IN_BRACKETS = re.compile(r"<([^<>]+@[^<>]+)>")
_ASCII_LABEL = re.compile(r"xn--[a-z0-9-]+")


@dataclass(frozen=True)
class Query:
    """Every filter must hold for one and the same copy. Those of text take any part of it."""

    sender: str = ""
    """In the envelope's address, in the address or the name in From, or in the login."""
    recipient: str = ""
    subject: str = ""
    since: float | None = None
    until: float | None = None
    """The first moment that is left out."""
    verdicts: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    id: str = ""
    """A whole id: the log's, the quarantine's, a queue id or a Message-ID."""
    viewer: str | None = None
    """The `user_key` of a user, who sees only their own copies. None is the admin."""
    limit: int | None = None
    before: int | None = None
    """For the next page, the `number` of the last record on this one."""

    def view(self, record: Record) -> Record | None:
        """The record as the viewer may see it, or None if it does not match."""
        return self.shown(record) if self.copies(record) else None

    def shown(self, record: Record) -> Record | None:
        """What the viewer may see of a record that the columns have matched."""
        if self.viewer is None:
            return record
        own = tuple(each for each in record.copies if self.viewer in each.users)
        if not own:
            return None
        if len(own) < len(record.copies):
            own = tuple(map(Copy.without_others, own))
        seen = record._replace(
            judgement=own[0].judgement, copies=own, login=None, next_queue_id=None
        )
        # Nor may a user find out the login by searching for it.
        return None if self.sender and record.login and not self.copies(seen) else seen

    def copies(self, record: Record) -> list[Copy]:
        """Those that match."""
        return [record.copies[row] for row in self.rows(columns_of([record]).__getitem__)]

    def rows(self, columns: Columns) -> Sequence[int]:
        """The rows of a block that match, in order."""
        found_in_all: set[int] | None = None
        for found in self._rows_of_each_filter(columns):
            found_in_all = found if found_in_all is None else found_in_all & found
            if not found_in_all:
                return ()
        figures = columns("figures")
        rows = sorted(found_in_all) if found_in_all else range(len(figures) // _ROW.size)
        times = memoryview(figures).cast("d")[1 :: _ROW.size // 8]
        if (since := self.since) is not None:
            rows = [row for row in rows if times[row] >= since]
        if (until := self.until) is not None:
            rows = [row for row in rows if times[row] < until]
        return rows

    def _rows_of_each_filter(self, columns: Columns) -> Iterator[set[int]]:
        """A column is read only once it is needed."""
        texts = (_lines_with(wanted, columns(name)) for name, wanted in self._texts)
        yield from islice(texts, 1)
        choices = (self.verdicts, VERDICTS, _VERDICT_AT), (self.actions, ACTIONS, _ACTION_AT)
        for chosen, names, at in choices:
            if chosen:
                is_chosen = bytes(name in chosen for name in names).ljust(256, b"\0")
                flags = columns("figures")[at :: _ROW.size].translate(is_chosen)
                yield set(compress(count(), flags))
        yield from texts

    @cached_property
    def at_any_time(self) -> "Query":
        return replace(self, since=None, until=None)

    @cached_property
    def _texts(self) -> list[tuple[str, bytes]]:
        """What to look for in which column. The longest is likely the rarest, and comes first."""
        addresses = {"recipient": self.recipient, "sender": self.sender}
        texts = [(name, _fold(_as_part(each))) for name, each in addresses.items() if each]
        if self.subject:
            texts.append(("subject", _fold(self.subject)))
        if self.id:
            texts.append(("ids", _whole([_bare(self.id)])))
        if self.viewer is not None:
            texts.append(("users", _whole([self.viewer])))
        return sorted(texts, key=lambda each: -len(each[1]))


def _lines_with(wanted: bytes, column: bytes) -> set[int]:
    """A text that folds to nothing, such as a lone accent, is found nowhere."""
    *before_each, _ = column.split(wanted) if wanted else [column]
    return set(accumulate(map(bytes.count, before_each, repeat(b"\n"))))


def columns_of(records: Iterable[Record]) -> dict[str, bytes]:
    figures, lines = [], []
    for record in records:
        others = map(_fold, (record.author_name, record.login or ""))
        sender = b"\t".join([_address(record.author), _address(record.sender), *others])
        subject, identity = _fold(record.subject), short_identity(record.identity)
        ids = record.id, *record.queue_ids, _bare(record.message_id or "")
        for copy in record.copies:
            verdict, action, log_odds = copy.judgement[:3]
            codes = VERDICTS.index(verdict), ACTIONS.index(action), FATES.index(copy.fate)
            figures.append(
                _ROW.pack(record.number, record.time, identity, log_odds, *codes, record.has_text)
            )
            all_ids = _whole(filter(None, (*ids, copy.held_as)))
            users = _whole(filter(None, copy.users))
            # Whoever looks for Ann's mail does not know that it went to ann+shop@.
            recipient = b"\t".join(map(_address, dict.fromkeys((copy.recipient, *copy.users[:1]))))
            lines.append((sender, subject, recipient, users, all_ids))
    names = "sender", "subject", "recipient", "users", "ids"
    texts = {name: b"\n".join([line[at] for line in lines]) for at, name in enumerate(names)}
    return {"figures": b"".join(figures), **texts}


def numbers_in(figures: bytes) -> Sequence[int]:
    return memoryview(figures).cast("q")[:: _ROW.size // 8]


def short_identity(identity: str) -> int:
    """Enough of it to tell a log's messages apart."""
    return int(identity[:15] or "0", 16)


def _fold(text: str) -> bytes:
    """One line, without letter case. Accents go too, as Greek and French capitals drop them."""
    if not text.isascii():
        plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
        text = unicodedata.normalize("NFC", plain).replace("ı", "i")
    return " ".join(text.lower().split()).encode(errors="replace")


def _address(address: str) -> bytes:
    """With an international domain also as people write it."""
    folded = _fold(address)
    if b"xn--" in folded:
        with contextlib.suppress(UnicodeError):
            written = _ASCII_LABEL.sub(lambda m: m[0].encode().decode("idna"), address.lower())
            return folded + b"\t" + _fold(written)
    return folded


def _as_part(address: str) -> str:
    """As it is pasted from a header or a log, `Ann <ann@host>`, or from a list, `*@host`."""
    pasted = _IN_BRACKETS.search(address)
    return (pasted[1] if pasted else address).strip('*" ')


def _whole(names: Iterable[str]) -> bytes:
    """Each between tabs, so that a part of one is not found. An empty name is found nowhere."""
    escaped = [each if each.isprintable() else ascii(each) for each in names]
    return ("\t" + "\t".join(escaped) + "\t").encode() if escaped else b""


def _bare(identifier: str) -> str:
    """As it is pasted from a log, `<id@host>` or `4F1A2B:`, or without the punctuation."""
    return identifier.strip("<>: \t")
