"""The parts of a message, found in one pass over its bytes, with no recursion and no copy.

Any boundary declared so far ends a part, so nesting costs nothing and a missing closing boundary
does no harm. Lines may end in CRLF or LF.
"""

import re
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from nbmilter.mail.decoding import decode_header, decode_text

MAX_PARTS = 4000
"""What follows this many parts is read as one plain text."""
MAX_HEADER_BYTES = 16 * 2**20
"""What follows this much header is read as the body."""
_MAX_BOUNDARY_LIKE_LINES = 200_000
_MAX_BOUNDARY = 256
_MAX_FIELD = 2000

# Like Postfix, take the first line that is no header field as the start of the body.
_FIELD_START = re.compile(rb"[!-9;-~]{1,200}[ \t]{0,20}:")
_HEADER_END = re.compile(rb"\n(?![ \t]|[!-9;-~]{1,200}[ \t]{0,20}:)")
_FIELD_END = re.compile(rb"\n(?![ \t])")
_MEDIA_TYPE = re.compile(rb"\s*([\w.+-]{1,40}/[\w.+-]{1,100})")
_TOKEN = re.compile(rb'[\s"]*([\w-]*)')
_PARAMETER = re.compile(
    rb"""[;\s](boundary|charset|name|filename)(\*\d{0,3}\*?)?\s*=\s*(?:"([^"]*)|([^;\s]*))""",
    re.IGNORECASE,
)
_MESSAGE_TYPES = (b"message/rfc822", b"message/global")


class Header:
    """A block of header fields at `start`, of which the first of each name can be looked up."""

    __slots__ = ("_lowered", "block", "body_start")

    def __init__(self, raw: bytes, start: int) -> None:
        end = start
        if _FIELD_START.match(raw, start):
            found = _HEADER_END.search(raw, start, start + MAX_HEADER_BYTES)
            end = found.end() if found else min(len(raw), start + MAX_HEADER_BYTES)
        self.block = raw[start:end]
        self._lowered = b"\n" + self.block.lower()
        self.body_start = end + raw.startswith(b"\n", end) + 2 * raw.startswith(b"\r\n", end)

    def get(self, name: bytes) -> bytes:
        """The value of a field, still folded, or nothing. `name` is in lower case."""
        start = self._lowered.find(b"\n%b:" % name)
        if start < 0:
            return b""
        start += len(name) + 1
        end = _FIELD_END.search(self.block, start)
        return self.block[start : end.start() if end else None]


class Part(NamedTuple):
    media_type: bytes
    charset: bytes
    encoding: bytes
    filename: str
    """For a forwarded message, its subject."""
    start: int
    end: int
    """The content is raw[start:end]. A container has none of its own."""


def find_parts(raw: bytes, header: Header) -> list[Part]:
    """Every part, containers included, in the order written. `header` is the message's own."""
    parts: list[Part] = []
    boundaries = _Boundaries(raw)
    is_forwarded = False
    while len(parts) < MAX_PARTS:
        content_type = header.get(b"content-type")[:_MAX_FIELD]
        declared = _MEDIA_TYPE.match(content_type)
        media_type = declared[1].lower() if declared else b"text/plain"
        parameters = _parameters(content_type + b";" + header.get(b"content-disposition"))
        encoding = _first_token(header.get(b"content-transfer-encoding"))
        start = header.body_start
        if is_forwarded:
            subject = decode_header(header.get(b"subject")[:_MAX_FIELD])
            parts.append(Part(b"message/subject", b"", b"", subject, start, start))
        is_forwarded = media_type in _MESSAGE_TYPES and encoding != b"base64"
        if is_forwarded:
            parts.append(Part(media_type, b"", b"", _filename(parameters), start, start))
            header = Header(raw, start)
            continue

        is_multipart = media_type.startswith(b"multipart/")
        if is_multipart:
            boundaries.declare(parameters.get(b"boundary", b""))
        end, next_start = boundaries.next_after(start)
        if is_multipart and next_start is not None:
            end = start  # No reader sees the preamble, unless no part follows it.
        charset = parameters.get(b"charset", b"")[:40]
        parts.append(Part(media_type, charset, encoding, _filename(parameters), start, end))
        if next_start is None:
            return parts
        header = Header(raw, next_start)
    return [*parts, Part(b"text/plain", b"", b"", "", header.body_start, len(raw))]


class _Boundaries:
    def __init__(self, raw: bytes) -> None:
        self._raw = raw
        self._opening: set[bytes] = set()
        self._lines_left = _MAX_BOUNDARY_LIKE_LINES

    def declare(self, boundary: bytes) -> None:
        if boundary:
            self._opening.add(boundary.rstrip()[:_MAX_BOUNDARY])

    def next_after(self, start: int) -> tuple[int, int | None]:
        """Where the content at `start` ends, and where the next part begins if there is one."""
        raw = self._raw
        end = len(raw)
        position = max(0, start - 1)
        while self._opening and self._lines_left:
            self._lines_left -= 1
            line_start = raw.find(b"\n--", position)
            if line_start < 0:
                break
            position = raw.find(b"\n", line_start + 3)
            if position < 0:
                position = len(raw)
            name = raw[line_start + 3 : min(position, line_start + 3 + _MAX_BOUNDARY)].rstrip()
            if name in self._opening:
                return max(start, min(end, line_start)), min(position + 1, len(raw))
            if name.endswith(b"--") and name[:-2] in self._opening:
                end = min(end, line_start)
        return max(start, end), None


def _first_token(value: bytes) -> bytes:
    token = _TOKEN.match(value)
    return token[1].lower() if token else b""


def _parameters(fields: bytes) -> dict[bytes, bytes]:
    """RFC 2045 5.1, with the continuations and charsets of RFC 2231 (which become UTF-8)."""
    plain: dict[bytes, bytes] = {}
    extended: dict[bytes, bytes] = {}
    for name, star, quoted, bare in _PARAMETER.findall(fields, 0, 2 * _MAX_FIELD):
        name = name.lower()
        if star:
            extended[name] = extended.get(name, b"") + (quoted or bare)
        else:
            plain.setdefault(name, quoted or bare)
    for name, value in extended.items():
        if value.count(b"'") >= 2:
            charset, _language, escaped = value.split(b"'", 2)
            value = decode_text(unquote_to_bytes(escaped), charset[:40]).encode(errors="replace")
        plain[name] = value
    return plain


def _filename(parameters: dict[bytes, bytes]) -> str:
    name = parameters.get(b"filename") or parameters.get(b"name")
    return decode_header(name) if name else ""
