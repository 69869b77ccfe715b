"""A run over mailboxes that takes up where the last one ended."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator

from nbmilter.config.schema import Config
from nbmilter.learning.builder import ModelBuilder
from nbmilter.learning.teaching import lesson_identities
from nbmilter.policy import user_key
from nbmilter.progress import Progress
from nbmilter.scanner import site_of
from nbmilter.sources.mailboxes.votes import EarlierRuns, MailboxRequest, MailboxVotes
from nbmilter.sources.selection import Taken, Tally
from nbmilter.store.database import StoreError
from nbmilter.store.files import locked
from nbmilter.store.journal import Journal
from nbmilter.store.ledger import Ledger, LedgerPage, Owner
from nbmilter.store.records import Vote, voter_name

_TAKING_BACK = ("undo", "rollback", "forget")


@contextlib.contextmanager
def new_votes(
    request: MailboxRequest, builder: ModelBuilder, tally: Tally, *, reread: bool
) -> Iterator[Iterator[Taken]]:
    """The votes that no run has taken. They count as taken only if the block ends without error."""
    journal, state_dir = builder.journal, builder.config.state_dir
    with locked(state_dir / "mailboxes.lock"):
        pages = _pages(journal)
        if not pages:
            Ledger.delete(state_dir)
        past = None if reread else EarlierRuns(pages, TakenBack(builder.config, journal).includes)
        votes = MailboxVotes(request, tally, builder.progress, past)
        yield iter(votes)
        with Ledger(state_dir) as ledger:
            ledger.record(votes.changed_pages(), journal)


def preview(
    request: MailboxRequest, config: Config, tally: Tally, progress: Progress, *, reread: bool
) -> Iterator[Taken]:
    """The same votes, with nothing recorded and no file made."""
    with contextlib.ExitStack() as stack:
        past = None
        if not reread and Journal.exists(config.state_dir):
            journal = stack.enter_context(Journal(config.state_dir))
            past = EarlierRuns(_pages(journal), TakenBack(config, journal).includes)
        yield from MailboxVotes(request, tally, progress, past)


def _pages(journal: Journal) -> dict[Owner, LedgerPage]:
    """Empty if there is no ledger, or a damaged one, or that of another journal."""
    if Ledger.exists(journal.state_dir):
        with contextlib.suppress(StoreError, ValueError), Ledger(journal.state_dir) as ledger:
            return ledger.pages(journal)
    return {}


class TakenBack:
    """The users' votes that were undone, rolled back or forgotten.

    Their mail still lies where it was filed, and the ledger knows only what a run has taught, not
    what came through Sieve or `spamc`. Without this, the next run would cast such votes again.
    """

    def __init__(self, config: Config, journal: Journal) -> None:
        self._config = config
        self._journal = journal

    def includes(self, user: str, raw: bytes, is_spam: bool) -> bool:
        """The other label for the same message is a new vote, and counts."""
        theirs = self._by_voter.get(voter_name("user", user_key(self._config, user)))
        if not theirs:
            return False
        identities = lesson_identities(raw, site_of(self._config))
        vote = next((theirs[each] for each in identities if each in theirs), None)
        if vote is None or vote.is_spam == is_spam:
            return False
        earlier = {past.is_spam for past in self._journal.votes.past(vote.key)[1:]}
        return is_spam in earlier or not earlier  # Pruning drops the vote that was taken back.

    @functools.cached_property
    def _by_voter(self) -> dict[str, dict[bytes, Vote]]:
        kinds = {version.number: version.kind for version in self._journal.versions()}
        by_voter: dict[str, dict[bytes, Vote]] = defaultdict(dict)
        for vote in self._journal.votes.current():
            # Once its version is pruned, a vote shows only that it was withdrawn.
            kind = kinds.get(vote.version, "undo" if vote.is_spam is None else "learn")
            if vote.teacher == "user" and kind in _TAKING_BACK and not vote.expired:
                by_voter[vote.name][vote.identity] = vote
        return by_voter
