"""An account of the mail that was given: what was taken, and what was skipped and why."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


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
