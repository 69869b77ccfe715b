"""Choose the lessons in the sources that were given as spam and as ham.

Every file is taken, or skipped and counted with its reason, or refused with a UserError.
"""

import os
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from nbmilter.errors import UserError
from nbmilter.sources import files as sources
from nbmilter.sources.attached import attached_messages
from nbmilter.sources.files import NeedsDovecot, StoredMessage, Unreadable
from nbmilter.sources.folders import Role, levels_of, name_on_disk, role_of
from nbmilter.sources.marks import Mark, is_from_takeout, stored_marks
from nbmilter.sources.tally import FolderTally, Taken, Tally

_NOTHING_ATTACHED = "without an attached message; forward as an attachment, not inline"

Paths = tuple[str, ...]
"""One source, or several that were given together. Those are read like the entries of a folder,
since a shell pattern also matches what nobody meant.
"""


def select(
    spam: Sequence[Paths], ham: Sequence[Paths], tally: Tally, *, attached: bool = False
) -> Iterator[Taken]:
    """Spam, then ham. Where one source lies inside another, the inner one decides."""
    for given, others, is_spam in ((spam, ham, True), (ham, spam, False)):
        elsewhere = {place for other in chain(*others) if (place := _place(other))}
        for paths in given:
            name = paths[0] if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more"
            yield from _Source(paths, is_spam, elsewhere, attached, tally.begin(name)).take()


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
    first = next(sources.read_file(source), None)
    return first is not None and is_from_takeout(first)


class _Source:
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
            with sources.naming_errors(source):
                for path in sources.list_files(source, self._is_wanted):
                    with sources.passing_over_moved(path, source):
                        yield from self._take_file(path)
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
            raise NeedsDovecot(path, sources.DBOX)
        if self._elsewhere and _place(path) in self._elsewhere:
            self._tally.skip(f"a file or folder given as {'ham' if self._is_spam else 'spam'}")
            return False
        return self._suits_label(path)

    def _suits_label(self, path: str) -> bool:
        levels = levels_of(name_on_disk(path.rpartition("/")[2]))
        # `spam.eml` is one message, whatever its name.
        if not self._is_spam and (len(levels) == 1 or Path(path).is_dir()):
            role = role_of(levels)
            if role in (Role.JUNK, Role.TRASH):
                self._tally.skip(f"a {role.value} folder inside the ham")
                return False
        return True

    def _take_file(self, path: str) -> Iterator[Taken]:
        has_messages = False
        try:
            for message in sources.read_file(path):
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
        if fault := sources.why_not_mail(message.raw):
            self._tally.fault(fault, message.source)
        elif reason := self._why_skipped(message):
            self._tally.skip(reason)
        elif not self._attached:
            yield self._tally.take(message.source, message.raw, self._is_spam)
        elif inner := attached_messages(message.raw):
            for number, raw in enumerate(inner, start=1):
                source = f"{message.source}, attachment {number}"
                if fault := sources.why_not_mail(raw):
                    self._tally.fault(fault, source)
                else:
                    yield self._tally.take(source, raw, self._is_spam)
        else:
            self._tally.fault(_NOTHING_ATTACHED, message.source)

    def _why_skipped(self, message: StoredMessage) -> str | None:
        marks = stored_marks(message)
        if self._attached:  # The other marks speak of the covering mail.
            return "deleted" if Mark.DELETED in marks else None
        if self._is_spam and is_from_takeout(message) and Mark.JUNK not in marks:
            return "not labelled Spam by Takeout"
        return why_not_a_vote(marks, self._is_spam)
