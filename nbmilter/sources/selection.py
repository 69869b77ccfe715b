"""Choose the messages to learn or forget in the sources that were given, and account for them.

Every file is taken, or skipped and counted with its reason, or refused with a UserError.
"""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from nbmilter.errors import UserError
from nbmilter.message.decoding import decode_transfer
from nbmilter.message.filter_traces import is_our_notice
from nbmilter.message.header import message_header
from nbmilter.reading.mime import MESSAGE_TYPES, Part, find_parts
from nbmilter.sources import files
from nbmilter.sources.files import (
    FIRST_POSTMARK,
    NeedsDovecot,
    StoredMessage,
    Unreadable,
    split_mbox,
    unwrap_report,
    without_mbox_framing,
)
from nbmilter.sources.folders import FolderRole, levels_of, name_on_disk, role_of
from nbmilter.sources.marks import Mark, is_from_takeout, stored_marks

A_NOTICE = "a notice of held mail, which quotes spam"
_NOTHING_ATTACHED = "without an attached message; forward as an attachment, not inline"

Paths = tuple[str, ...]
"""One source, or several that were given together. Those are read like the entries of a folder,
since a shell pattern also matches what nobody meant.
"""

_MESSAGE_TYPES = (*MESSAGE_TYPES, b"application/vnd.ms-outlook")


class Taken(NamedTuple):
    source: str
    raw: bytes
    is_spam: bool
    user: str | None = None
    """Whose mailbox it lies in, if it was found on a server."""
    is_move: bool = False
    """That user is known to have put it there, against the filter or an earlier choice."""


@dataclass
class FolderTally:
    user: str | None
    folder: str
    spam: int = 0
    ham: int = 0
    read_before: int = 0
    """Taken by an earlier run."""
    skipped: Counter[str] = field(default_factory=Counter)
    """By reason."""
    faults: dict[str, str] = field(default_factory=dict)
    """For each reason that is a fault rather than a choice, the first file that it applied to."""

    def take(self, source: str, raw: bytes, is_spam: bool, is_move: bool = False) -> Taken:
        self.spam += is_spam
        self.ham += not is_spam
        return Taken(source, raw, is_spam, self.user, is_move)

    def skip(self, reason: str, count: int = 1) -> None:
        if count:
            self.skipped[reason] += count

    def fault(self, reason: str, source: str) -> None:
        self.skip(reason)
        self.faults.setdefault(reason, source)


@dataclass
class Tally:
    """An account of the mail that was given: what was taken, and what was skipped and why."""

    folders: list[FolderTally] = field(default_factory=list)

    def begin(self, folder: str, user: str | None = None) -> FolderTally:
        self.folders.append(FolderTally(user, folder))
        return self.folders[-1]

    def total(self) -> FolderTally:
        total = FolderTally(None, "all")
        for each in self.folders:
            total.spam += each.spam
            total.ham += each.ham
            total.read_before += each.read_before
            total.skipped += each.skipped
            total.faults = each.faults | total.faults
        return total


def select(
    spam: Sequence[Paths], ham: Sequence[Paths], tally: Tally, *, attached: bool = False
) -> Iterator[Taken]:
    """Spam, then ham. Where one source lies inside another, the inner one decides."""
    for given, others, is_spam in ((spam, ham, True), (ham, spam, False)):
        elsewhere = {place for other in chain(*others) if (place := _place(other))}
        for paths in given:
            name = paths[0] if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more"
            yield from _LabelledPaths(paths, is_spam, elsewhere, attached, tally.begin(name)).take()


def given_as_both(spam: Sequence[Paths], ham: Sequence[Paths]) -> str | None:
    """A source that has both labels, other than a Takeout file, which labels each message."""
    places = {_place(source) or source for source in chain(*ham)}
    both = (source for source in chain(*spam) if (_place(source) or source) in places)
    return next((source for source in both if not _is_takeout(source)), None)


def why_not_a_vote(marks: Mark, is_spam: bool) -> str | None:
    if Mark.DELETED in marks:
        return "deleted"
    if Mark.DRAFT in marks:
        return "a draft"
    return "marked as spam" if Mark.JUNK in marks and not is_spam else None


def _place(path: str) -> tuple[int, int] | None:
    """The same for a file or folder under any of its names."""
    try:
        found = None if path == "-" else os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return found and (found.st_dev, found.st_ino)


def _is_takeout(source: str) -> bool:
    if source == "-" or not Path(source).is_file():
        return False
    first = next(files.read_file(source), None)
    return first is not None and is_from_takeout(first)


class _LabelledPaths:
    def __init__(
        self,
        paths: Paths,
        is_spam: bool,
        elsewhere: set[tuple[int, int]],
        attached: bool,
        tally: FolderTally,
    ) -> None:
        self._paths = paths
        self._is_spam = is_spam
        self._elsewhere = elsewhere
        self._attached = attached
        self._tally = tally

    def take(self) -> Iterator[Taken]:
        for source in filter(self._is_meant, self._paths):
            yield from files.from_each_file(source, self._take_file, self._is_wanted)
        tally = self._tally
        if tally.faults and not tally.spam + tally.ham:
            problems = "; ".join(f"{path} is {reason}" for reason, path in tally.faults.items())
            raise UserError(f"{tally.folder} holds no mail to use: {problems}")

    def _is_meant(self, source: str) -> bool:
        if len(self._paths) == 1:
            return True
        path = Path(source)
        # `Maildir/*` matches mail that is half written, and in sh `Maildir/.*` matches the parent.
        if path.name == ".." or (path.name == "tmp" and path.with_name("cur").is_dir()):
            return False
        return self._suits_label(str(path))

    def _is_wanted(self, path: str) -> bool:
        if path.endswith("/dbox-Mails"):  # Under mdbox it holds nothing but an index.
            raise NeedsDovecot(path, files.DBOX)
        if self._elsewhere and _place(path) in self._elsewhere:
            self._tally.skip(f"a file or folder given as {'ham' if self._is_spam else 'spam'}")
            return False
        return self._suits_label(path)

    def _suits_label(self, path: str) -> bool:
        levels = levels_of(name_on_disk(path.rpartition("/")[2]))
        # `spam.eml` is one message, whatever its name.
        if not self._is_spam and (len(levels) == 1 or Path(path).is_dir()):
            role = role_of(levels)
            if role in (FolderRole.JUNK, FolderRole.TRASH):
                self._tally.skip(f"a {role.value} folder inside the ham")
                return False
        return True

    def _take_file(self, path: str) -> Iterator[Taken]:
        has_messages = False
        try:
            for message in files.read_file(path):
                has_messages = True
                yield from self._take_message(message)
        except Unreadable as error:
            # Damage may show only at a file's end, and the messages before it cannot be trusted.
            if has_messages or isinstance(error, NeedsDovecot):
                raise
            self._tally.fault(error.reason, path)
        else:
            if not has_messages:
                self._tally.skip("an empty file")

    def _take_message(self, message: StoredMessage) -> Iterator[Taken]:
        if fault := files.why_not_mail(message.raw):
            self._tally.fault(fault, message.source)
        elif reason := self._why_skipped(message):
            self._tally.skip(reason)
        elif not self._attached:
            yield self._tally.take(message.source, message.raw, self._is_spam)
        elif inner := attached_messages(message.raw):
            for number, raw in enumerate(inner, start=1):
                source = f"{message.source}, attachment {number}"
                if fault := files.why_not_mail(raw):
                    self._tally.fault(fault, source)
                else:
                    yield self._tally.take(source, raw, self._is_spam)
        else:
            self._tally.fault(_NOTHING_ATTACHED, message.source)

    def _why_skipped(self, message: StoredMessage) -> str | None:
        if is_our_notice(message.raw):
            return A_NOTICE
        marks = stored_marks(message)
        if self._attached:  # The other marks speak of the covering mail.
            return "deleted" if Mark.DELETED in marks else None
        if self._is_spam and is_from_takeout(message) and Mark.JUNK not in marks:
            return "not labelled Spam by Takeout"
        return why_not_a_vote(marks, self._is_spam)


def attached_messages(raw: bytes) -> list[bytes]:
    """Those that someone has forwarded, with whatever is attached to them in turn.

    Each is cut from the covering mail's bytes, so it is the same message as the one delivered.
    """
    raw = unwrap_report(raw)
    messages = []
    bounce = None
    for part in find_parts(raw, message_header(raw), opens_messages=False):
        if bounce and part.depth > bounce.depth:
            continue  # A bounce returns the user's own mail.
        is_bounce = part.parameters.get(b"report-type", b"").lower() == b"delivery-status"
        bounce = part if is_bounce else None
        if part.media_type in _MESSAGE_TYPES or part.name.lower().endswith((".eml", ".msg")):
            messages.append(_message_in(raw, part))
    return messages


def _message_in(raw: bytes, part: Part) -> bytes:
    # RFC 2046 5.1.1: the line end before a boundary belongs to the boundary.
    content = raw[part.start : part.end].removesuffix(b"\r")
    if part.encoding in (b"base64", b"quoted-printable"):
        content = decode_transfer(content.replace(b"\r\n", b"\n"), part.encoding)
    return without_mbox_framing(content.lstrip(b"\r\n"))


class Forgettable:
    """All that a source may have taught, under this release or the first.

    Release 0.1.0 learned packed, framed and binary files as they were, and took no notice of
    Content-Length. Those lessons have the identities of that reading, so it is offered too.
    """

    def __init__(self, given: Sequence[str], attached: bool) -> None:
        self._given = given
        self._attached = attached
        self.count = 0
        """The messages so far, each counted once."""
        self.tally = FolderTally(None, "all")

    def __iter__(self) -> Iterator[bytes]:
        for source in self._given:
            yield from files.from_each_file(source, self._read)

    def _read(self, path: str) -> Iterator[bytes]:
        seen = set()
        try:
            for message in files.read_file(path):
                seen.add(hash(message.raw))
                for raw in attached_messages(message.raw) if self._attached else [message.raw]:
                    self.count += 1
                    yield raw
        except Unreadable as error:
            self.tally.fault(error.reason, path)
        if path != "-" and not self._attached and Path(path).is_file():
            yield from (raw for raw in _read_unopened(Path(path)) if hash(raw) not in seen)


def _read_unopened(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        blocks = files.blocks_of(file)
        start = next(blocks, b"")
        if FIRST_POSTMARK.match(start):
            yield from split_mbox(bytearray(start), blocks, by_length=False)
        elif start:
            yield start + file.read()
