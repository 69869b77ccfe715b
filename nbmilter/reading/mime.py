"""The parts of a message, found in one pass over its bytes, with no recursion and no copy.

The boundary of any container that is still open ends a part, so a missing closing boundary does no
harm. Lines may end in CRLF or LF.
"""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from nbmilter.message.decoding import decode_header, decode_labelled
from nbmilter.message.header import MAX_HEADER_BYTES, Header, message_header

MAX_PARTS = 4000
"""What follows this many parts is read as one plain text."""
MESSAGE_TYPES = (b"message/rfc822", b"message/global")

# Each of these allowances is for one part, and the parts pool them.
_BOUNDARY_LIKE_LINES = 5
_HEADER_BYTES = 64
_SEARCHED_BYTES = 4000

_SEARCHED_AT_ONCE = 2**16
_SEARCHED_AT_THE_END = 2**15
_MAX_BOUNDARY = 256
_MAX_PART_HEADER = 2**16
_MAX_FIELD = 4000
_MAX_NAME = 600

# RFC 2045 5.1. `|(?!)` is for Python before 3.11.5: see docs/architecture.md.
_COMMENT = rb"\((?:[^()\\]++|\\.|\([^()]*+\)|(?!))*+\)"
_BLANKS = rb"(?:\s++|%b|(?!))*+" % _COMMENT
_QUOTED = rb""""((?:[^"\\]++|\\.?)*+)"?"""
_MEDIA_TYPE = re.compile(rb"%b([\w.+-]{1,40})\s*/\s*([\w.+-]{1,100})" % _BLANKS)
_TOKEN = re.compile(rb"%b\"?([\w-]+)" % _BLANKS)
_PARAMETER = re.compile(
    rb"""([^\s;="(*]++)(\*\d{0,3}\*?)?%b=%b(?:%b|((?:[^;\s]++|\s++(?!\(|[\w*-]++=)|(?!))*+))"""
    rb"""|[^\s;="(]++|%b|"(?:[^"\\]++|\\.?)*+"?|\([^;]*+""" % (_BLANKS, _BLANKS, _QUOTED, _COMMENT)
)
_ESCAPE = re.compile(rb"""\\(["\\])""")
_ENCODINGS = (b"base64", b"quoted-printable")


class Part(NamedTuple):
    media_type: bytes
    charset: bytes = b""
    encoding: bytes = b""
    name: str = ""
    """The name of an attachment, or the subject of a forwarded message."""
    is_attachment: bool = False
    """Its disposition says so."""
    is_flowed: bool = False
    """Text with format=flowed and delsp=yes, whose lines may break inside a word."""
    parameters: Mapping[bytes, bytes] = {}
    """Those of its Content-Type."""
    content_id: bytes = b""
    depth: int = 0
    """How many containers it lies in."""
    start: int = 0
    end: int = 0
    """The content is raw[start:end]. A container has none of its own."""
    header: Header | None = None
    is_cut: bool = False
    """A bound was met here, so there may be parts that were not found."""


def find_parts(
    raw: bytes, header: Header, limit: int = MAX_PARTS, *, opens_messages: bool = True
) -> list[Part]:
    """Every part, containers included, in the order written. `header` is the message's own.

    A forwarded message is one part, with content, if it is encoded or `opens_messages` is false.
    """
    parts: list[Part] = []
    boundaries = _Boundaries(raw, limit)
    header_bytes_left = max(limit * _HEADER_BYTES, _MAX_FIELD)
    default_type, depth = b"text/plain", 0
    while len(parts) < limit and header_bytes_left > 0:
        header_bytes_left -= len(header.block) if parts else 0
        start = header.body_start
        described = _described(
            header.get_exact(b"content-type")[:_MAX_FIELD],
            header.get_exact(b"content-disposition")[:_MAX_FIELD],
            header.get(b"content-transfer-encoding")[:_MAX_FIELD],
            default_type,
        )
        media_type = described.media_type
        if opens_messages and media_type in MESSAGE_TYPES and described.encoding not in _ENCODINGS:
            header, default_type = message_header(raw, start, _MAX_PART_HEADER), b"text/plain"
            parts.append(forwarded(described._replace(depth=depth), header))
            depth += 1
            continue

        is_multipart = media_type.startswith(b"multipart/")
        if is_multipart:
            boundaries.open(described, depth)
        end, following = boundaries.next_after(start)
        if is_multipart and following and following.depth > depth:
            end = start  # No reader sees the preamble, unless no part follows it.
        content_id = header.get(b"content-id").strip() if depth else b""
        is_cut = boundaries.has_skipped or _is_overlong(header, is_first=not parts)
        parts.append(Part(*described[:7], content_id, depth, start, end, header, is_cut))
        if following is None:
            return parts
        header = Header(raw, following.start, _MAX_PART_HEADER)
        default_type, depth = following.default_type, following.depth
    return [*parts, Part(b"text/plain", start=header.body_start, end=len(raw), is_cut=True)]


def file_names(field: bytes) -> list[bytes]:
    """Each name that a Content-Type or Content-Disposition gives. Readers choose differently."""
    field = field.replace(b"\n", b"")
    parameters = _parameters(field)
    names = [parameters[key] for key in (b"filename", b"name") if key in parameters]
    if field.lower().count(b"name") > 1:
        given = _PARAMETER.findall(field)
        names += [
            quoted or bare
            for key, star, quoted, bare in given
            if not star and key.lower() in (b"filename", b"name")
        ]
    return names


def _is_overlong(header: Header, is_first: bool) -> bool:
    if len(header.block) <= _MAX_FIELD:
        return False
    fields = map(header.get, (b"content-type", b"content-transfer-encoding"))
    most = MAX_HEADER_BYTES if is_first else _MAX_PART_HEADER
    return len(header.block) > most // 2 or any(len(each) > _MAX_FIELD for each in fields)


def forwarded(part: Part, header: Header) -> Part:
    """The part as the container of the message that has this header."""
    return part._replace(name=decode_header(header.get(b"subject")[:_MAX_NAME]), start=0, end=0)


@functools.lru_cache(maxsize=256)
def _described(
    content_type: bytes, disposition: bytes, transfer_encoding: bytes, default_type: bytes
) -> Part:
    media_type, encoding = _MEDIA_TYPE.match(content_type), _TOKEN.match(transfer_encoding)
    parameters = _parameters(content_type[media_type.end() if media_type else 0 :])
    name = _parameters(disposition).get(b"filename") or parameters.get(b"name", b"")
    flow = parameters.get(b"format", b"").lower(), parameters.get(b"delsp", b"").lower()
    return Part(
        b"/".join(media_type.groups()).lower() if media_type else default_type,
        parameters.get(b"charset", b""),
        encoding[1].lower() if encoding else b"",
        decode_header(name)[-_MAX_NAME:],  # The end of a long name says how it is opened.
        disposition.lstrip().lower().startswith(b"attachment"),
        flow == (b"flowed", b"yes"),
        parameters,
    )


class _NextPart(NamedTuple):
    start: int
    depth: int
    default_type: bytes


class _Container(NamedTuple):
    boundary: bytes
    depth: int
    is_digest: bool


class _Boundaries:
    def __init__(self, raw: bytes, parts: int) -> None:
        self._raw = raw
        self._open: list[_Container] = []
        self._places: dict[bytes, list[int]] = {}
        """For each boundary, which of the open containers have it."""
        self._lines_left = parts * _BOUNDARY_LIKE_LINES
        self._bytes_left = parts * _SEARCHED_BYTES
        self._last_stretch = len(raw) - _SEARCHED_AT_THE_END * parts // MAX_PARTS
        self.has_skipped = False

    def open(self, part: Part, depth: int) -> None:
        if boundary := part.parameters.get(b"boundary", b"").rstrip()[:_MAX_BOUNDARY]:
            self._places.setdefault(boundary, []).append(len(self._open))
            self._open.append(_Container(boundary, depth, part.media_type == b"multipart/digest"))

    def next_after(self, start: int) -> tuple[int, _NextPart | None]:
        """Where the content at `start` ends, and any part that follows it."""
        raw = self._raw
        end = len(raw)
        position = max(0, start - 1)
        while self._open and (line_start := self._next_dashes(position)) >= 0:
            position = raw.find(b"\n", line_start + 3)
            if position < 0:
                position = len(raw)
            name = raw[line_start + 3 : min(position, line_start + 3 + _MAX_BOUNDARY)].rstrip()
            if places := self._places.get(name):
                self._close_from(places[-1] + 1)
                _, depth, is_digest = self._open[-1]
                default_type = MESSAGE_TYPES[0] if is_digest else b"text/plain"  # RFC 2046 5.1.5
                following = _NextPart(min(position + 1, len(raw)), depth + 1, default_type)
                return max(start, min(end, line_start)), following
            if name.endswith(b"--") and (places := self._places.get(name[:-2])):
                self._close_from(places[-1])
                end = min(end, line_start)
        return max(start, end), None

    def _close_from(self, place: int) -> None:
        while len(self._open) > place:
            self._places[self._open.pop().boundary].pop()

    def _next_dashes(self, position: int) -> int:
        """The LF before the next line that starts with two dashes, or -1."""
        raw = self._raw
        self._lines_left -= 1
        while self._lines_left > 0 and self._bytes_left > 0:
            # One byte is found many times faster than three, and base64 has no dash.
            dash = raw.find(b"-", position + 1)
            if dash < 0:
                return -1
            if raw.startswith(b"\n--", dash - 1):
                return dash - 1
            found = raw.find(b"\n--", dash - 1, dash + _SEARCHED_AT_ONCE)
            if found >= 0:
                self._bytes_left -= found - dash
                return found
            self._bytes_left -= _SEARCHED_AT_ONCE
            position = dash + _SEARCHED_AT_ONCE - 2
        self.has_skipped |= position < self._last_stretch
        return raw.find(b"\n--", max(position, self._last_stretch))


def _parameters(field: bytes) -> dict[bytes, bytes]:
    """RFC 2045 5.1, with the continuations and charsets of RFC 2231 (which become UTF-8)."""
    if b"=" not in field:
        return {}
    plain: dict[bytes, bytes] = {}
    extended: dict[bytes, dict[int, tuple[bytes, bool]]] = {}
    for name, star, quoted, bare in _PARAMETER.findall(field):
        if not name:
            continue
        value = (_ESCAPE.sub(rb"\1", quoted) if b"\\" in quoted else quoted) or bare.strip()
        if star:
            sections = extended.setdefault(name.lower(), {})
            sections.setdefault(int(star.strip(b"*") or 0), (value, star.endswith(b"*")))
        else:
            plain.setdefault(name.lower(), value)
    for name, sections in extended.items():
        plain[name] = _joined([sections[number] for number in sorted(sections)])
    return plain


def _joined(sections: list[tuple[bytes, bool]]) -> bytes:
    """Each section is a value, and whether it is percent-encoded."""
    charset = b""
    first, is_encoded = sections[0]
    if is_encoded and first.count(b"'") >= 2:
        charset, _language, first = first.split(b"'", 2)
    sections[0] = first, is_encoded
    value = b"".join([unquote_to_bytes(text) if encoded else text for text, encoded in sections])
    return decode_labelled(value, charset).encode(errors="replace")
