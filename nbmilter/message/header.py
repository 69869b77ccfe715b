"""A block of header fields: where it ends, and the first field of each name."""

import re
from collections.abc import Iterable

from nbmilter.message import huge_header
from nbmilter.message.delivery import restore_lines

MAX_HEADER_BYTES = 16 * 2**20
"""What follows this much header is read as the body."""
MAX_VALUE_BYTES = 16_000
_MAX_SEARCHED_AGAIN = 2**18
_MAIL_FIELDS = (b"from", b"received", b"subject", b"message-id", b"return-path")

# Like Postfix, take the first line that is no header field as the start of the body.
_NAME = rb"[!-9;-~]{1,200}+[ \t]{0,20}+:"
_FIELD_START = re.compile(_NAME)
_END_OF_FIELDS = re.compile(rb"\n(?![ \t]|%b)" % _NAME)
_EMPTY_LINE = re.compile(rb"\n\r?\n")
_FIELD_END = re.compile(rb"\n(?![ \t])")
_MBOX_LINE = re.compile(rb">?From (?![ \t]*:)[^\n]*\n")


class Header:
    __slots__ = ("_lowered", "_written", "block", "body_start")

    def __init__(self, raw: bytes, start: int, limit: int = MAX_HEADER_BYTES) -> None:
        end = _end_of_fields(raw, start, start + limit) if _FIELD_START.match(raw, start) else start
        self._written = restore_lines(raw[start:end])
        self.body_start = end + raw.startswith(b"\n", end) + 2 * raw.startswith(b"\r\n", end)
        # RFC 5322 4.5 allows a space before the colon, and Postfix removes it.
        has_gaps = huge_header.may_hold(self._written, b" :")
        self.block = self._written.replace(b" :", b":") if has_gaps else self._written
        self._lowered = b"\n" + self.block.lower()

    def get(self, name: bytes) -> bytes:
        """The value of a field, still folded; empty if there is none. `name` is in lower case."""
        start = self._lowered.find(b"\n%b:" % name)
        return _value_at(self.block, start + len(name) + 1) if start >= 0 else b""

    def get_all(self, name: bytes, limit: int) -> tuple[list[bytes], bool]:
        """Every value of a field within `limit` bytes together, and whether that is all."""
        needle, values = b"\n%b:" % name, list[bytes]()
        start = self._lowered.find(needle)
        while start >= 0:
            values.append(_value_at(self.block, start + len(name) + 1, limit))
            if (limit := limit - len(values[-1]) - len(needle)) <= 0:
                return values, False
            start = self._lowered.find(needle, start + 1)
        return values, True

    def find_all(self, fields: re.Pattern[bytes]) -> list[tuple[bytes, bytes]]:
        """Names and values in lower case, for a pattern that `fields_pattern` made."""
        return fields.findall(self._lowered, 0, _MAX_SEARCHED_AGAIN)

    def is_of_mail(self) -> bool:
        """Whether it has a field which only mail has."""
        return any(map(self.get, _MAIL_FIELDS))

    def count(self, name: bytes) -> int:
        return self._lowered.count(b"\n%b:" % name)

    def get_exact(self, name: bytes) -> bytes:
        """As `get`, but unfolded, and with any space before a colon within the value."""
        value = self.get(name)
        if b":" in value and len(self._written) != len(self.block):
            field = re.compile(rb"(?im)^%b ?:" % name).search(self._written, 0, _MAX_SEARCHED_AGAIN)
            value = _value_at(self._written, field.end()) if field else value
        return value.replace(b"\n", b"")


def header_end(raw: bytes) -> int:
    """Where the empty line after the header starts; the message's length if there is none.

    Mail readers look this far for a field. Postfix, and so `Header`, may end the header earlier.
    """
    if raw.startswith((b"\n", b"\r\n")):
        return 0
    if empty_line := _EMPTY_LINE.search(raw, 0, huge_header.LARGE):
        return empty_line.start() + 1
    end = len(raw)
    for needle in (b"\n\r\n", b"\n\n") if end > huge_header.LARGE else ():
        for start, _ in huge_header.stretches_with(raw, needle, end):
            end = start + 1
            break
    return end


def fields_pattern(names: Iterable[bytes]) -> re.Pattern[bytes]:
    """Finds many fields in one pass."""
    return re.compile(rb"\n(%b):(.*+(?:\n[ \t].*+)*+)" % b"|".join(names))


def _end_of_fields(raw: bytes, start: int, stop: int) -> int:
    found = _END_OF_FIELDS.search(raw, start, min(stop, start + 2 * huge_header.LARGE))
    if found and found.end() - start <= huge_header.LARGE:
        return found.end()
    stop = min(stop, len(raw))
    return huge_header.end_of_fields(raw, start, stop) if stop - start > huge_header.LARGE else stop


def _value_at(block: bytes, start: int, limit: int = MAX_VALUE_BYTES) -> bytes:
    end = _FIELD_END.search(block, start, start + limit)
    return block[start : end.start() if end else start + limit]


def message_header(raw: bytes, start: int = 0, limit: int = MAX_HEADER_BYTES) -> Header:
    """The header of a whole message, which a mailbox may have put a "From " line before."""
    mbox_line = _MBOX_LINE.match(raw, start)
    return Header(raw, mbox_line.end() if mbox_line else start, limit)
