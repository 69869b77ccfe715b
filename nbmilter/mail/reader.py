"""Raw mail to a `Message`. Never raises, and does bounded work on any input.

The wire copy and the delivered copy of a message give the same document and the same identity.
"""

import hashlib
import re

from nbmilter.mail import delivery
from nbmilter.mail.decoding import decode_header, decode_text, decode_transfer
from nbmilter.mail.document import Document, Message, Site
from nbmilter.mail.html import read_html
from nbmilter.mail.mime import Header, Part, find_parts
from nbmilter.mail.text import clip_lines, fair_share, normalise

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"

MAX_DECODED_BYTES = 2**20
MAX_TEXT_PARTS = 16
MAX_TEXT = 8000
MAX_MARKUP = 3000
MAX_HEADERS = 3000
MAX_FIELD = 200
MAX_RECEIVED = 1500
MAX_SUBJECT = 500
_MAX_LISTED_HEADER_BYTES = 2**17
_MBOX_LINE = re.compile(rb">?From [^\n]*\n")
_FOLD = re.compile(rb"\n[ \t]+")


def read_message(raw: bytes, site: Site) -> Message:
    header = _top_header(raw)
    subject = decode_header(delivery.restore_lines(header.get(b"subject")[:20_000]))
    subject = normalise(delivery.remove_subject_tag(normalise(subject, 20_000), site), MAX_SUBJECT)
    headers, received = _list_fields(header, site)
    parts = find_parts(raw, header)
    readable = [
        p for p in parts if p.end > p.start and p.media_type.startswith((b"text/", b"multipart/"))
    ][:MAX_TEXT_PARTS]
    share = fair_share([p.end - p.start for p in readable], MAX_DECODED_BYTES)
    texts, markup, links = [], [], []
    is_gtube = raw.find(GTUBE.encode(), header.body_start) >= 0
    for part in readable:
        text = delivery.unquote_mbox(_decode(raw, part, share))
        if part.media_type == b"text/html":
            page = read_html(text)
            text = page.text
            markup.append(page.markup)
            links += page.links
        is_gtube = is_gtube or GTUBE in text
        texts.append(normalise(text, MAX_TEXT))
    document = Document(
        headers,
        received,
        subject,
        clip_lines("\n".join(filter(None, texts)), MAX_TEXT),
        normalise("".join(markup), MAX_MARKUP),
    )
    message_id = header.get(b"message-id")
    digest = hashlib.sha256()
    for value in (header.get(b"from"), header.get(b"date"), message_id, subject.encode()):
        digest.update(value.translate(None, b" \t\r\n") + b"\n")
    digest.update(raw[header.body_start :].translate(None, b" \t\r\n>"))
    shown_id = normalise(message_id.decode(errors="replace"), MAX_SUBJECT)
    return Message(document, digest.digest()[:16], shown_id, is_gtube)


def _top_header(raw: bytes) -> Header:
    mbox_line = _MBOX_LINE.match(raw)
    return Header(raw, mbox_line.end() if mbox_line else 0)


def _decode(raw: bytes, part: Part, share: int) -> str:
    content = delivery.restore_lines(raw[part.start : min(part.end, part.start + share)])
    return decode_text(decode_transfer(content, part.encoding), part.charset)


def _list_fields(header: Header, site: Site) -> tuple[str, str]:
    fields, hops = [], []
    block = _FOLD.sub(b" ", delivery.restore_lines(header.block[:_MAX_LISTED_HEADER_BYTES]))
    for line in block.split(b"\n"):
        name, _, value = line.partition(b":")
        name = name.lower()
        if name == b"received":
            if hops or not delivery.is_own_hop(value, site):
                hops.append(value)
        elif not (
            name in delivery.DELIVERY_FIELDS
            or name.startswith(delivery.DELIVERY_PREFIXES)
            or name == b"subject"
        ):
            fields.append(line[:MAX_FIELD])
    return (
        normalise(decode_header(b"\n".join(fields)), MAX_HEADERS),
        normalise(b"\n".join(hops).decode(errors="replace"), 20_000)[-MAX_RECEIVED:],
    )


def arrival_time(raw: bytes) -> float | None:
    """When the message arrived: the date of the newest Received field, else its Date."""
    from email.utils import mktime_tz, parsedate_tz

    header = _top_header(raw)
    for value in (header.get(b"received").rpartition(b";")[2], header.get(b"date")):
        try:
            if parsed := parsedate_tz(value[:200].decode("latin-1")):
                return float(mktime_tz(parsed))
        except (ValueError, OverflowError, IndexError):
            continue
    return None
