"""The text, markup, links and attachment names of a message's parts, within the scan budget."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from nbmilter.message import delivery
from nbmilter.message.decoding import decode_text, decode_transfer
from nbmilter.message.header import message_header
from nbmilter.message.text import fair_share, first_and_last, normalise
from nbmilter.reading import formats
from nbmilter.reading.css import Budget
from nbmilter.reading.disguise import MARKUP, as_seen
from nbmilter.reading.formats import Format, shown_parts
from nbmilter.reading.html import PageText, read_html
from nbmilter.reading.links import find_addresses, find_addresses_in_markup, list_addresses
from nbmilter.reading.mime import MESSAGE_TYPES, Part, find_parts, forwarded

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
_THRIFT_OF_EACH_TRY = (1, 4, 8)
_LETTER = re.compile(r"[^\W_]")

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
    attachments: tuple[str, ...]
    is_read_whole: bool


class _Source(NamedTuple):
    raw: bytes
    part: Part
    format: Format | None


class _ReadPart(NamedTuple):
    page: PageText
    addresses: list[str]


def read_body(raw: bytes, parts: list[Part], disguises: Iterable[str] = ()) -> Body:
    """`disguises` are those found elsewhere in the message, to be named with the body's own."""
    thrift = thrift_for(raw)
    sources = _with_messages_opened(_sources(raw, parts), MAX_DECODED_BYTES // thrift)
    budget = Budget(thrift)
    readings = _read_shown(sources, thrift, budget)
    texts = [each.page.text for each in readings]
    hidden = "".join([each.page.hidden_text for each in readings])
    markup = "".join([each.page.markup for each in readings])
    addresses = [address for each in readings for address in each.addresses]

    seen = as_seen(texts, MAX_TEXT)
    names = sorted({*disguises, *seen.disguises, *[MARKUP] * budget.is_spent})
    if len(sources) > 1 or parts[0].name:
        for _, part, _ in first_and_last(sources, MAX_READ_PARTS):
            names.append(f"{part.media_type.decode()} {part.name}")
    named = [part for _, part, _ in sources if part.name]
    # A forwarded message is named by its subject, and only some of its parts are looked for.
    attachments = tuple([part.name for part in named if part.media_type not in MESSAGE_TYPES])
    is_large = len(raw) > MAX_DECODED_BYTES or len(sources) > MAX_READ_PARTS
    return Body(
        seen.text,
        normalise(f"{normalise(hidden, MAX_HIDDEN_TEXT)} {markup}", MAX_MARKUP) if markup else "",
        list_addresses(addresses, MAX_LINKS) if addresses else "",
        normalise(" ".join(names), MAX_PART_NAMES) if names else "",
        any(GTUBE in text for text in texts),
        attachments,
        not is_large and len(attachments) == len(named),
    )


def _read_shown(sources: list[_Source], thrift: int, budget: Budget) -> list[_ReadPart]:
    """Where the alternative that is shown has no words, the next best is read as well."""
    parts = [source.part for source in sources]
    kinds = [source.format for source in sources]
    readings: dict[int, _ReadPart] = {}
    for divisor in _THRIFT_OF_EACH_TRY:
        shown = [at for at in shown_parts(parts, kinds) if at not in readings]
        shown = first_and_last(shown, MAX_READ_PARTS // divisor)
        sizes = [parts[at].end - parts[at].start for at in shown]
        share = fair_share(sizes, MAX_DECODED_BYTES // thrift // divisor)
        for at in shown:
            readings[at] = _read(sources[at], share, thrift * divisor * len(shown), budget)
        wordless = [at for at in shown if not _LETTER.search(readings[at].page.text)]
        if not wordless:
            break
        for at in wordless:
            kinds[at] = None
    return [readings[at] for at in sorted(readings)]


def _read(source: _Source, share: int, pages: int, budget: Budget) -> _ReadPart:
    text, html = _wording(source, share)
    addresses = find_addresses(text)
    if not html:
        return _ReadPart(PageText(text, "", ""), addresses)
    page = read_html(html, budget, pages)
    addresses += find_addresses_in_markup(html, pages)
    return _ReadPart(page._replace(text=text + page.text), addresses)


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
            container = forwarded(sources[at].part, header)
            parts = [part._replace(depth=container.depth + 1 + part.depth) for part in parts]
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
    return formats.join_flowed(text) if source.part.is_flowed else text, ""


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
