"""Read a SOURCE: a message file, an mbox, a Maildir, a folder of messages, or `-`.

Messages come lazily and in a stable order. Each comes as it was before it was filed: unpacked, and
without what an mbox or an .emlx file puts around it. Whether it is mail at all, and fit to learn,
is for `selection` to say.
"""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import BinaryIO, NamedTuple, TypeVar

from nbmilter.errors import UserError
from nbmilter.message.header import header_end, message_header
from nbmilter.reading.mime import find_parts
from nbmilter.sources import compression

T = TypeVar("T")

MAX_MESSAGE = 128 * 2**20
"""Nothing larger is unpacked or learned, so that no film or crafted file fills memory."""
DBOX = "in Dovecot's dbox format; use --doveadm"
BOOKKEEPING = re.compile(r"\..*|dovecot[-.].*|maildirfolder|maildirsize|subscriptions|.*\.msf")

_ENCRYPTED = "encrypted by Dovecot's mail_crypt; use --doveadm"
_BLOCK = 1 << 16
_LONGEST_REPORT = 2**20
_FOLDER_RECORD = b"\nSubject: DON'T DELETE THIS MESSAGE -- FOLDER INTERNAL DATA"
_DBOX_START = re.compile(rb"[12] M[0-9a-f]+ C[0-9a-f]+\s")
_EMLX_LENGTH = re.compile(rb"(\d{1,10}) *\r?\n")
_EMLX_END = re.compile(rb"\s*(?:<\?xml|<plist|\Z)")
_EDITORS_PREFIX = re.compile(rb"\xef\xbb\xbf[\r\n]*|[\r\n]+")
_OUTLOOK_SIGNATURES = (b"\xd0\xcf\x11\xe0", b"!BDN")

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


class StoredMessage(NamedTuple):
    source: str
    """The file's path, and `:NUMBER` after it if the file holds several messages."""
    raw: bytes
    in_mbox: bool = False
    properties: bytes = b""
    """The property list that follows the message in an .emlx file."""


class Unreadable(UserError):
    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{path} is {reason}")
        self.reason = reason


class NotMail(UserError):
    """What was handed in to be learned is something else."""


class NeedsDovecot(Unreadable):
    """It is mail, but only Dovecot can read it."""


def read_source(source: str) -> Iterator[StoredMessage]:
    return from_each_file(source, lambda path: read_file(path, of_any_size=True))


def from_each_file(
    source: str, read: Callable[[str], Iterator[T]], is_wanted: Callable[[str], bool] = bool
) -> Iterator[T]:
    """What `read` finds in the source itself, or in the files below it.

    `is_wanted` is asked of each file and folder below it.
    """
    try:
        if source == "-" or not os.path.isdir(source):  # noqa: PTH112 - pathlib slows a bulk scan.
            yield from read(source)
            return
        for path in _files_below(source, is_wanted):
            # A mail client may move or delete a folder's file after it was listed.
            with contextlib.suppress(FileNotFoundError):
                yield from read(path)
    except OSError as error:
        raise UserError(f"cannot read {error.filename or source}: {error.strerror}") from error


def _files_below(folder: str, is_wanted: Callable[[str], bool]) -> Iterator[str]:
    entries = _list_folder(folder)
    boxes = [entry for entry in entries if entry.name in ("cur", "new") and entry.is_dir()]
    if boxes:
        # A Maildir's other folders, such as .Junk, hold mail of another kind.
        entries = [
            entry for box in boxes if is_wanted(box.path) for entry in _list_folder(box.path)
        ]
    for entry in sorted(entries, key=attrgetter("name")):
        if entry.is_file():
            if is_wanted(entry.path):
                yield entry.path
        elif entry.is_dir(follow_symlinks=False) and is_wanted(entry.path):
            with contextlib.suppress(FileNotFoundError):
                yield from _files_below(entry.path, is_wanted)


def _list_folder(path: str) -> list[os.DirEntry[str]]:
    with os.scandir(path) as entries:
        return [entry for entry in entries if not BOOKKEEPING.fullmatch(entry.name)]


def read_file(path: str, *, of_any_size: bool = False) -> Iterator[StoredMessage]:
    """The messages of one file, or of `-`. Raises Unreadable or OSError."""
    with _content(path, of_any_size) as (pending, blocks):
        if FIRST_POSTMARK.match(pending):
            for number, raw in enumerate(split_mbox(pending, blocks), start=1):
                if raw.find(_FOLDER_RECORD, 0, 512) < 0:
                    source = f"{path}:{number}" if pending or number > 1 else path
                    yield StoredMessage(source, raw, in_mbox=True)
        elif pending:
            yield _whole_message(path, pending, blocks)


def read_one(path: str) -> StoredMessage:
    """A file that is known to hold one message, however much of it looks like an mbox."""
    with _content(path, of_any_size=False) as (pending, blocks):
        message = _whole_message(path, pending, blocks)
    return message._replace(raw=without_mbox_framing(message.raw))


@contextlib.contextmanager
def _content(path: str, of_any_size: bool) -> Iterator[tuple[bytearray, Iterator[bytes]]]:
    """A buffer with the start of the unpacked file, and the blocks that follow."""
    # Unbuffered and without pathlib, which keeps a bulk scan cheap.
    with (
        contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb", 0)  # noqa: PTH123
    ) as stream:
        blocks = blocks_of(stream)
        pending = bytearray(next(blocks, b""))
        if pending.startswith(compression.SIGNATURES):
            blocks, of_any_size = compression.unpack(bytes(pending), blocks), False
            pending.clear()
        if not of_any_size:
            blocks = _bounded(path, blocks, pending)
        try:
            while len(pending) < _BLOCK and (block := next(blocks, b"")):
                pending += block
            if pending.startswith(b"CRYPTED\x03\x07"):
                raise NeedsDovecot(path, _ENCRYPTED)
            if _DBOX_START.match(pending):
                raise NeedsDovecot(path, DBOX)
            if pending.startswith(b"PK\x03\x04") or pending.startswith(b"ustar", 257):
                raise Unreadable(path, "an archive; unpack it first")
            yield pending, blocks
        except compression.CannotUnpack as error:
            raise Unreadable(path, str(error)) from error


def blocks_of(stream: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: stream.read(_BLOCK), b"")


def _bounded(path: str, blocks: Iterator[bytes], pending: bytearray) -> Iterator[bytes]:
    for block in blocks:
        if len(pending) > MAX_MESSAGE:
            raise Unreadable(path, f"too large: no message is over {MAX_MESSAGE >> 20} MB")
        yield block


def _whole_message(path: str, pending: bytearray, blocks: Iterator[bytes]) -> StoredMessage:
    for block in blocks:
        pending += block
    raw = bytes(pending)
    if length := _EMLX_LENGTH.match(raw):
        end = length.end() + int(length[1])
        if is_mail(raw[length.end() : end]):
            if len(raw) < end or not _EMLX_END.match(raw, end):
                raise Unreadable(path, "an .emlx file that is not of the length it states")
            return StoredMessage(path, raw[length.end() : end], properties=raw[end:])
    elif (prefix := _EDITORS_PREFIX.match(raw)) and is_mail(raw[prefix.end() :]):
        raw = raw[prefix.end() :]
    return StoredMessage(path, raw)


def is_mail(raw: bytes) -> bool:
    return b"\n" in raw and message_header(raw).is_of_mail()


def why_not_mail(raw: bytes) -> str | None:
    if is_mail(raw):
        return None
    if raw.startswith(_OUTLOOK_SIGNATURES):
        return "in a format of Outlook or Office; export mail as .eml or mbox"
    return "not mail: no From, Subject or Received field at the top"


def unwrap_report(raw: bytes) -> bytes:
    """The message inside SpamAssassin's report (`report_safe` 1 or 2), or else `raw` itself.

    The Junk folders of a site that ran it are full of these, and a model would learn the report.
    Only stored mail is unwrapped: live mail is scored as it comes, since anyone can forge one.
    """
    if raw.find(b"x-spam-type=original", 0, _LONGEST_REPORT) < 0:
        return raw
    for part in find_parts(raw, message_header(raw), opens_messages=False):
        # A report that someone forwarded lies deeper, and stays as it is.
        if part.depth == 1 and part.parameters.get(b"x-spam-type") == b"original":
            return raw[part.start : part.end].removesuffix(b"\r")
    return raw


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
