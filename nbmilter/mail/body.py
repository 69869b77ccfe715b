"""The text, markup, links and attachment names of a message's parts, within the scan budget."""

import re
from typing import NamedTuple

from nbmilter.mail import delivery
from nbmilter.mail.decoding import decode_text, decode_transfer
from nbmilter.mail.html import read_html
from nbmilter.mail.mime import Part
from nbmilter.mail.text import clip_lines, fair_share, normalise

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"

MAX_DECODED_BYTES = 2**20
MAX_READ_PARTS = 64
MAX_TEXT = 8000
MAX_MARKUP = 2000
MAX_HIDDEN_TEXT = 200
MAX_LINKS = 1000
MAX_PART_NAMES = 600

_READABLE_TYPES = (b"text/", b"multipart/", b"message/")
_LINK = re.compile(r"""://([^\s"'<>]{1,120})""")
_LONGEST_LINE = 1000


class Body(NamedTuple):
    text: str
    html: str
    links: str
    parts: str
    has_gtube: bool


def read_body(raw: bytes, parts: list[Part]) -> Body:
    readable = _first_and_last(
        [p for p in parts if p.end > p.start and p.media_type.startswith(_READABLE_TYPES)]
    )
    share = fair_share([part.end - part.start for part in readable], MAX_DECODED_BYTES)
    texts, hidden, markup, links = [], "", "", []
    has_gtube = False
    for part in readable:
        text = delivery.unquote_mbox(decode_text(_content(raw, part, share), part.charset))
        links += _LINK.findall(text)
        if part.media_type == b"text/html":
            page = read_html(text)
            # If all seems hidden, it is likelier that a style was misjudged.
            text = page.text if page.text.strip() else page.hidden_text
            hidden += page.hidden_text
            markup += page.markup
        has_gtube = has_gtube or GTUBE in text
        if text := normalise(text, MAX_TEXT):
            texts.append(text)

    names = [f"{part.media_type.decode()} {part.name}" for part in _first_and_last(parts)]
    return Body(
        clip_lines("\n".join(texts), MAX_TEXT),
        normalise(f"{normalise(hidden, MAX_HIDDEN_TEXT)} {markup}", MAX_MARKUP) if markup else "",
        normalise(" ".join(dict.fromkeys(links)), MAX_LINKS),
        normalise(" ".join(names), MAX_PART_NAMES) if len(parts) > 1 or parts[0].name else "",
        has_gtube,
    )


def _first_and_last(parts: list[Part]) -> list[Part]:
    half = MAX_READ_PARTS // 2
    return parts if len(parts) <= MAX_READ_PARTS else parts[:half] + parts[-half:]


def _content(raw: bytes, part: Part, share: int) -> bytes:
    """The decoded bytes of a part; of one larger than `share`, its beginning and its end."""
    spans = [(part.start, part.end)]
    if part.end - part.start > share:
        # Base64 can be resumed at the start of a line, or in one long line at any fourth byte.
        resume = part.end - share // 2
        resume -= (resume - part.start) % 4
        resume = raw.find(b"\n", resume, min(part.end, resume + _LONGEST_LINE)) + 1 or resume
        spans = [(part.start, part.start + share // 2), (resume, part.end)]
    pieces = [delivery.restore_lines(raw[start:end]) for start, end in spans]
    return b"\n".join([decode_transfer(piece, part.encoding) for piece in pieces])
