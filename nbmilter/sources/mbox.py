"""Split an mbox into its messages, as its blocks arrive."""

import re
from collections.abc import Iterator

from nbmilter.message.header import header_end

FIRST_POSTMARK = re.compile(rb"(?:\xef\xbb\xbf)?[\r\n]*From (?![ \t]*:)[^\n]*\n")
# Not every mbox writer quotes "From " in a body, so a separator must look like one (RFC 4155)
# and have a header after it.
_NEXT_POSTMARK = re.compile(
    rb"""\nFrom\ (?:
        [^\n]{0,320}(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),?\ {1,3}
            (?:\w{3}\ {1,3}\d\d?|\d\d?\ \w{3}\ \d{4})\ {1,3}\d\d?:\d\d[^\n]{0,80}
        | (?:[^\s@]{1,64}@\S{1,255}|MAILER-DAEMON|-)?\r?
    )\n(?:>From\ |[!-9;-~]{1,80}:)""",
    re.VERBOSE,
)
_LONGEST_POSTMARK = 1024
_QUOTED_FROM = re.compile(rb"\n>(>*From )")
_CONTENT_LENGTH = re.compile(rb"\nContent-Length:[ \t]*(\d{1,8})[ \t]*\r?\n", re.IGNORECASE)


def without_mbox_framing(raw: bytes) -> bytes:
    """One message as it was before it was filed. Without a `From ` line, it is unchanged."""
    postmark = FIRST_POSTMARK.match(raw)
    if not postmark:
        return raw
    raw = raw[postmark.end() :]
    if b">From " in raw:
        raw = _QUOTED_FROM.sub(rb"\n\1", raw)
    if raw.endswith(b"\r\n\r\n"):
        return raw[:-2]
    return raw[:-1] if raw.endswith(b"\n\n") else raw


def split_mbox(
    pending: bytearray, blocks: Iterator[bytes], *, by_length: bool = True
) -> Iterator[bytes]:
    """The mbox is `pending`, then `blocks`. Each message leaves `pending` before it is yielded."""
    searched = 0
    while pending:
        if postmark := _NEXT_POSTMARK.search(pending, searched):
            end = postmark.start() + 1
            if by_length:
                end = _declared_end(pending, end, blocks) or end
        elif block := next(blocks, b""):
            searched = max(0, len(pending) - _LONGEST_POSTMARK)
            pending += block
            continue
        else:
            end = len(pending)
        raw = without_mbox_framing(bytes(pending[:end]))
        del pending[:end]
        searched = 0
        yield raw


def _declared_end(pending: bytearray, postmark: int, blocks: Iterator[bytes]) -> int | None:
    """Where Content-Length ends the first message, if that is beyond the postmark.

    Senders write this field too, so it counts only if a separator or the file's end is just there.
    """
    body = pending.find(b"\n", header_end(bytes(pending[:postmark])), postmark) + 1
    length = _CONTENT_LENGTH.search(pending, 0, body)
    if not length or (end := body + int(length[1])) <= postmark:
        return None
    while len(pending) < end + _LONGEST_POSTMARK and (block := next(blocks, b"")):
        pending += block
    if len(pending) >= end and bytes(pending[end : end + 3]) in (b"", b"\n", b"\r\n"):
        return len(pending)
    following = _NEXT_POSTMARK.search(pending, end - 1, end + _LONGEST_POSTMARK)
    if following and not pending[end : following.start()].strip():
        return following.start() + 1
    return None
