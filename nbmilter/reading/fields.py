"""A message's header as it reached the site, as text: a line for each field, within a budget."""

import functools
import re
from typing import NamedTuple

from nbmilter.message import delivery
from nbmilter.message.decoding import decode_header
from nbmilter.message.document import Site
from nbmilter.message.header import Header
from nbmilter.message.text import fair_share, normalise

MAX_HEADERS = 2000
MAX_FIELDS = 80
MAX_FIELD = 200
MAX_RECEIVED = 1000

_MAX_LISTED_BYTES = 2**18
_MAX_FIELD_BYTES = 800
_FOLD = re.compile(rb"\n[ \t]+")
_SPACES = re.compile(rb"   *")  # Two spaces as a literal prefix make the search quick.
_CONTROLS = bytes([*range(10), *range(11, 32), 127])
_CONTROLS_TO_SPACES = bytes.maketrans(_CONTROLS, b" " * len(_CONTROLS))


class Fields(NamedTuple):
    headers: str
    received: str


def list_fields(header: Header, site: Site) -> Fields:
    fields: list[bytes] = []
    hops: list[bytes] = []
    for line in _FOLD.sub(b" ", header.block[:_MAX_LISTED_BYTES]).splitlines():
        name, _, value = line.partition(b":")
        kind = _kind(name)
        if kind == "sender's":
            fields.append(line[:_MAX_FIELD_BYTES])
        elif kind == "hop" and (hops or not delivery.is_own_hop(value, site)):
            hops.append(value[:_MAX_FIELD_BYTES].strip())
    return Fields(_within_budget(fields), _as_text(hops[-MAX_FIELDS:])[-MAX_RECEIVED:])


def may_lack_fields(headers: str, name: str) -> bool:
    """Whether the budget may have cut or dropped a field of this lower-case name."""
    lines = headers.lower().split("\n")
    is_full = len(headers) + 2 * len(lines) >= MAX_HEADERS
    share = max(map(len, lines)) if is_full else MAX_FIELD
    own = (line for line in lines if line.startswith(f"{name}:"[:share]))
    return len(lines) >= MAX_FIELDS or any(len(line) >= share for line in own)


@functools.lru_cache(maxsize=1024)
def _kind(name: bytes) -> str:
    name = name.lower().rstrip()
    if name == b"received":
        return "hop"
    return "left out" if name == b"subject" or delivery.is_delivery_field(name) else "sender's"


def _within_budget(fields: list[bytes]) -> str:
    """Long fields are cut first, so that signatures leave room for From and Message-ID."""
    if len(fields) > MAX_FIELDS:
        fields = fields[: MAX_FIELDS // 2] + fields[-MAX_FIELDS // 2 :]
    text = _as_text(fields)
    lines = text.split("\n")
    share = MAX_FIELD
    if len(text) > MAX_HEADERS:
        share = min(share, fair_share([len(line) for line in lines], MAX_HEADERS - len(lines)))
    return "\n".join([line[:share] for line in lines])


def _as_text(lines: list[bytes]) -> str:
    """A line for each, decoded and normalised. Nearly all are ASCII, which needs neither."""
    joined = b"\n".join(lines)
    if not joined.isascii() or b"=?" in joined:
        joined = b"\n".join([_decoded(line) for line in lines])
    return _SPACES.sub(b" ", joined.translate(_CONTROLS_TO_SPACES)).decode()


def _decoded(line: bytes) -> bytes:
    if line.isascii() and b"=?" not in line:
        return line
    return normalise(decode_header(line), _MAX_FIELD_BYTES).encode()
