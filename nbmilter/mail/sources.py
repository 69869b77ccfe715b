"""Read a SOURCE: a message file, an mbox, a Maildir, a folder of messages, or `-`.

Messages come lazily and in a stable order. One from an mbox comes as it was before it was filed:
without its `From ` line, the blank line after it, and the quoting of `>From `.
"""

import os
import re
import sys
from collections.abc import Iterator
from operator import attrgetter
from typing import BinaryIO, NamedTuple

from nbmilter.errors import UserError

_BLOCK = 1 << 16
_FIRST_POSTMARK = re.compile(rb"(?:\xef\xbb\xbf)?[\r\n]*From (?![ \t]*:)[^\n]*\n")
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
_FOLDER_RECORD = b"\nSubject: DON'T DELETE THIS MESSAGE -- FOLDER INTERNAL DATA"
_ARCHIVE_SIGNATURES = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")
_BOOKKEEPING = re.compile(r"\..*|dovecot[-.].*|maildirfolder|maildirsize|subscriptions|.*\.msf")


class RawMessage(NamedTuple):
    source: str
    """The file's path, and `:NUMBER` after it if the file holds several messages."""
    raw: bytes


def read_source(source: str) -> Iterator[RawMessage]:
    try:
        if source == "-":
            yield from _read_stream(source, sys.stdin.buffer)
        else:
            yield from _read_path(source)
    except OSError as error:
        raise UserError(f"cannot read {error.filename or source}: {error.strerror}") from error


def without_mbox_framing(raw: bytes) -> bytes:
    """One message as it was before it was filed. Without a `From ` line, it is unchanged."""
    postmark = _FIRST_POSTMARK.match(raw)
    if not postmark:
        return raw
    raw = raw[postmark.end() :]
    if b">From " in raw:
        raw = _QUOTED_FROM.sub(rb"\n\1", raw)
    if raw.endswith(b"\r\n\r\n"):
        return raw[:-2]
    return raw[:-1] if raw.endswith(b"\n\n") else raw


def _read_path(path: str) -> Iterator[RawMessage]:
    # Trying the file first, unbuffered and without pathlib, keeps a bulk scan cheap.
    try:
        stream = open(path, "rb", buffering=0)  # noqa: PTH123, SIM115
    except IsADirectoryError:
        yield from _read_folder(path)
    else:
        with stream:
            yield from _read_stream(path, stream)


def _read_folder(path: str) -> Iterator[RawMessage]:
    entries = _list_folder(path)
    boxes = [entry for entry in entries if entry.name in ("cur", "new") and entry.is_dir()]
    if boxes:
        # A Maildir's other folders, such as .Junk, hold mail of another kind.
        entries = [entry for box in boxes for entry in _list_folder(box.path)]
    for entry in sorted(entries, key=attrgetter("name")):
        if entry.is_file() or entry.is_dir(follow_symlinks=False):
            try:
                yield from _read_path(entry.path)
            except FileNotFoundError:
                continue  # A mail client has moved or deleted it since the listing.


def _list_folder(path: str) -> list[os.DirEntry[str]]:
    with os.scandir(path) as entries:
        return [entry for entry in entries if not _BOOKKEEPING.fullmatch(entry.name)]


def _read_stream(name: str, stream: BinaryIO) -> Iterator[RawMessage]:
    start = stream.read(_BLOCK)
    if start.startswith(_ARCHIVE_SIGNATURES):
        raise UserError(f"{name} is compressed; unpack it first")
    if _FIRST_POSTMARK.match(start):
        for message in _split_mbox(name, start.lstrip(b"\r\n"), stream):
            if message.raw.find(_FOLDER_RECORD, 0, 512) < 0:
                yield message
    elif start:
        yield RawMessage(name, start + stream.read())


def _split_mbox(name: str, start: bytes, stream: BinaryIO) -> Iterator[RawMessage]:
    pending = bytearray(start)
    number, searched = 1, 0
    while True:
        if postmark := _NEXT_POSTMARK.search(pending, searched):
            end = postmark.start() + 1
            yield RawMessage(f"{name}:{number}", without_mbox_framing(bytes(pending[:end])))
            del pending[:end]
            number, searched = number + 1, 0
        elif block := stream.read(_BLOCK):
            searched = max(0, len(pending) - _LONGEST_POSTMARK)
            pending += block
        else:
            source = name if number == 1 else f"{name}:{number}"
            yield RawMessage(source, without_mbox_framing(bytes(pending)))
            return
