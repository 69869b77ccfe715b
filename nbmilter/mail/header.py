"""A block of header fields: where it ends, and the first field of each name."""

import re

from nbmilter.mail.delivery import restore_lines

MAX_HEADER_BYTES = 16 * 2**20
"""What follows this much header is read as the body."""
MAX_VALUE_BYTES = 16_000

# Like Postfix, take the first line that is no header field as the start of the body.
_NAME = rb"[!-9;-~]{1,200}[ \t]{0,20}:"
_FIELD_START = re.compile(_NAME)
_HEADER_END = re.compile(rb"\n(?![ \t]|%b)" % _NAME)
_FIELD_END = re.compile(rb"\n(?![ \t])")
_MBOX_LINE = re.compile(rb">?From (?![ \t]*:)[^\n]*\n")


class Header:
    __slots__ = ("_lowered", "block", "body_start")

    def __init__(self, raw: bytes, start: int) -> None:
        end = start
        if _FIELD_START.match(raw, start):
            found = _HEADER_END.search(raw, start, start + MAX_HEADER_BYTES)
            end = found.end() if found else min(len(raw), start + MAX_HEADER_BYTES)
        self.block = restore_lines(raw[start:end])
        self.body_start = end + raw.startswith(b"\n", end) + 2 * raw.startswith(b"\r\n", end)
        if b" :" in self.block:
            # RFC 5322 4.5 allows a space before the colon, and Postfix removes it.
            self.block = self.block.replace(b" :", b":")
        self._lowered = b"\n" + self.block.lower()

    def get(self, name: bytes) -> bytes:
        """The value of a field, still folded; empty if there is none. `name` is in lower case."""
        start = self._lowered.find(b"\n%b:" % name)
        if start < 0:
            return b""
        start += len(name) + 1
        end = _FIELD_END.search(self.block, start, start + MAX_VALUE_BYTES)
        return self.block[start : end.start() if end else start + MAX_VALUE_BYTES]


def message_header(raw: bytes, start: int = 0) -> Header:
    """The header of a whole message, which a mailbox may have put a "From " line before."""
    mbox_line = _MBOX_LINE.match(raw, start)
    return Header(raw, mbox_line.end() if mbox_line else start)
