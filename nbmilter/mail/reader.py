"""Raw mail to a `Message`. Never raises, and does bounded work on any input.

The wire copy and the delivered copy of a message give the same document and the same identity.
"""

import hashlib

from nbmilter.mail import delivery
from nbmilter.mail.body import GTUBE, read_body
from nbmilter.mail.decoding import decode_header
from nbmilter.mail.document import Document, Message, Site
from nbmilter.mail.header import MAX_VALUE_BYTES, Header, message_header
from nbmilter.mail.mime import find_parts
from nbmilter.mail.text import fair_share, normalise

MAX_SUBJECT = 500
MAX_HEADERS = 2000
MAX_FIELDS = 80
MAX_FIELD = 200
MAX_RECEIVED = 1500

_MAX_LISTED_BYTES = 2**18
_MAX_FIELD_BYTES = 800
_WHITE_SPACE = b" \t\r\n"
_DIGESTED_AT_ONCE = 2**20


def read_message(raw: bytes, site: Site) -> Message:
    header = message_header(raw)
    subject = normalise(decode_header(header.get(b"subject")), MAX_VALUE_BYTES)
    subject = delivery.remove_subject_tag(subject, site)[:MAX_SUBJECT]
    fields, hops = _sender_fields(header, site)
    body = read_body(raw, find_parts(raw, header))
    return Message(
        Document(
            _list_fields(fields),
            _list_hops(hops),
            subject,
            body.text,
            body.html,
            body.links,
            body.parts,
        ),
        identity=_identity(raw, header, subject),
        message_id=normalise(header.get(b"message-id").decode(errors="replace"), MAX_FIELD),
        is_gtube=body.has_gtube or raw.find(GTUBE.encode(), header.body_start) >= 0,
    )


def arrival_time(raw: bytes) -> float | None:
    """When the message arrived: the date of the newest Received field, else its Date."""
    from email.utils import mktime_tz, parsedate_tz  # Slow to import, and scanning never needs it.

    header = message_header(raw)
    for value in (header.get(b"received").rpartition(b";")[2], header.get(b"date")):
        try:
            if parsed := parsedate_tz(value[:MAX_FIELD].decode("latin-1")):
                return float(mktime_tz(parsed))
        except (ValueError, OverflowError, IndexError):
            continue
    return None


def _sender_fields(header: Header, site: Site) -> tuple[list[bytes], list[bytes]]:
    """The header as it reached the site, unfolded: Received values apart, and without Subject."""
    fields: list[bytes] = []
    hops: list[bytes] = []
    unfolded = header.block[:_MAX_LISTED_BYTES].replace(b"\t", b" ").replace(b"\n ", b" ")
    for line in unfolded.splitlines():
        name, _, value = line.partition(b":")
        name = name.lower()
        if name == b"received":
            if hops or not delivery.is_own_hop(value, site):
                hops.append(value)
        elif name != b"subject" and not (
            name in delivery.DELIVERY_FIELDS or name.startswith(delivery.DELIVERY_PREFIXES)
        ):
            fields.append(line)
    return fields, hops


def _list_fields(fields: list[bytes]) -> str:
    """Long fields are cut first, so that signatures leave room for From and Message-ID."""
    if len(fields) > MAX_FIELDS:
        fields = fields[: MAX_FIELDS // 2] + fields[-MAX_FIELDS // 2 :]
    lines = _as_lines(fields)
    share = min(MAX_FIELD, fair_share([len(line) for line in lines], MAX_HEADERS - len(lines)))
    return "\n".join([line[:share] for line in lines])


def _list_hops(hops: list[bytes]) -> str:
    return "\n".join(_as_lines(hops[-MAX_FIELDS:]))[-MAX_RECEIVED:]


def _as_lines(fields: list[bytes]) -> list[str]:
    lines = [
        b" ".join(field[:_MAX_FIELD_BYTES].split()).decode(errors="replace") for field in fields
    ]
    return [
        line
        if line.isascii() and line.isprintable() and "=?" not in line
        else normalise(decode_header(line.encode()), _MAX_FIELD_BYTES)
        for line in lines
    ]


def _identity(raw: bytes, header: Header, subject: str) -> bytes:
    """White space is left out, since servers refold it, and `>`, since mailboxes add it."""
    digest = hashlib.sha256()
    for name in (b"from", b"date", b"message-id"):
        digest.update(header.get(name).translate(None, _WHITE_SPACE) + b"\n")
    digest.update(subject.encode().translate(None, _WHITE_SPACE) + b"\n")
    for start in range(header.body_start, len(raw), _DIGESTED_AT_ONCE):
        digest.update(raw[start : start + _DIGESTED_AT_ONCE].translate(None, _WHITE_SPACE + b">"))
    return digest.digest()[:16]
