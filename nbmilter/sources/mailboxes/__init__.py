"""Learn from every mailbox of a server: what each user has filed is that user's vote.

`disk` and `doveadm` list a server's mail as the types below, before any of it is read. `votes`
chooses from that list what to fetch.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nbmilter.sources.folders import FolderRole
from nbmilter.sources.marks import Mark


class Listed(NamedTuple):
    key: str
    """Stays the same while the message stays in its folder, whatever its flags."""
    where: str
    """What the folder needs to fetch it: a path, a number or a UID."""
    marks: Mark
    filed: int
    """Greater for newer mail."""


class Fault(NamedTuple):
    """Why something could not be read. The next run tries it again."""

    reason: str
    source: str


class Fetched(NamedTuple):
    message: Listed
    source: str
    raw: bytes


class MailboxFolder(NamedTuple):
    name: str
    role: FolderRole
    list_messages: Callable[[], list[Listed] | Fault]
    fetch: Callable[[Sequence[Listed]], Iterator[Fetched | Fault]]
    """Passes over what has been moved or deleted since the listing."""
    state: str | None = None
    """For a folder that is slow to list, something that differs after any change to it."""


@dataclass
class Mailbox:
    user: str
    location: str
    """Tells apart two mailboxes of one user, such as a spool file and a folder at home."""
    folders: list[MailboxFolder] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    """Why some of its folders may be missing."""
