"""A run that takes up where the last one ended."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from nbmilter.learning.progress import Progress
from nbmilter.mail.tally import Taken, Tally
from nbmilter.mailboxes.harvest import Harvest
from nbmilter.mailboxes.ledger import Ledger, Owner, Page
from nbmilter.mailboxes.request import Request
from nbmilter.store.database import StoreError
from nbmilter.store.files import locked
from nbmilter.store.journal import Journal


@contextlib.contextmanager
def new_votes(
    request: Request, journal: Journal, tally: Tally, progress: Progress, *, reread: bool
) -> Iterator[Iterator[Taken]]:
    """The votes that no run has taken. They count as taken only if the block ends without error."""
    state_dir = journal.state_dir
    with locked(state_dir / "mailboxes.lock"):
        before = _settled(journal)
        if before is None:
            Ledger.delete(state_dir)
        harvest = Harvest(tally, {} if reread else before or {}, request.per_user, progress)
        yield harvest.votes(request.mailboxes())
        with Ledger(state_dir) as ledger:
            ledger.record(harvest.changed_pages(), journal)


def preview(
    request: Request, state_dir: Path, tally: Tally, progress: Progress, *, reread: bool
) -> Iterator[Taken]:
    """The same votes, with nothing recorded and no file made."""
    before = None
    if not reread and (state_dir / Journal.FILE_NAME).exists():
        with Journal(state_dir) as journal:
            before = _settled(journal)
    return Harvest(tally, before or {}, request.per_user, progress).votes(request.mailboxes())


def _settled(journal: Journal) -> dict[Owner, Page] | None:
    """None if there is no ledger, or only a damaged one."""
    if (journal.state_dir / Ledger.FILE_NAME).exists():
        with contextlib.suppress(StoreError, ValueError), Ledger(journal.state_dir) as ledger:
            return ledger.pages(journal)
    return None
