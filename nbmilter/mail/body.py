"""The text, markup, links and attachment names of a message's parts, within the scan budget."""

from collections.abc import Iterable
from typing import NamedTuple

from nbmilter.mail import delivery, formats
from nbmilter.mail.decoding import decode_text, decode_transfer
from nbmilter.mail.disguise import as_seen
from nbmilter.mail.formats import Format
from nbmilter.mail.header import message_header
from nbmilter.mail.html import read_html
from nbmilter.mail.links import find_addresses, find_addresses_in_markup, list_addresses
from nbmilter.mail.mime import FlowedPart, Part, find_parts, forwarded
from nbmilter.mail.text import fair_share, first_and_last, normalise

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"

MAX_DECODED_BYTES = 2**20
MAX_READ_PARTS = 64
MAX_TEXT = 8000
MAX_MARKUP = 2000
MAX_HIDDEN_TEXT = 40
MAX_LINKS = 1000
MAX_PART_NAMES = 600

_HUGE_MESSAGE = 30 * 10**6
_THRIFT = 8

# For attached messages that must be decoded before their parts can be found.
_MAX_DEPTH = 3
_MAX_MESSAGES_A_LEVEL = 16
_MAX_PARTS_A_LEVEL = 400
_MAX_MESSAGE_HEADER = 2**15
_LONGEST_LINE = 1000


class Body(NamedTuple):
    text: str
    html: str
    links: str
    parts: str
    has_gtube: bool


class _Source(NamedTuple):
    raw: bytes
    part: Part
    format: Format | None


def read_body(raw: bytes, parts: list[Part], disguises: Iterable[str] = ()) -> Body:
    """`disguises` are those found elsewhere in the message, to be named with the body's own."""
    thrift = thrift_for(raw)
    sources = _with_messages_opened(_sources(raw, parts), MAX_DECODED_BYTES // thrift)
    readable = first_and_last([source for source in sources if source.format], MAX_READ_PARTS)
    share = fair_share(
        [part.end - part.start for _, part, _ in readable], MAX_DECODED_BYTES // thrift
    )
    pages = thrift * sum([source.format != "plain" for source in readable])
    texts, hidden, markup, addresses = [], "", "", []
    for source in readable:
        text, html = _wording(source, share)
        addresses += find_addresses(text)
        if html:
            addresses += find_addresses_in_markup(html, pages)
            page = read_html(html, pages)
            # If all seems hidden, it is likelier that a style was misjudged.
            text += page.text if page.text.strip() else page.hidden_text
            hidden += page.hidden_text
            markup += page.markup
        texts.append(text)

    seen = as_seen(texts, MAX_TEXT)
    names = sorted({*disguises, *seen.disguises})
    if len(sources) > 1 or parts[0].name:
        for _, part, _ in first_and_last(sources, MAX_READ_PARTS):
            names.append(f"{part.media_type.decode()} {part.name}")
    return Body(
        seen.text,
        normalise(f"{normalise(hidden, MAX_HIDDEN_TEXT)} {markup}", MAX_MARKUP) if markup else "",
        list_addresses(addresses, MAX_LINKS) if addresses else "",
        normalise(" ".join(names), MAX_PART_NAMES) if names else "",
        any(GTUBE in text for text in texts),
    )


def thrift_for(raw: bytes) -> int:
    """What the scan budget is divided by. A huge message has spent its time on its identity."""
    return _THRIFT if len(raw) > _HUGE_MESSAGE else 1


def _sources(raw: bytes, parts: list[Part]) -> list[_Source]:
    sources: list[_Source] = []
    attachments = []
    for part in parts:
        format_ = formats.declared_format(part) if part.end > part.start else None
        if part.end > part.start and not format_:
            attachments.append(len(sources))
        sources.append(_Source(raw, part, format_))
    for at in first_and_last(attachments, MAX_READ_PARTS):
        part = parts[at]
        opening = raw[part.start : min(part.end, part.start + formats.OPENING_BYTES)]
        sources[at] = _Source(raw, part, formats.attachment_format(part, _decoded(opening, part)))
    return sources


def _with_messages_opened(sources: list[_Source], budget: int) -> list[_Source]:
    """Any that are left are read as plain text."""
    for depth in range(_MAX_DEPTH):
        messages = [at for at, source in enumerate(sources) if source.format == "message"]
        if not messages:
            break
        messages = first_and_last(messages, _MAX_MESSAGES_A_LEVEL)
        sizes = [sources[at].part.end - sources[at].part.start for at in messages]
        share = fair_share(sizes, budget >> depth)
        for at in reversed(messages):
            raw = _content(sources[at], share)
            header = message_header(raw, limit=_MAX_MESSAGE_HEADER)
            parts = find_parts(raw, header, _MAX_PARTS_A_LEVEL // len(messages))
            container = forwarded(sources[at].part.media_type, header)
            sources[at : at + 1] = _sources(raw, [container, *parts])
    return sources


def _wording(source: _Source, share: int) -> tuple[str, str]:
    """The plain text of a part, and its markup."""
    is_markup = source.format in ("html", "svg")
    text = decode_text(_content(source, share), source.part.charset, is_markup=is_markup)
    text = delivery.unquote_mbox(text)
    if source.format == "svg":
        return "", text.replace("<![CDATA[", "").replace("]]>", "")
    if source.format == "html":
        return "", text
    if source.format == "calendar":
        return formats.calendar_wording(text)
    return formats.join_flowed(text) if isinstance(source.part, FlowedPart) else text, ""


def _content(source: _Source, share: int) -> bytes:
    """The decoded bytes of a part; of one larger than `share`, its beginning and its end."""
    raw, part, _ = source
    if part.end - part.start <= share:
        return _decoded(raw[part.start : part.end], part)
    # Base64 can be resumed at the start of a line, or in one long line at any fourth byte.
    resume = part.end - share // 2
    resume -= (resume - part.start) % 4
    resume = raw.find(b"\n", resume, min(part.end, resume + _LONGEST_LINE)) + 1 or resume
    beginning, end = raw[part.start : part.start + share // 2], raw[resume : part.end]
    return _decoded(beginning, part) + b"\n" + _decoded(end, part)


def _decoded(content: bytes, part: Part) -> bytes:
    return decode_transfer(delivery.restore_lines(content), part.encoding)
