"""Raw mail to a `Message`. Never raises, and does bounded work on any input.

The wire copy and the delivered copy of a message give the same document and the same identity.
"""

from nbmilter.mail import delivery
from nbmilter.mail.blanks import without_fillers
from nbmilter.mail.body import GTUBE, read_body, thrift_for
from nbmilter.mail.decoding import decode_header, decode_shown_header
from nbmilter.mail.disguise import FILLERS, Unmasked, unmask
from nbmilter.mail.document import Document, Message, Site
from nbmilter.mail.fields import list_fields
from nbmilter.mail.header import MAX_VALUE_BYTES, message_header
from nbmilter.mail.identity import identity_of
from nbmilter.mail.mime import MAX_PARTS, find_parts
from nbmilter.mail.origin import read_origin
from nbmilter.mail.text import normalise

MAX_SUBJECT = 500
MAX_MESSAGE_ID = 250

_MAX_DATE = 200
_SEARCHED_FOR_GTUBE = 2**22


def read_message(raw: bytes, site: Site) -> Message:
    header = message_header(raw)
    subject, (shown, disguises) = _subjects(header.get(b"subject"), site)
    headers, received = list_fields(header, site)
    body = read_body(raw, find_parts(raw, header, MAX_PARTS // thrift_for(raw)), disguises)
    start = header.body_start
    return Message(
        Document(headers, received, shown, body.text, body.html, body.links, body.parts),
        identity=identity_of(raw, header, subject),
        message_id=normalise(header.get(b"message-id").decode(errors="replace"), MAX_MESSAGE_ID),
        is_gtube=body.has_gtube
        or raw.find(GTUBE.encode(), start, start + _SEARCHED_FOR_GTUBE) >= 0,
        origin=read_origin(header, site.trusted),
    )


def _untagged(subject: str, site: Site) -> str:
    return delivery.remove_subject_tag(normalise(subject, MAX_VALUE_BYTES), site)[:MAX_SUBJECT]


def _subjects(written: bytes, site: Site) -> tuple[str, Unmasked]:
    """The subject that the identity rests on, and the one that a person sees."""
    decoded = decode_header(written)
    subject = _untagged(decoded, site)
    has_raw_bytes = "\ufffd" in decoded or "\x1b" in decoded
    if decoded.isascii() and not has_raw_bytes:
        return subject, Unmasked(subject, [])
    shown = decode_shown_header(written) if has_raw_bytes else decoded
    shown, has_fillers = without_fillers(shown, MAX_VALUE_BYTES)
    text, disguises = unmask(subject if shown == decoded.strip() else _untagged(shown, site))
    return subject, Unmasked(text, disguises + [FILLERS] * has_fillers)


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
