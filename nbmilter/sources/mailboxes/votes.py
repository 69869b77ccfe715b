"""Which of a server's messages are votes, and which of those are moves.

Junk is spam, and kept mail is ham once it is read. But where a filter has tagged a message, neither
its folder nor its having been opened shows what a person thinks:

    the message has          in Junk              in a kept folder
    no verdict               spam                 ham
    our verdict of ham       spam, and a move     ham
    another filter's tag     spam                 nothing
    our tag                  nothing, unasked     nothing

A person overrules all that by moving the message, which shows when an earlier run saw it on the
other side, or by marking tagged mail as not junk. Only what a person is known to have done counts
as a move, since a move settles a sender: an old phish in Junk must not block the bank it imitates.

Each user gives only so many votes of each label, newest first. Nothing here changes any state.
"""

import contextlib
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nbmilter.errors import UserError
from nbmilter.message.filter_traces import Tag, is_our_notice, tag_of
from nbmilter.progress import Progress, silent
from nbmilter.sources.files import why_not_mail
from nbmilter.sources.folders import FolderRole
from nbmilter.sources.mailboxes import Fault, Fetched, Listed, Mailbox, MailboxFolder, disk
from nbmilter.sources.mailboxes.doveadm import Doveadm
from nbmilter.sources.marks import Mark
from nbmilter.sources.selection import A_NOTICE, FolderTally, Taken, Tally, why_not_a_vote
from nbmilter.store.ledger import FolderRecord, LedgerPage, Owner

_LEAST_LIMIT = 200
_GREATEST_LIMIT = 2000
_TIMES_THE_MEDIAN = 3
_FEW_ENOUGH_TO_MARK_BY_HAND = 10
_WHY_TAGGED_IS_NO_VOTE = {
    True: "tagged by nbmilter itself; --own-verdicts learns these too",
    False: "tagged as spam, and not known to have been moved out of Junk",
}


@dataclass(frozen=True)
class MailboxRequest:
    """Which mailboxes a command was asked to read."""

    patterns: tuple[str, ...] = ()
    user_mask: str | None = None
    """The users to read through doveadm, if any."""
    dovecot_config: Path | None = None
    roles: Mapping[str, FolderRole] = field(default_factory=dict)
    """What the admin says that folders hold, by `folder_key`."""
    per_user: int | None = None
    own_verdicts: bool = False
    """Take as spam what lies in Junk only because nbmilter tagged it."""

    def mailboxes(self) -> Iterator[Mailbox]:
        if self.user_mask:
            yield from Doveadm(self.dovecot_config).find_mailboxes(self.user_mask, self.roles)
        if self.patterns:
            roles = {**self._special_uses(), **self.roles}
            for pattern in self.patterns:
                yield from disk.find_mailboxes(pattern, roles)

    def _special_uses(self) -> dict[str, FolderRole]:
        """These are in Dovecot's configuration, not in a Maildir. There may be no Dovecot here."""
        with contextlib.nullcontext() if self.dovecot_config else contextlib.suppress(UserError):
            return Doveadm(self.dovecot_config).layout().roles
        return {}


class EarlierRuns(NamedTuple):
    """What earlier runs saw, and what a run must not teach again."""

    pages: Mapping[Owner, LedgerPage]
    is_taken_back: Callable[[str, bytes, bool], bool]
    """Takes the user, the message and its label."""


@dataclass
class _FolderRun:
    """A folder's part in one run."""

    folder: MailboxFolder
    tally: FolderTally
    record: FolderRecord
    new: list[Listed] = field(default_factory=list)
    """What may be a vote, once its header has been seen."""
    moved: set[str] = field(default_factory=set)
    """The keys that an earlier run saw under the other label."""
    vouched: set[str] = field(default_factory=set)
    """The keys of kept mail that a person has marked as not junk."""

    @property
    def size(self) -> int:
        return len(self.new) + len(self.record.done) + len(self.record.over_limit)

    def fetch(self, messages: Sequence[Listed]) -> Iterator[Fetched]:
        for result in self.folder.fetch(messages) if messages else ():
            if isinstance(result, Fault):
                self.fault(result)
            elif reason := why_not_mail(result.raw):
                self.fault(Fault(reason, result.source))
            else:
                yield result

    def fault(self, fault: Fault) -> None:
        self.tally.fault(*fault)
        self.record = self.record._replace(state=None)


class MailboxVotes:
    """One run over the mailboxes. Iterate it once."""

    def __init__(
        self,
        request: MailboxRequest,
        tally: Tally,
        progress: Progress = silent,
        past: EarlierRuns | None = None,
    ) -> None:
        self._request = request
        self._tally = tally
        self._before, self._is_taken_back = past or EarlierRuns({}, lambda *_: False)
        self._progress = progress
        self._mailboxes: list[tuple[Mailbox, list[_FolderRun]]] = []

    def __iter__(self) -> Iterator[Taken]:
        for mailbox in self._request.mailboxes():
            self._mailboxes.append((mailbox, self._survey(mailbox)))
            self._progress("Listing mailboxes", len(self._mailboxes), None)
        for is_spam in (True, False):
            by_user: dict[str, list[_FolderRun]] = {}
            for mailbox, piles in self._mailboxes:
                theirs = by_user.setdefault(mailbox.user, [])
                theirs += [pile for pile in piles if pile.record.is_spam == is_spam]
            limit = self._request.per_user or _fair_limit(by_user.values())
            for user, piles in by_user.items():
                yield from self._take_newest(user, piles, limit)
                for pile in piles:
                    pile.tally.skip(_WHY_TAGGED_IS_NO_VOTE[is_spam], len(pile.record.tagged))
                    pile.tally.skip("over this user's limit", len(pile.record.over_limit))

    def changed_pages(self) -> dict[Owner, LedgerPage]:
        """For the ledger, once every vote has been taken."""
        pages = {}
        for mailbox, piles in self._mailboxes:
            owner = mailbox.user, mailbox.location
            before = self._before.get(owner, {})
            page = {pile.folder.name: pile.record for pile in piles}
            # A folder that is out of reach tonight has not been emptied.
            page = before | page if mailbox.faults else page
            if page != before:
                pages[owner] = page
        return pages

    def _survey(self, mailbox: Mailbox) -> list[_FolderRun]:
        before = self._before.get((mailbox.user, mailbox.location), {})
        known = {is_spam: _Known(before, is_spam) for is_spam in (True, False)}
        piles = []
        for folder in mailbox.folders:
            tally = self._tally.begin(folder.name, mailbox.user)
            is_spam, earlier = folder.role is FolderRole.JUNK, before.get(folder.name)
            takes_tagged = is_spam and self._request.own_verdicts
            if folder.role not in (FolderRole.JUNK, FolderRole.KEPT):
                _leave_out(folder, tally)
            elif (
                earlier
                and folder.state
                and (earlier.state, earlier.is_spam) == (folder.state, is_spam)
                and not (takes_tagged and earlier.tagged)
            ):
                tally.read_before = len(earlier.done)
                piles.append(_FolderRun(folder, tally, earlier))
            elif isinstance(listed := folder.list_messages(), Fault):
                mailbox.faults.append(listed)
            else:
                pile = _FolderRun(
                    folder, tally, FolderRecord(is_spam, folder.state, [], [], [], [])
                )
                _sort(listed, pile, known[is_spam], takes_tagged)
                piles.append(pile)
        for fault in mailbox.faults:
            self._tally.begin("?", mailbox.user).fault(*fault)
        return piles

    def _take_newest(self, user: str, piles: Sequence[_FolderRun], limit: int) -> Iterator[Taken]:
        """The rest stays out for good, or a large mailbox would get in night by night.

        Mail that its tag keeps from being a vote uses up no limit, so it may take several rounds.
        """
        waiting = [(pile, message) for pile in piles for message in pile.new]
        waiting.sort(key=lambda each: (each[1].key in each[0].moved, each[1].filed, each[1].key))
        room, passed_over = limit, 0
        while waiting and room:
            in_round = [waiting.pop() for _ in range(min(room + passed_over, len(waiting)))]
            for pile in piles:
                messages = [message for its_pile, message in in_round if its_pile is pile]
                for message, source, raw in pile.fetch(messages):
                    is_spam, tag = pile.record.is_spam, tag_of(raw)
                    is_move = _is_move(pile, message, tag)
                    if is_our_notice(raw):
                        pile.record.done.append(message.key)
                        pile.tally.skip(A_NOTICE)
                    elif not (is_move or self._is_vote_where_it_lies(tag, is_spam, message.marks)):
                        pile.record.tagged.append(message.key)
                        passed_over += 1
                    elif not room:
                        pile.record.over_limit.append(message.key)
                    else:
                        room -= 1
                        pile.record.done.append(message.key)
                        if self._is_taken_back(user, raw, is_spam):
                            pile.tally.skip("a vote that was taken back; --reread casts it again")
                        else:
                            yield pile.tally.take(source, raw, is_spam, is_move)
        for pile, message in waiting:
            pile.record.over_limit.append(message.key)

    def _is_vote_where_it_lies(self, tag: Tag, is_spam: bool, marks: Mark) -> bool:
        if is_spam:
            return tag is not Tag.OUR_SPAM or self._request.own_verdicts
        return tag in (Tag.NONE, Tag.OUR_HAM) or Mark.ANSWERED in marks


def _is_move(pile: _FolderRun, message: Listed, tag: Tag) -> bool:
    if message.key in pile.moved:
        return True
    if pile.record.is_spam:
        return tag is Tag.OUR_HAM
    return message.key in pile.vouched and tag in (Tag.OUR_SPAM, Tag.OTHER_SPAM)


class _Known:
    """The keys that a mailbox had under one label, in whichever folder, and under the other."""

    def __init__(self, page: LedgerPage, is_spam: bool) -> None:
        alike = [folder for folder in page.values() if folder.is_spam == is_spam]
        self.done = {key for folder in alike for key in folder.done}
        self.over_limit = {key for folder in alike for key in folder.over_limit}
        self.tagged = {key for folder in alike for key in folder.tagged}
        self._seen = {key for folder in alike for key in folder.listed}
        self._opposite = {
            key: name
            for name, folder in page.items()
            if folder.is_spam != is_spam
            for key in folder.listed
        }

    def has_moved(self, key: str, folder: MailboxFolder) -> bool:
        """Not if it lay on both sides already, or if the folder was merely given another role."""
        return key not in self._seen and self._opposite.get(key, folder.name) != folder.name


def _sort(listed: Sequence[Listed], pile: _FolderRun, known: _Known, takes_tagged: bool) -> None:
    """As far as flags and keys tell, so that no message is read."""
    record = pile.record
    marked = {message.key for message in listed if Mark.NOT_JUNK in message.marks}
    # Some mail programs mark all that their own filter lets through.
    if len(marked) <= max(_FEW_ENOUGH_TO_MARK_BY_HAND, len(listed) // 2):
        pile.vouched = marked
    for message in sorted(listed):
        key = message.key
        if known.has_moved(key, pile.folder):
            pile.moved.add(key)
        is_wanted = key in pile.vouched or (Mark.ANSWERED in message.marks and not record.is_spam)
        if key in known.done:
            record.done.append(key)
        elif reason := _why_no_vote(message.marks, record.is_spam, key in pile.moved):
            pile.tally.skip(reason)
            record.waiting.append(key)
        elif key in known.over_limit:
            record.over_limit.append(key)
        elif key in known.tagged and not (takes_tagged or is_wanted):
            record.tagged.append(key)
        else:
            pile.new.append(message)
    pile.tally.read_before = len(record.done)


def _why_no_vote(marks: Mark, is_spam: bool, has_moved: bool) -> str | None:
    if has_moved:  # A mark for or against junk dates from the folder that it has left.
        return why_not_a_vote(marks & ~Mark.JUNK, is_spam)
    if reason := why_not_a_vote(marks, is_spam):
        return reason
    if is_spam:
        return "marked as not spam" if Mark.NOT_JUNK in marks else None
    return None if Mark.READ in marks else "not read yet"


def _leave_out(folder: MailboxFolder, tally: FolderTally) -> None:
    """Its messages are counted if that is cheap. Otherwise it counts as one."""
    listed = folder.list_messages() if folder.state is None else None
    tally.skip(folder.role.value, len(listed) if isinstance(listed, list) else 1)


def _fair_limit(users: Iterable[Sequence[_FolderRun]]) -> int:
    sizes = [size for piles in users if (size := sum(pile.size for pile in piles))]
    usual = statistics.median_low(sizes) if sizes else 0
    return min(max(_TIMES_THE_MEDIAN * usual, _LEAST_LIMIT), _GREATEST_LIMIT)
