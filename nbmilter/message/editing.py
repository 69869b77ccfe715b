"""Edit the header of a raw message, and leave every other byte as it is.

A line ends at LF, with or without a CR before it; a CR alone ends nothing. The header runs to the
first empty line, which is as far as any mail reader looks for a verdict.
"""

import base64
import re
from collections.abc import Iterable, Iterator

from nbmilter.message import huge_header
from nbmilter.message.decoding import decode_header
from nbmilter.message.header import header_end
from nbmilter.message.text import normalise

# RFC 5322 4.5: white space may come before the colon.
_COLON = rb"(?:[ \t]|\r?\n[ \t]|(?!))*+:"
_VALUE = rb".*+(?:\n[ \t].*+)*+"
_VERDICT_FIELD = re.compile(rb"(?im)^(x-spam(?:-[^\s:]*+)?)" + _COLON + _VALUE + rb"\n?")
_VERDICT_NAME = re.compile(rb"\n(x-spam(?:-[^\s:]*+)?)" + _COLON)
_SUBJECT_FIELD = re.compile(rb"(?im)^subject" + _COLON + rb"(" + _VALUE + rb")")
_MBOX_LINE = re.compile(rb"From (?![ \t]*:).*\n")
_SUBJECT_START = 4000
_MAX_LINE = 998
# RFC 2047 2: a word has at most 75 characters, which holds 11 of any script.
_CHARACTERS_PER_WORD = 11


def split_mbox_line(raw: bytes) -> tuple[bytes, bytes]:
    """The "From " line that procmail puts first, if there is one, and the message."""
    line = _MBOX_LINE.match(raw)
    return (line[0], raw[line.end() :]) if line else (b"", raw)


def verdict_field_names(header: bytes) -> list[bytes]:
    """The lower-case name of each X-Spam and X-Spam-* field, from the top down."""
    return _VERDICT_NAME.findall(b"\n" + header.lower())


def replace_verdict(
    raw: bytes,
    fields: Iterable[tuple[str, str]],
    subject_tag: str | None = None,
    newline: bytes = b"\r\n",
) -> bytes:
    """Remove every incoming verdict, put `fields` at the top, and tag the subject if asked."""
    end = header_end(raw)
    header = _without_verdicts(raw[:end])
    added = [f"{name}: {value}".encode("ascii") + newline for name, value in fields]
    if header.startswith((b" ", b"\t")):
        # That line would fold into our last field. To Postfix it starts the body.
        added.append(newline)
    elif subject_tag:
        header = _with_subject_tag(header, subject_tag, newline)
    return b"".join([*added, header, memoryview(raw)[end:]])


def _without_verdicts(header: bytes) -> bytes:
    if len(header) <= huge_header.LARGE:
        return _VERDICT_FIELD.sub(b"", header) if b"x-spam" in header.lower() else header
    kept: list[bytes | memoryview] = []
    view, done = memoryview(header), 0
    for first, last in _lines_starting(header, b"x-spam"):
        kept += [view[done:first], _VERDICT_FIELD.sub(b"", header[first:last])]
        field = _VERDICT_FIELD.match(header, last)
        done = field.end() if field else last
    return b"".join([*kept, view[done:]]) if done else header


def _lines_starting(header: bytes, word: bytes) -> Iterator[tuple[int, int]]:
    """The first and last such line of each stretch of a large header. The top line may be one."""
    yield 0, 0
    for first, last in huge_header.stretches_with(header, b"\n" + word, len(header)):
        yield first + 1, last + 1


def _subject_field(header: bytes) -> re.Match[bytes] | None:
    if len(header) <= huge_header.LARGE:
        return _SUBJECT_FIELD.search(header)
    for first, last in _lines_starting(header, b"subject"):
        field = _SUBJECT_FIELD.search(header, first, last) or _SUBJECT_FIELD.match(header, last)
        if field:
            return field
    return None


def subject_value(header: bytes) -> bytes | None:
    """All that follows the colon of the first Subject field, without its last line end."""
    field = _subject_field(header)
    return field[1].removesuffix(b"\r") if field else None


def tag_subject(value: bytes, tag: str, newline: bytes) -> bytes:
    """The value with the tag before it, unless it starts with the tag already.

    The value is never decoded and encoded again, so it cannot gain a line break or lose a letter.
    """
    if _starts_with_tag(value, tag):
        return value
    text = value.lstrip(b" \t\r\n")
    if tag.isascii() and "=?" not in tag:
        prefix = tag.encode()
    else:
        # RFC 2047 6.2: readers drop white space between encoded-words, so ours must hold its own.
        prefix = _encoded_words(tag + " " if text.startswith(b"=?") else tag, newline)
    if not text:
        return b" " + prefix
    first_line = text[:_MAX_LINE].partition(b"\n")[0]
    fits = len(b"Subject: " + prefix + b" " + first_line) <= _MAX_LINE
    return b" " + prefix + (b" " if fits else newline + b" ") + text


def has_subject_tag(raw: bytes, tag: str) -> bool:
    return _starts_with_tag(subject_value(raw[: header_end(raw)]) or b"", tag)


def without_subject_tag(raw: bytes, tag: str) -> bytes:
    """Undo `tag_subject` on a message whose lines end in CRLF."""
    if field := _SUBJECT_FIELD.search(raw, 0, header_end(raw)):
        forms = (_encoded_words(tag + " ", b"\r\n"), _encoded_words(tag, b"\r\n"), tag.encode())
        ours = re.compile(rb" (?:%s)(?:(?:\r\n)?(?= )|(?=\r))" % b"|".join(map(re.escape, forms)))
        if found := ours.match(raw, field.start(1)):
            return raw[: found.start()] + raw[found.end() :]
    return raw


def _starts_with_tag(value: bytes, tag: str) -> bool:
    shown = normalise(decode_header(value[:_SUBJECT_START]), _SUBJECT_START)
    return shown.startswith(normalise(tag, _SUBJECT_START))


def _with_subject_tag(header: bytes, tag: str, newline: bytes) -> bytes:
    field = _subject_field(header)
    if field is None:
        return b"Subject:" + tag_subject(b"", tag, newline) + newline + header
    value, start = field[1].removesuffix(b"\r"), field.start(1)
    view = memoryview(header)
    return b"".join([view[:start], tag_subject(value, tag, newline), view[start + len(value) :]])


def _encoded_words(text: str, newline: bytes) -> bytes:
    return (newline + b" ").join(
        b"=?utf-8?B?%s?=" % base64.b64encode(text[start : start + _CHARACTERS_PER_WORD].encode())
        for start in range(0, len(text), _CHARACTERS_PER_WORD)
    )
