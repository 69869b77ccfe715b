"""The parts of a message, found in one pass over its bytes, with no recursion and no copy.

Any boundary declared so far ends a part, so nesting costs nothing and a missing closing boundary
does no harm. Lines may end in CRLF or LF.
"""

import re
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from nbmilter.mail.decoding import decode_header, decode_text
from nbmilter.mail.header import Header, message_header

MAX_PARTS = 4000
"""What follows this many parts is read as one plain text."""
_MAX_BOUNDARY_LIKE_LINES = 200_000
_MAX_BOUNDARY = 256
_MAX_PART_HEADER_BYTES = 2**20
_MAX_FIELD = 4000
_MAX_NAME = 600

_MEDIA_TYPE = re.compile(rb"\s*([\w.+-]{1,40}/[\w.+-]{1,100})")
_TOKEN = re.compile(rb"[\w-]+")
_PARAMETER = re.compile(
    rb"""[;\s](boundary|charset|name|filename)(\*\d{0,3}\*?)?\s*=\s*(?:"([^"]*)|([^;\s]*))""",
    re.IGNORECASE,
)
_MESSAGE_TYPES = (b"message/rfc822", b"message/global")


class Part(NamedTuple):
    media_type: bytes
    charset: bytes = b""
    encoding: bytes = b""
    name: str = ""
    """The name of an attachment, or the subject of a forwarded message."""
    start: int = 0
    end: int = 0
    """The content is raw[start:end]. A container has none of its own."""


def find_parts(raw: bytes, header: Header) -> list[Part]:
    """Every part, containers included, in the order written. `header` is the message's own."""
    parts: list[Part] = []
    boundaries = _Boundaries(raw)
    header_bytes = 0
    while len(parts) < MAX_PARTS and header_bytes < _MAX_PART_HEADER_BYTES:
        header_bytes += len(header.block) if parts else 0
        start = header.body_start
        media_type, parameters, encoding = _content_fields(header)
        if media_type in _MESSAGE_TYPES and encoding != b"base64":
            header = message_header(raw, start)
            parts.append(Part(media_type, name=decode_header(header.get(b"subject")[:_MAX_NAME])))
            continue

        is_multipart = media_type.startswith(b"multipart/")
        if is_multipart:
            boundaries.declare(parameters.get(b"boundary", b""))
        end, next_start = boundaries.next_after(start)
        if is_multipart and next_start is not None:
            end = start  # No reader sees the preamble, unless no part follows it.
        name = decode_header(
            (parameters.get(b"filename") or parameters.get(b"name", b""))[:_MAX_NAME]
        )
        parts.append(Part(media_type, parameters.get(b"charset", b""), encoding, name, start, end))
        if next_start is None:
            return parts
        header = Header(raw, next_start)
    return [*parts, Part(b"text/plain", start=header.body_start, end=len(raw))]


def _content_fields(header: Header) -> tuple[bytes, dict[bytes, bytes], bytes]:
    content_type = header.get(b"content-type")[:_MAX_FIELD]
    disposition = header.get(b"content-disposition")[:_MAX_FIELD]
    media_type = _MEDIA_TYPE.match(content_type)
    encoding = _TOKEN.search(header.get(b"content-transfer-encoding"))
    return (
        media_type[1].lower() if media_type else b"text/plain",
        _parameters(content_type + b";" + disposition),
        encoding[0].lower() if encoding else b"",
    )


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


def _parameters(fields: bytes) -> dict[bytes, bytes]:
    """RFC 2045 5.1, with the continuations and charsets of RFC 2231 (which become UTF-8)."""
    plain: dict[bytes, bytes] = {}
    extended: dict[bytes, bytes] = {}
    for name, star, quoted, bare in _PARAMETER.findall(fields):
        name = name.lower()
        if star:
            extended[name] = extended.get(name, b"") + (quoted or bare)
        else:
            plain.setdefault(name, quoted or bare)
    for name, value in extended.items():
        if value.count(b"'") >= 2:
            charset, _language, escaped = value.split(b"'", 2)
            value = decode_text(unquote_to_bytes(escaped), charset).encode(errors="replace")
        plain[name] = value
    return plain
