"""What each part of a message is, whatever type it claims, and which parts a mail reader shows.

Spam puts innocent text where nobody sees it, to dilute its own. Of a multipart/alternative, readers
show one part: the HTML if there is any, and the last among equals. Of a multipart/related they show
the root page, and the other parts are its pictures and styles. They offer an invitation or an
attached file beside the text, so those count too.
"""

import re
from collections.abc import Sequence
from typing import Literal

from nbmilter.message.decoding import decode_marked
from nbmilter.reading.mime import MESSAGE_TYPES, Part

Format = Literal["plain", "html", "svg", "calendar", "message"]

OPENING_BYTES = 1000
"""So much of a part is enough to tell its format."""

_BY_TYPE: dict[bytes, Format] = {
    b"text/html": "html",
    b"text/x-amp-html": "html",
    b"application/xhtml+xml": "html",
    b"image/svg+xml": "svg",
    b"text/calendar": "calendar",
    b"text/x-vcalendar": "calendar",
    b"application/ics": "calendar",
    **dict.fromkeys(MESSAGE_TYPES, "message"),
}
_BY_EXTENSION: dict[str, Format] = {
    **dict.fromkeys(["htm", "html", "shtm", "shtml", "xht", "xhtml", "hta"], "html"),
    **dict.fromkeys(["ics", "ical", "vcs"], "calendar"),
    **dict.fromkeys(["eml", "mht", "mhtml"], "message"),
    "svg": "svg",
}
_BY_OPENING: dict[Format, re.Pattern[str]] = {
    "svg": re.compile(r"\s*(?:<[?!][^>]*>\s*)*<svg\b", re.IGNORECASE),
    "html": re.compile(
        r"\s*(?:<[?!][^>]*>\s*)*"
        r"<(?:!doctype html|(?:html|head|body|meta|script|div|p|table|form|a|h1)[\s>])",
        re.IGNORECASE,
    ),
    "calendar": re.compile(r"\s*BEGIN:VCALENDAR", re.IGNORECASE),
    "message": re.compile(
        r"(?=(?:received|return-path|delivered-to|mime-version|message-id|date|from|to|subject):)"
        r"(?:.+\n)+?(?:received|mime-version|message-id|content-type|from|subject):",
        re.IGNORECASE,
    ),
}
_BINARY = re.compile(r"%PDF-|[^\0]*\0")
_TEXT_TYPES = (b"text/", b"multipart/", b"message/")

_FOLD = re.compile(r"\n[ \t]")
_CALENDAR_WORDING = re.compile(
    r"""\n(?:SUMMARY|DESCRIPTION|LOCATION|COMMENT|CONTACT|URL|(X-ALT-DESC))"""
    r"""(?:;(?:[^:"\n]++|"[^"\n]*+"|(?!))*+)?:(.*)""",
    re.IGNORECASE,
)
_CALENDAR_ESCAPES = {"\\\\": "\0", "\\n": " ", "\\N": " ", "\\,": ",", "\\;": ";", "\0": "\\"}
_SOFT_BREAK = re.compile(r" \n(?<!\n-- \n)(?:>+ ?| )?")

_NOTHING, _OTHER, _PLAIN, _HTML = range(4)
_PREFERENCES = {b"text/plain": _PLAIN, b"text/html": _HTML}
_NO_PARENT = -1


def declared_format(part: Part) -> Format | None:
    """None for an attachment, or for a type that is not text: their content has a say."""
    if part.name or not part.media_type.startswith(_TEXT_TYPES):
        return None
    return _BY_TYPE.get(part.media_type, "plain")


def attachment_format(part: Part, opening: bytes) -> Format | None:
    """Mail readers open an attachment by its name. None if it is not one that we read."""
    start = decode_marked(opening) or opening.decode("latin-1")
    is_text = part.media_type.startswith(_TEXT_TYPES)
    extension = part.name.rstrip(". ").rpartition(".")[2].lower()
    named = _BY_EXTENSION.get(extension) or _BY_TYPE.get(part.media_type)
    for format_, pattern in _BY_OPENING.items():
        if pattern.match(start) and (named or not is_text or format_ != "message"):
            return format_
    if start.startswith("%PDF-") or (not is_text and _BINARY.match(start)):
        return None
    return named or ("plain" if is_text or extension == "txt" else None)


def calendar_wording(calendar: str) -> tuple[str, str]:
    """The text that an invitation shows (RFC 5545 3.1 and 3.3.11), and any in HTML."""
    properties = _CALENDAR_WORDING.findall(_FOLD.sub("", calendar.replace("\r\n", "\n")))
    plain = " ".join([value for is_html, value in properties if not is_html])
    html = " ".join([value for is_html, value in properties if is_html])
    for escape, character in _CALENDAR_ESCAPES.items():
        plain, html = plain.replace(escape, character), html.replace(escape, character)
    return plain if properties else calendar, html


def join_flowed(text: str) -> str:
    """RFC 3676 4.2: with DelSp, the space before a soft line break is no part of the text."""
    return _SOFT_BREAK.sub("", text.replace("\r\n", "\n"))


def shown_parts(parts: Sequence[Part], formats: Sequence[Format | None]) -> list[int]:
    """The index of each part to read. A part whose format is None has nothing to read."""
    if len(parts) == 1:
        return [0] if formats[0] else []
    parents = _parents(parts)
    children: dict[int, list[int]] = {}
    for at, parent in enumerate(parents):
        children.setdefault(parent, []).append(at)

    # A container is as good as the best part in it.
    ranks = list(map(_rank, parts, formats))
    for at in reversed(range(len(parts))):
        if (parent := parents[at]) != _NO_PARENT:
            is_multipart = parts[parent].media_type.startswith(b"multipart/")
            ranks[parent] = max(
                ranks[parent], ranks[at] if is_multipart else min(ranks[at], _OTHER)
            )

    shown = set(children[_NO_PARENT])
    for at, part in enumerate(parts):
        if at in shown and (inner := children.get(at)):
            body = _body_among(inner, part, parts, ranks)
            invitations = [each for each in inner if formats[each] == "calendar"]
            shown.update(inner if body is None else [body, *invitations[-1:]])
            # Readers offer an attached page or message wherever it stands.
            shown.update(each for each in inner if _is_file(parts[each], formats[each]))
    return [at for at in sorted(shown) if formats[at]]


def _parents(parts: Sequence[Part]) -> list[int]:
    parents, ancestors = [], [_NO_PARENT]
    for at, part in enumerate(parts):
        del ancestors[part.depth + 1 :]
        parents.append(ancestors[-1])
        ancestors.append(at)
    return parents


def _rank(part: Part, format_: Format | None) -> int:
    if format_ in (None, "calendar"):
        return _NOTHING
    return _OTHER if part.is_attachment else _PREFERENCES.get(part.media_type, _OTHER)


def _body_among(
    inner: list[int], container: Part, parts: Sequence[Part], ranks: list[int]
) -> int | None:
    """The one part that the container shows. None if it shows them all."""
    if container.media_type == b"multipart/alternative":
        return max(reversed(inner), key=ranks.__getitem__)
    if container.media_type == b"multipart/related":
        start = container.parameters.get(b"start")  # RFC 2387 3.2
        root = next((at for at in inner if start in (None, parts[at].content_id)), None)
        return root if root is not None and ranks[root] == _HTML else None
    return None


def _is_file(part: Part, format_: Format | None) -> bool:
    is_offered = part.is_attachment or bool(part.name and part.media_type not in _PREFERENCES)
    return is_offered and format_ not in ("plain", "calendar")
