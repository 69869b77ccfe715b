"""A run that takes up where the last one ended."""

import contextlib
from collections.abc import Iterator

from nbmilter.config.schema import Config
from nbmilter.learning.builder import ModelBuilder
from nbmilter.learning.taken_back import TakenBack
from nbmilter.progress import Progress
from nbmilter.sources.mailboxes.request import Request
from nbmilter.sources.mailboxes.votes import EarlierRuns, MailboxVotes
from nbmilter.sources.tally import Taken, Tally
from nbmilter.store.database import StoreError
from nbmilter.store.files import locked
from nbmilter.store.journal import Journal
from nbmilter.store.ledger import Ledger, Owner, Page


@contextlib.contextmanager
def new_votes(
    request: Request, builder: ModelBuilder, tally: Tally, *, reread: bool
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
    request: Request, config: Config, tally: Tally, progress: Progress, *, reread: bool
) -> Iterator[Taken]:
    """The same votes, with nothing recorded and no file made."""
    with contextlib.ExitStack() as stack:
        past = None
        if not reread and (config.state_dir / Journal.FILE_NAME).exists():
            journal = stack.enter_context(Journal(config.state_dir))
            past = EarlierRuns(_pages(journal), TakenBack(config, journal).includes)
        yield from MailboxVotes(request, tally, progress, past)


def _pages(journal: Journal) -> dict[Owner, Page]:
    """Empty if there is no ledger, or a damaged one, or that of another journal."""
    if (journal.state_dir / Ledger.FILE_NAME).exists():
        with contextlib.suppress(StoreError, ValueError), Ledger(journal.state_dir) as ledger:
            return ledger.pages(journal)
    return {}
