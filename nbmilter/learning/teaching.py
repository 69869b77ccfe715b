"""Learning and forgetting messages: each is one teacher's vote."""

import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nbmilter import parallel
from nbmilter.config.schema import Config
from nbmilter.learning import ageing, voting
from nbmilter.learning.builder import LARGE_BATCH, ModelBuilder
from nbmilter.learning.model import UNRECORDED, recorded_votes
from nbmilter.learning.recipe import starter_snapshot
from nbmilter.message.document import Message, Site
from nbmilter.message.identity import other_identities
from nbmilter.policy import Envelope, decide, user_key
from nbmilter.progress import tracked
from nbmilter.reading.reader import arrival_time, read_message, read_messages
from nbmilter.scanner import Scanner, site_of
from nbmilter.scoring.model import ServedModel
from nbmilter.sources.files import NotMail, unwrap_report, why_not_mail
from nbmilter.store.journal import Author, Journal
from nbmilter.store.pruning import drop_unused_documents
from nbmilter.store.records import PEOPLE, Vote, pack_text, voter_name

_DOCUMENTS_PER_COMMIT = 100


class KeptMessage(NamedTuple):
    """One whose bytes are gone, as it was read when it arrived."""

    message: Message
    arrived: float


@dataclass(frozen=True, slots=True)
class Submission:
    """A message with a label, as a teacher hands it in. Raises NotMail if it is no message."""

    raw: bytes
    is_spam: bool
    user: str | None = None
    """In whose mailbox it was found. It is then their vote, whoever hands it in."""
    is_move: bool = False
    """Whether `user` filed it there. What a user hands in themselves is always a move."""
    is_corpus_text: bool = False
    """A corpus may hold texts without a header. Everything else must be mail."""
    kept: KeptMessage | None = None
    """It stands in for `raw`, which is then empty."""

    def __post_init__(self) -> None:
        if not (self.is_corpus_text or self.kept) and (reason := why_not_mail(self.raw)):
            raise NotMail(f"nothing was learned, because this is {reason}")


Identities = Sequence[bytes]
"""Those under which a message's votes may be stored. The first is the one that it has today."""


class _ReadSubmission(NamedTuple):
    identities: Identities
    packed_text: bytes
    is_spam: bool
    arrived: float
    voter: Author
    is_move: bool


@dataclass
class LessonCounts:
    """How the site's number of lessons with one label changed: the first, less the others."""

    learned: int = 0
    relabelled: int = 0
    """They now have the other label."""
    disputed: int = 0
    expired: int = 0


@dataclass
class Summary:
    spam: int = 0
    """Votes cast. Several can be on one message, so see `spam_lessons` for the outcome."""
    ham: int = 0
    relabelled: int = 0
    """Those of the above that had the other label."""
    forgotten: int = 0
    unchanged: int = 0
    conflicts: int = 0
    """Messages on which teachers disagree, or that were given under both labels."""
    spam_lessons: LessonCounts = field(default_factory=LessonCounts)
    ham_lessons: LessonCounts = field(default_factory=LessonCounts)
    version: int | None = None
    """The one in which votes were cast, and which can be undone. None if nothing was news."""

    @property
    def changed(self) -> int:
        return self.spam + self.ham + self.forgotten


def as_voter(config: Config, author: Author) -> Author:
    """A user votes under one name, whichever of their logins and addresses is given."""
    if author.teacher == "user" and author.user:
        return author._replace(user=user_key(config, author.user))
    return author


def learn(
    builder: ModelBuilder, submissions: Iterable[Submission], author: Author, *, force: bool
) -> Summary:
    """Learn all of the submissions or none, and publish the model."""
    remaining, most = iter(submissions), None if builder.leaves_it_to_the_trainer else LARGE_BATCH
    first = list(itertools.islice(remaining, most))
    if len(first) == most:
        return _learn_in_bulk(builder, itertools.chain(first, remaining), author, force)
    scanner = Scanner(builder.config, ServedModel(builder.held() or starter_snapshot()))
    summary = record_corrections(builder.journal, scanner, first, author)
    builder.update()
    return summary


def record_one(
    journal: Journal, scanner: Scanner, raw: bytes, is_spam: bool | None, author: Author
) -> Summary:
    """One message that the daemon is handed, to learn or, with None, to forget."""
    if is_spam is None:
        identities = lesson_identities(raw, scanner.site)
        return _record_forgetting(journal, [identities], as_voter(scanner.config, author))
    return record_corrections(journal, scanner, [Submission(raw, is_spam)], author)


def record_corrections(
    journal: Journal, scanner: Scanner, submissions: Sequence[Submission], author: Author
) -> Summary:
    """Commit a few votes at once. Their lessons get weights when the model next catches up."""
    read = _read(submissions, scanner.config, author)
    readings = [reading for _, reading in read]
    mistaken = {
        identity
        for message, reading in read
        if _is_called_spam(scanner, message) != reading.is_spam
        for identity in reading.identities
    }
    with journal.writing():
        staged = _stage(journal, readings, time.time(), is_single=True)
        batch, summary = _news_among(journal, staged)
        if batch:
            version = journal.begin_version("learn", as_voter(scanner.config, author))
            with _accounting(journal, batch, summary):
                voting.cast(journal, recorded_votes(batch, version), version)
            journal.count_votes(batch)
        for vote in batch:
            if vote.identity in mistaken:
                journal.count_up("false_negatives" if vote.is_spam else "false_positives")
    return summary


def _is_called_spam(scanner: Scanner, message: Message) -> bool:
    log_odds = scanner.model.site_score(message).log_odds
    return decide(scanner.config, Envelope(), log_odds, scanner.model.info.name).category == "spam"


def _learn_in_bulk(
    builder: ModelBuilder, submissions: Iterator[Submission], author: Author, force: bool
) -> Summary:
    journal = builder.journal
    with builder.bulk_lock():
        try:
            batch, summary = stage_batch(builder, submissions, author)
            if batch:
                with _accounting(journal, batch, summary):
                    builder.add_batch(batch, as_voter(builder.config, author), force=force)
        finally:
            drop_unused_documents(journal)
        spam, ham = journal.counts()
        ageing.apply_retention(builder)
        spam_left, ham_left = journal.counts()
        summary.spam_lessons.expired = max(0, spam - spam_left)
        summary.ham_lessons.expired = max(0, ham - ham_left)
    return summary


@contextlib.contextmanager
def _accounting(journal: Journal, votes: Sequence[Vote], summary: Summary) -> Iterator[None]:
    """Note what becomes of these messages' lessons while the votes are cast."""

    def label(identity: bytes) -> bool | None:
        lesson = journal.current(identity)
        return lesson.is_spam if lesson else None

    labels = {vote.identity: label(vote.identity) for vote in votes}
    yield
    summary.version = next((each.version for each in journal.votes.past(votes[0].key)), None)
    accounts = {True: summary.spam_lessons, False: summary.ham_lessons}
    for identity, before in labels.items():
        after = label(identity)
        if after is not None and after != before:
            accounts[after].learned += 1
        if before is not None and after != before:
            accounts[before].disputed += after is None
            accounts[before].relabelled += after is not None


def stage_batch(
    builder: ModelBuilder, submissions: Iterable[Submission], author: Author
) -> tuple[list[Vote], Summary]:
    """Store the messages' text, and return the votes that are news. The caller holds the bulk lock.

    Transactions are short, so that memory stays small and corrections get their turn.
    """
    staged: list[Vote] = []
    given, now = tracked(submissions, "Reading", builder.progress), time.time()
    readings = parallel.map_in_batches(
        lambda batch: [reading for _, reading in _read(batch, builder.config, author)],
        given,
        lambda each: len(each.raw),
    )
    while chunk := list(itertools.islice(readings, _DOCUMENTS_PER_COMMIT)):
        with builder.journal.writing():
            staged += _stage(builder.journal, chunk, now, is_single=False)
    return _news_among(builder.journal, staged)


def _read(
    submissions: Sequence[Submission], config: Config, author: Author
) -> list[tuple[Message, _ReadSubmission]]:
    raws = [unwrap_report(each.raw) for each in submissions]
    pairs = zip(submissions, read_messages(raws, site_of(config)), strict=True)
    messages = [each.kept.message if each.kept else message for each, message in pairs]
    read = zip(submissions, raws, messages, strict=True)
    return [(message, _reading(each, raw, message, config, author)) for each, raw, message in read]


def _reading(
    given: Submission, raw: bytes, message: Message, config: Config, author: Author
) -> _ReadSubmission:
    arrived = given.kept.arrived if given.kept else arrival_time(raw)
    if arrived is None or arrived > time.time() + 86400:
        arrived = 0.0  # Unknown. The time of teaching would differ from server to server.
    is_move = author.teacher == "user" and bool(author.user)
    if given.user is not None:
        author, is_move = Author(author.origin, given.user, is_user=True), given.is_move
    text, voter = pack_text(message), as_voter(config, author)
    identities = [message.identity] if given.kept else _identities(raw, message)
    return _ReadSubmission(identities, text, given.is_spam, arrived, voter, is_move)


def _identities(raw: bytes, message: Message) -> Identities:
    return list(dict.fromkeys([message.identity, *other_identities(raw)]))


def _stored_identity(journal: Journal, identities: Identities) -> bytes:
    """The first with a vote that stands, else with one that was withdrawn, else today's."""
    votes = journal.votes.on_any(identities)
    votes.sort(key=lambda vote: (vote.is_spam is None, identities.index(vote.identity)))
    return votes[0].identity if votes else identities[0]


def _stage(
    journal: Journal, readings: Sequence[_ReadSubmission], now: float, *, is_single: bool
) -> list[Vote]:
    return [
        Vote(
            identity=_stored_identity(journal, reading.identities),
            is_spam=reading.is_spam,
            document=journal.store_document(reading.packed_text),
            arrived=reading.arrived,
            taught=now,
            user=reading.voter.user,
            batch=UNRECORDED,
            stamp=UNRECORDED,
            teacher=reading.voter.teacher,
            name=voter_name(reading.voter.teacher, reading.voter.user),
            is_single=is_single,
            is_move=reading.is_move,
        )
        for reading in readings
    ]


def _news_among(journal: Journal, staged: Sequence[Vote]) -> tuple[list[Vote], Summary]:
    """The votes that change something. A teacher who gives both labels at once casts neither."""
    by_message: dict[bytes, dict[object, list[Vote]]] = defaultdict(lambda: defaultdict(list))
    for vote in staged:
        by_message[vote.identity][vote.key].append(vote)
    batch, summary = [], Summary()
    for identity, by_voter in by_message.items():
        votes = [vote for vote in journal.votes.on(identity) if vote.teacher in PEOPLE]
        held: dict[object, Vote] = {vote.key: vote for vote in votes}
        labels: dict[object, bool | None] = {key: vote.is_spam for key, vote in held.items()}
        has_both = False
        for key, given in by_voter.items():
            if len({vote.is_spam for vote in given}) > 1:
                has_both = True
                continue
            vote, before = given[-1], labels.get(key)
            is_news = before != vote.is_spam or _becomes_a_move(vote, held.get(key))
            is_news = is_news and not _yields_to_a_move(vote, held.get(key))
            summary.unchanged += len(given) - is_news
            if is_news:
                batch.append(vote)
                summary.relabelled += before not in (None, vote.is_spam)
                labels[key] = vote.is_spam
        summary.conflicts += has_both or set(labels.values()) >= {True, False}
    summary.spam = sum(bool(vote.is_spam) for vote in batch)
    summary.ham = len(batch) - summary.spam
    return batch, summary


def _yields_to_a_move(vote: Vote, held: Vote | None) -> bool:
    """What a user said of a message outranks where a mailbox run finds it, or a copy of it."""
    stands = held is not None and held.is_spam is not None and held.is_move and held.is_single
    return stands and not vote.is_move


def _becomes_a_move(vote: Vote, held: Vote | None) -> bool:
    """A correction is news though a mailbox run had the same label from that user."""
    return vote.is_move and vote.is_single and held is not None and not held.is_move


def forget(builder: ModelBuilder, raws: Iterable[bytes], author: Author) -> Summary:
    site = site_of(builder.config)
    reading = tracked(raws, "Reading", builder.progress)
    messages = list(parallel.map_each(lambda raw: lesson_identities(raw, site), reading, len))
    summary = _record_forgetting(builder.journal, messages, as_voter(builder.config, author))
    builder.update()
    return summary


def lesson_identities(raw: bytes, site: Site) -> Identities:
    raw = unwrap_report(raw)
    return _identities(raw, read_message(raw, site))


def _record_forgetting(journal: Journal, messages: Sequence[Identities], author: Author) -> Summary:
    """The admin withdraws every vote on these messages, and a user only their own."""
    own = "user", voter_name("user", author.user)
    with journal.writing():
        found = (vote for identities in messages for vote in journal.votes.on_any(identities))
        votes = [
            vote
            for vote in dict.fromkeys(found)
            if vote.is_spam is not None
            if author.teacher == "admin" or (vote.teacher, vote.name) == own
        ]
        if votes:
            version = journal.begin_version("forget", author)
            voting.cast(journal, [vote.withdrawn(version) for vote in votes], version)
    forgotten = len({vote.identity for vote in votes})
    return Summary(forgotten=forgotten, unchanged=max(0, len(messages) - forgotten))
