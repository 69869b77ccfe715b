"""The senders that a user's moves have settled: listing them, and taking the moves back."""

from collections.abc import Sequence
from typing import NamedTuple

from nbmilter.config.schema import Config
from nbmilter.learning.keeper import Keeper
from nbmilter.mail.document import Origin
from nbmilter.policy import user_keys
from nbmilter.scanner.model import Settled
from nbmilter.senders.moves import move_key, senders_of
from nbmilter.senders.parties import plain_address
from nbmilter.store import settling
from nbmilter.store.journal import Author, Journal
from nbmilter.store.records import Vote, voter_name


class PastMove(NamedTuple):
    sender: str
    verdict: str
    authenticated: bool
    time: float
    subject: str


def settled_senders(config: Config, journal: Journal, user: str) -> list[PastMove]:
    """The latest move on each sender, the latest first."""
    latest: dict[str, PastMove] = {}
    with journal.reading():
        for vote in _moves_of(config, journal, user):
            if (move := _described(journal, vote)).sender:
                latest.setdefault(move.sender, move)
    return list(latest.values())


def find_move(journal: Journal, settled: Settled) -> PastMove | None:
    with journal.reading():
        key = move_key(settled.user, settled.sender)
        vote = journal.votes.latest_move(key, settled.move.packed)
        return _described(journal, vote) if vote else None


def forget_senders(keeper: Keeper, user: str, senders: Sequence[str] | None, author: Author) -> int:
    """Withdraw a user's moves on these senders, or with None on all. Returns how many."""
    journal = keeper.journal
    wanted = {plain_address(each.strip().strip("<>").lower()) for each in senders or ()}
    with journal.reading():
        moves = [
            vote
            for vote in _moves_of(keeper.config, journal, user)
            if senders is None or not wanted.isdisjoint(_names_of(journal.text(vote).origin))
        ]
    with journal.writing():
        if moves := [vote for vote in moves if vote in journal.votes.on(vote.identity)]:
            version = journal.begin_version("forget", author)
            settling.cast(journal, [vote.withdrawn(version) for vote in moves], version)
    if moves:
        keeper.update()
    return len(moves)


def _moves_of(config: Config, journal: Journal, user: str) -> list[Vote]:
    return journal.votes.moves_of([voter_name("user", each) for each in user_keys(config, user)])


def _described(journal: Journal, vote: Vote) -> PastMove:
    text = journal.text(vote)
    sender, verdict = "".join(senders_of(text.origin)[:1]), "spam" if vote.is_spam else "ham"
    is_proven = text.origin.proof == "passed"
    return PastMove(sender, verdict, is_proven, vote.taught, text.document.subject)


def _names_of(origin: Origin) -> list[str]:
    """As `senders list` shows it, by address, by list, or by its domain or any above that."""
    labels = origin.domain.split(".")
    domains = [".".join(labels[start:]) for start in range(len(labels) - 1)]
    names = [*senders_of(origin), plain_address(origin.author), origin.list_id, *domains]
    return [name.lower() for name in names if name]
