"""Which of a server's messages are votes.

Junk is spam, unless the filter filed it and nobody has read it. Kept mail is ham once it is read.
Each user gives only so many of each, newest first. Nothing here changes the site's state.
"""

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nbmilter.learning.progress import Progress, silent
from nbmilter.mail.folders import Role
from nbmilter.mail.marks import Mark, is_tagged
from nbmilter.mail.selection import why_not_a_vote
from nbmilter.mail.sources import why_not_mail
from nbmilter.mail.tally import FolderTally, Taken, Tally
from nbmilter.mailboxes.server import Fault, Fetched, Folder, Listed, Mailbox
from nbmilter.store.ledger import Owner, Page, Settled

_LEAST_LIMIT = 200
_GREATEST_LIMIT = 2000
_TIMES_THE_MEDIAN = 3
_FILED_BY_FILTER = "filed by the filter, and not read"


class Past(NamedTuple):
    """What a run must not teach again."""

    pages: Mapping[Owner, Page]
    is_taken_back: Callable[[str, bytes, bool], bool]
    """Takes the user, the message and its label."""


@dataclass
class _Pile:
    """A folder's part in one run."""

    folder: Folder
    tally: FolderTally
    settled: Settled
    new: list[Listed] = field(default_factory=list)

    @property
    def votes(self) -> int:
        return len(self.new) + len(self.settled.done) + len(self.settled.over_limit)

    def fetch(self, messages: Sequence[Listed]) -> Iterator[Fetched]:
        for result in self.folder.fetch(messages) if messages else ():
            if isinstance(result, Fault):
                self.fault(result)
            else:
                yield result

    def fault(self, fault: Fault) -> None:
        self.tally.fault(*fault)
        self.settled = self.settled._replace(state=None)


class Harvest:
    def __init__(
        self,
        tally: Tally,
        per_user: int | None = None,
        progress: Progress = silent,
        past: Past | None = None,
    ) -> None:
        self._tally = tally
        self._before, self._is_taken_back = past or Past({}, lambda *_: False)
        self._per_user = per_user
        self._progress = progress
        self._mailboxes: list[tuple[Mailbox, list[_Pile]]] = []

    def votes(self, mailboxes: Iterable[Mailbox]) -> Iterator[Taken]:
        for mailbox in mailboxes:
            self._mailboxes.append((mailbox, self._survey(mailbox)))
            self._progress("Listing mailboxes", len(self._mailboxes), None)
        for is_spam in (True, False):
            by_user: dict[str, list[_Pile]] = {}
            for mailbox, piles in self._mailboxes:
                theirs = by_user.setdefault(mailbox.user, [])
                theirs += [pile for pile in piles if pile.settled.is_spam == is_spam]
            limit = self._per_user or _fair_limit(by_user.values())
            for user, piles in by_user.items():
                _keep_newest(piles, limit)
                for pile in piles:
                    yield from self._take(user, pile)

    def changed_pages(self) -> dict[Owner, Page]:
        """For the ledger, once every vote has been taken."""
        pages = {}
        for mailbox, piles in self._mailboxes:
            owner = mailbox.user, mailbox.location
            before = self._before.get(owner, {})
            page = {pile.folder.name: pile.settled for pile in piles}
            # A folder that is out of reach tonight has not been emptied.
            page = before | page if mailbox.faults else page
            if page != before:
                pages[owner] = page
        return pages

    def _take(self, user: str, pile: _Pile) -> Iterator[Taken]:
        is_spam = pile.settled.is_spam
        for message, source, raw in pile.fetch(pile.new):
            if reason := why_not_mail(raw):
                pile.fault(Fault(reason, source))
                continue
            pile.settled.done.append(message.key)
            if self._is_taken_back(user, raw, is_spam):
                pile.tally.skip("a vote that was taken back; --reread casts it again")
            else:
                yield pile.tally.take(source, raw, is_spam)

    def _survey(self, mailbox: Mailbox) -> list[_Pile]:
        before = self._before.get((mailbox.user, mailbox.location), {})
        known = {is_spam: _Known(before.values(), is_spam) for is_spam in (True, False)}
        piles = []
        for folder in mailbox.folders:
            tally = self._tally.begin(folder.name, mailbox.user)
            is_spam, earlier = folder.role is Role.JUNK, before.get(folder.name)
            if folder.role not in (Role.JUNK, Role.KEPT):
                _leave_out(folder, tally)
            elif (
                earlier
                and folder.state
                and (earlier.state, earlier.is_spam) == (folder.state, is_spam)
            ):
                tally.read_before = len(earlier.done)
                piles.append(_Pile(folder, tally, earlier))
            elif isinstance(listed := folder.list_messages(), Fault):
                mailbox.faults.append(listed)
            else:
                pile = _Pile(folder, tally, Settled(is_spam, folder.state, [], [], []))
                _sort(listed, pile, known[is_spam])
                piles.append(pile)
        for fault in mailbox.faults:
            self._tally.begin("?", mailbox.user).fault(*fault)
        return piles


class _Known:
    """The keys that a mailbox had under one label, in whichever folder."""

    def __init__(self, folders: Iterable[Settled], is_spam: bool) -> None:
        alike = [folder for folder in folders if folder.is_spam == is_spam]
        self.done = {key for folder in alike for key in folder.done}
        self.over_limit = {key for folder in alike for key in folder.over_limit}
        self.filed_by_filter = {key for folder in alike for key in folder.filed_by_filter}


def _sort(listed: Iterable[Listed], pile: _Pile, known: _Known) -> None:
    settled, unread_junk = pile.settled, []
    for message in sorted(listed):
        if message.key in known.done:
            settled.done.append(message.key)
        elif reason := _why_no_vote(message.marks, settled.is_spam):
            pile.tally.skip(reason)
        elif message.key in known.over_limit:
            settled.over_limit.append(message.key)
        elif Mark.READ in message.marks:
            pile.new.append(message)
        elif message.key in known.filed_by_filter:
            settled.filed_by_filter.append(message.key)
        else:
            unread_junk.append(message)
    # These are read now, so that the filter's own filing does not use up anyone's limit.
    for message, _, raw in pile.fetch(unread_junk):
        if is_tagged(raw):
            settled.filed_by_filter.append(message.key)
        else:
            pile.new.append(message)
    pile.tally.read_before = len(settled.done)
    pile.tally.skip(_FILED_BY_FILTER, len(settled.filed_by_filter))


def _keep_newest(piles: Sequence[_Pile], limit: int) -> None:
    """The rest stays out for good, or a large mailbox would get in night by night."""
    ages = sorted(((m.filed, m.key) for pile in piles for m in pile.new), reverse=True)
    kept = {key for _, key in ages[:limit]}
    for pile in piles:
        pile.settled.over_limit.extend(m.key for m in pile.new if m.key not in kept)
        pile.new = [message for message in pile.new if message.key in kept]
        pile.tally.skip("over this user's limit", len(pile.settled.over_limit))


def _why_no_vote(marks: Mark, is_spam: bool) -> str | None:
    if reason := why_not_a_vote(marks, is_spam):
        return reason
    if is_spam:
        return "marked as not spam" if Mark.NOT_JUNK in marks else None
    return None if Mark.READ in marks else "not read yet"


def _leave_out(folder: Folder, tally: FolderTally) -> None:
    """Its messages are counted if that is cheap. Otherwise it counts as one."""
    listed = folder.list_messages() if folder.state is None else None
    tally.skip(folder.role.value, len(listed) if isinstance(listed, list) else 1)


def _fair_limit(users: Iterable[Sequence[_Pile]]) -> int:
    sizes = [size for piles in users if (size := sum(pile.votes for pile in piles))]
    usual = statistics.median_low(sizes) if sizes else 0
    return min(max(_TIMES_THE_MEDIAN * usual, _LEAST_LIMIT), _GREATEST_LIMIT)
