"""Raw mail to a `Message`. Never raises, and does bounded work on any input.

The wire copy and the delivered copy of a message give the same document and the same identity.
"""

from collections.abc import Sequence
from itertools import repeat
from operator import attrgetter
from typing import NamedTuple

from nbmilter.message import delivery
from nbmilter.message.decoding import decode_header, decode_shown_header
from nbmilter.message.document import Document, Message, Sender, Site
from nbmilter.message.filter_traces import without_filter_tags
from nbmilter.message.header import MAX_VALUE_BYTES, Header, message_header
from nbmilter.message.identity import MAX_SUBJECT, identity_of
from nbmilter.message.route import SmtpFacts
from nbmilter.message.sender import read_sender
from nbmilter.message.text import normalise
from nbmilter.reading.body import GTUBE, Body, read_body, thrift_for
from nbmilter.reading.disguise import FILLERS, unmask, without_fillers
from nbmilter.reading.fields import Fields, list_fields
from nbmilter.reading.mime import MAX_PARTS, Part, find_parts

MAX_MESSAGE_ID = 250

_MAX_DATE = 200
_GTUBE = GTUBE.encode()
_SEARCHED_FOR_GTUBE = 2**22
_DISGUISES = attrgetter("disguises")


class _Subjects(NamedTuple):
    identifying: str
    shown: str
    """As a person sees it."""
    disguises: list[str]


def read_message(raw: bytes, site: Site, connection: SmtpFacts | None = None) -> Message:
    return read_messages([raw], site, connection)[0]


def read_messages(
    raws: Sequence[bytes], site: Site, connection: SmtpFacts | None = None
) -> list[Message]:
    """A seventh quicker than one at a time, as each step's code stays in the CPU's cache."""
    return read_with_parts(raws, site, connection)[0]


def read_with_parts(
    raws: Sequence[bytes], site: Site, connection: SmtpFacts | None = None
) -> tuple[list[Message], list[list[Part]]]:
    """With each message's parts, so that rules need not look for them again."""
    headers = list(map(message_header, raws))
    subjects = list(map(_subjects, headers, repeat(site)))
    fields = list(map(list_fields, headers, repeat(site)))
    senders = [read_sender(each, site.trusted, site.organisations, connection) for each in headers]
    parts = list(map(_parts, raws, headers))
    bodies = list(map(read_body, raws, parts, map(_DISGUISES, subjects)))
    return list(map(_message, raws, headers, subjects, fields, senders, bodies)), parts


def _parts(raw: bytes, header: Header) -> list[Part]:
    return find_parts(raw, header, MAX_PARTS // thrift_for(raw))


def _message(
    raw: bytes, header: Header, subjects: _Subjects, fields: Fields, sender: Sender, body: Body
) -> Message:
    start = header.body_start
    return Message(
        Document(*fields, subjects.shown, body.text, body.html, body.links, body.parts),
        identity_of(raw, header, subjects.identifying),
        normalise(header.get(b"message-id").decode(errors="replace"), MAX_MESSAGE_ID),
        body.has_gtube or raw.find(_GTUBE, start, start + _SEARCHED_FOR_GTUBE) >= 0,
        sender,
        header.is_of_mail(),
        body.attachments,
        body.is_read_whole,
    )


def _untagged(subject: str, site: Site) -> str:
    return delivery.remove_subject_tag(normalise(subject, MAX_VALUE_BYTES), site)[:MAX_SUBJECT]


def _subjects(header: Header, site: Site) -> _Subjects:
    written = header.get(b"subject")
    decoded = decode_header(written)
    subject = _untagged(decoded, site)
    has_raw_bytes = "\ufffd" in decoded or "\x1b" in decoded
    if decoded.isascii() and not has_raw_bytes:
        return _Subjects(subject, without_filter_tags(subject), [])
    shown = decode_shown_header(written) if has_raw_bytes else decoded
    shown, has_fillers = without_fillers(shown, MAX_VALUE_BYTES)
    text, disguises = unmask(subject if shown == decoded.strip() else _untagged(shown, site))
    return _Subjects(subject, without_filter_tags(text), disguises + [FILLERS] * has_fillers)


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
