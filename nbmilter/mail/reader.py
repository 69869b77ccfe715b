"""Raw mail to a `Message`. Never raises, and does bounded work on any input.

The wire copy and the delivered copy of a message give the same document and the same identity.
"""

import hashlib

from nbmilter.mail import delivery
from nbmilter.mail.body import GTUBE, read_body
from nbmilter.mail.decoding import decode_header
from nbmilter.mail.document import Document, Message, Site
from nbmilter.mail.fields import list_fields
from nbmilter.mail.header import MAX_VALUE_BYTES, Header, message_header
from nbmilter.mail.mime import find_parts
from nbmilter.mail.text import normalise

MAX_SUBJECT = 500
MAX_MESSAGE_ID = 250

_MAX_DATE = 200
_WHITE_SPACE = b" \t\r\n"
_DIGESTED_AT_ONCE = 2**20


def read_message(raw: bytes, site: Site) -> Message:
    header = message_header(raw)
    subject = normalise(decode_header(header.get(b"subject")), MAX_VALUE_BYTES)
    subject = delivery.remove_subject_tag(subject, site)[:MAX_SUBJECT]
    headers, received = list_fields(header, site)
    body = read_body(raw, find_parts(raw, header))
    return Message(
        Document(
            headers,
            received,
            subject,
            body.text,
            body.html,
            body.links,
            body.parts,
        ),
        identity=_identity(raw, header, subject),
        message_id=normalise(header.get(b"message-id").decode(errors="replace"), MAX_MESSAGE_ID),
        is_gtube=body.has_gtube or raw.find(GTUBE.encode(), header.body_start) >= 0,
    )


def arrival_time(raw: bytes) -> float | None:
    """When the message arrived: the date of the newest Received field, else its Date."""
    from email.utils import mktime_tz, parsedate_tz  # Slow to import, and scanning never needs it.

    header = message_header(raw)
    for value in (header.get(b"received").rpartition(b";")[2], header.get(b"date")):
        try:
            if parsed := parsedate_tz(value[:_MAX_DATE].decode("latin-1")):
                return float(mktime_tz(parsed))
        except (ValueError, OverflowError, IndexError):
            continue
    return None


def _identity(raw: bytes, header: Header, subject: str) -> bytes:
    """White space is left out, since servers refold it, and `>`, since mailboxes add it."""
    digest = hashlib.sha256()
    for name in (b"from", b"date", b"message-id"):
        digest.update(header.get(name).translate(None, _WHITE_SPACE) + b"\n")
    digest.update(subject.encode().translate(None, _WHITE_SPACE) + b"\n")
    for start in range(header.body_start, len(raw), _DIGESTED_AT_ONCE):
        digest.update(raw[start : start + _DIGESTED_AT_ONCE].translate(None, _WHITE_SPACE + b">"))
    return digest.digest()[:16]
