"""What a user has chosen about senders, by moves or in so many words: giving, listing, forgetting.

An explicit choice is stored as that user's vote on a sender instead of a message. So it is undone,
backed up and replicated like any other, but it makes no lesson and never expires.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from nbmilter.config.schema import Config
from nbmilter.learning import voting
from nbmilter.learning.builder import ModelBuilder
from nbmilter.message.addresses import in_unicode, plain_address, with_parents
from nbmilter.message.document import Document, Message, Sender
from nbmilter.policy import user_key, user_keys
from nbmilter.scoring import taste
from nbmilter.scoring.case import label
from nbmilter.store import filings
from nbmilter.store.journal import Author, Journal
from nbmilter.store.records import CHOICE_PREFIX, Vote, pack_text, voter_name


class Choice(NamedTuple):
    sender: str
    verdict: str
    authenticated: bool
    time: float
    subject: str
    """Of the latest message that was moved."""
    moves: int
    """How many in a row went that way. 0 for `senders allow` and `senders block`."""


def choose(
    builder: ModelBuilder, user: str, senders: Sequence[str], *, is_spam: bool, origin: str = "cli"
) -> int:
    """Block or allow these addresses, domains and lists. Returns how many choices were new."""
    journal, key = builder.journal, user_key(builder.config, user)
    name = voter_name("user", key)
    with journal.writing():
        identities = [CHOICE_PREFIX + each.encode() for each in dict.fromkeys(senders)]
        held = [vote for each in identities for vote in journal.votes.on(each)]
        same = {vote.identity for vote in held if (vote.name, vote.is_spam) == (name, is_spam)}
        if news := [each for each in identities if each not in same]:
            version = journal.begin_version("learn", Author(origin, key, is_user=True))
            no_text = journal.store_document(pack_text(Message(Document(), b"", "", False)))
            cast = (no_text, version.time, version.time, key, version.id, True, version.id)
            votes = [Vote(each, "user", name, is_spam, *cast) for each in news]
            voting.cast(journal, [vote.written_by(version) for vote in votes], version)
    builder.update()
    return len(news)


def choices_of(config: Config, journal: Journal, user: str) -> list[Choice]:
    """One for each explicit choice and each sender with moves, the latest first."""
    by_sender: dict[tuple[str, bool], list[Choice]] = {}
    with journal.reading():
        for vote in _votes_of(config, journal, user):
            if (choice := _described(journal, vote)).sender:
                by_sender.setdefault((choice.sender, vote.is_choice), []).append(choice)
    return list(map(_latest, by_sender.values()))


def latest_move(config: Config, journal: Journal, user: str, sender: Sender) -> Choice | None:
    """On this sender, or else on another address of their newsletter or list."""
    with journal.reading():
        piles = [filings.pile_key(each, sender) for each in user_keys(config, user)]
        moves = [_described(journal, vote) for vote in journal.votes.moves_in(piles)]
    name = taste.own_name(sender)
    return _latest([each for each in moves if each.sender == name] or moves) if moves else None


def forget_senders(
    builder: ModelBuilder, user: str, senders: Sequence[str] | None, author: Author
) -> int:
    """Withdraw a user's moves and choices on these senders, or on all. Returns how many."""
    journal = builder.journal
    with journal.reading():
        votes = [
            vote
            for vote in _votes_of(builder.config, journal, user)
            if senders is None or not _names_of(journal, vote).isdisjoint(senders)
        ]
    with journal.writing():
        if votes := [vote for vote in votes if vote in journal.votes.on(vote.identity)]:
            version = journal.begin_version("forget", author)
            voting.cast(journal, [vote.withdrawn(version) for vote in votes], version)
    if votes:
        builder.update()
    return len(votes)


def _votes_of(config: Config, journal: Journal, user: str) -> list[Vote]:
    logins = [login.rpartition("@") for login in user_keys(config, user)]
    # Format 2 stored a user's domain as it was typed.
    names = {local + at + spelt for local, at, host in logins for spelt in (host, in_unicode(host))}
    return journal.votes.moves_and_choices_of([voter_name("user", each) for each in names])


def _described(journal: Journal, vote: Vote) -> Choice:
    if vote.is_choice:
        return Choice(_chosen(vote), label(vote.is_spam), False, vote.taught, "", 0)
    text = journal.text(vote)
    name, is_proven = taste.own_name(text.sender), text.sender.proof == "passed"
    return Choice(name, label(vote.is_spam), is_proven, vote.taught, text.document.subject, 1)


def _latest(choices: Sequence[Choice]) -> Choice:
    _, run = next(itertools.groupby(choices, key=lambda each: each.verdict))
    return choices[0]._replace(moves=sum(each.moves for each in run))


def _chosen(vote: Vote) -> str:
    return vote.identity.removeprefix(CHOICE_PREFIX).decode()


def _names_of(journal: Journal, vote: Vote) -> set[str]:
    """As `senders list` shows it, by address, by list, or by its domain or any above that."""
    sender = Sender(_chosen(vote)) if vote.is_choice else journal.text(vote).sender
    addresses = sender.address, plain_address(sender.address), taste.own_name(sender).lower()
    return {*addresses, sender.list_id, *with_parents(sender.domain)[:-1]} - {""}
