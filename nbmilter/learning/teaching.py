"""Learning and forgetting messages."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nbmilter.learning import ageing, gate
from nbmilter.learning.draft import UNRECORDED, recorded
from nbmilter.learning.keeper import LARGE_BATCH, Keeper
from nbmilter.learning.progress import tracked
from nbmilter.learning.recipe import starter_snapshot
from nbmilter.mail.document import Message, Site
from nbmilter.mail.reader import arrival_time, read_message
from nbmilter.mail.spamassassin import unwrap_report
from nbmilter.policy import Envelope, decide
from nbmilter.scanner import Scanner, ServedModel, site_of
from nbmilter.store.journal import Author, Journal
from nbmilter.store.pruning import drop_unused_documents
from nbmilter.store.records import Entry

_DOCUMENTS_PER_COMMIT = 100


class Lesson(NamedTuple):
    raw: bytes
    is_spam: bool


class UserLesson(NamedTuple):
    """A lesson that is this user's vote, whoever hands it in."""

    raw: bytes
    is_spam: bool
    user: str


class _Reading(NamedTuple):
    message: Message
    is_spam: bool
    arrived: float


@dataclass
class Summary:
    spam: int = 0
    ham: int = 0
    relabelled: int = 0
    """Those of the above that had the other label."""
    forgotten: int = 0
    unchanged: int = 0
    conflicts: int = 0
    """Messages on which teachers disagree, or that were given under both labels."""

    @property
    def changed(self) -> int:
        return self.spam + self.ham + self.forgotten


def learn(keeper: Keeper, lessons: Iterable[Lesson], author: Author, *, force: bool) -> Summary:
    """Learn all of the lessons or none, and publish the model."""
    remaining = iter(lessons)
    first = list(itertools.islice(remaining, LARGE_BATCH))
    if len(first) == LARGE_BATCH:
        return _learn_in_bulk(keeper, itertools.chain(first, remaining), author, force)
    scanner = Scanner(keeper.config, ServedModel(keeper.published() or starter_snapshot()))
    summary = record_corrections(keeper.journal, scanner, first, author)
    keeper.update()
    return summary


def record_corrections(
    journal: Journal, scanner: Scanner, lessons: Sequence[Lesson], author: Author
) -> Summary:
    """Commit a few lessons at once. They get their weights when the model next catches up."""
    readings = [_read(lesson, scanner.site) for lesson in lessons]
    mistaken = {
        reading.message.identity
        for reading in readings
        if _is_called_spam(scanner, reading.message) != reading.is_spam
    }
    with journal.writing():
        staged = _stage(journal, readings, author)
        batch, summary = _news_among(journal, staged)
        if batch:
            version = journal.begin_version("learn", author)
            journal.append(recorded(lesson, version) for lesson in batch)
        for lesson in batch:
            if lesson.identity in mistaken:
                tally = "false_negatives" if lesson.is_spam else "false_positives"
                journal.set_fact(tally, journal.fact(tally, 0) + 1)
    return summary


def _is_called_spam(scanner: Scanner, message: Message) -> bool:
    log_odds = scanner.model.assess(message).log_odds
    return decide(scanner.config, Envelope(), log_odds, scanner.model.info.name).category == "spam"


def _learn_in_bulk(
    keeper: Keeper, lessons: Iterator[Lesson], author: Author, force: bool
) -> Summary:
    journal = keeper.journal
    with keeper.bulk_lock():
        try:
            batch, summary = stage_batch(keeper, lessons, author)
            if len(batch) >= LARGE_BATCH and not force:
                gate.check_batch(journal, batch, keeper.progress)
            if batch:
                keeper.add_batch(batch, author)
        finally:
            drop_unused_documents(journal)
        ageing.apply_retention(keeper)
        if len(batch) >= LARGE_BATCH:
            keeper.reweigh_if_drifted()
    return summary


def stage_batch(
    keeper: Keeper, lessons: Iterable[Lesson], author: Author
) -> tuple[list[Entry], Summary]:
    """Store the lessons' text, and return those that are news. The caller holds the bulk lock.

    Transactions are short, so that memory stays small and corrections get their turn.
    """
    site = site_of(keeper.config)
    staged: list[Entry] = []
    readings = (_read(lesson, site) for lesson in tracked(lessons, "Reading", keeper.progress))
    while chunk := list(itertools.islice(readings, _DOCUMENTS_PER_COMMIT)):
        with keeper.journal.writing():
            staged += _stage(keeper.journal, chunk, author)
    return _news_among(keeper.journal, staged)


def _read(lesson: Lesson, site: Site) -> _Reading:
    raw = unwrap_report(lesson.raw)
    message = read_message(raw, site)
    arrived = arrival_time(raw)
    if arrived is None or arrived > time.time() + 86400:
        arrived = 0.0  # Replayed first, in an order that does not depend on when it was taught.
    return _Reading(message, lesson.is_spam, arrived)


def _stage(journal: Journal, readings: Sequence[_Reading], author: Author) -> list[Entry]:
    packed = [reading.message.document.pack() for reading in readings]
    return [
        Entry(
            identity=reading.message.identity,
            is_spam=reading.is_spam,
            document=journal.store_document(text),
            arrived=reading.arrived,
            taught=time.time(),
            user=author.user,
            batch=UNRECORDED,
            weighings={},
            stamp=UNRECORDED,
            revision=UNRECORDED,
        )
        for reading, text in zip(readings, packed, strict=True)
    ]


def _news_among(journal: Journal, staged: Sequence[Entry]) -> tuple[list[Entry], Summary]:
    """The lessons that change something. Of two for one message, the later counts."""
    batch, summary = [], Summary()
    for lesson in {lesson.identity: lesson for lesson in staged}.values():
        known = journal.current(lesson.identity)
        label = known.is_spam if known else None
        if label != lesson.is_spam:
            batch.append(lesson)
            summary.relabelled += label is not None
    summary.spam = sum(bool(lesson.is_spam) for lesson in batch)
    summary.ham = len(batch) - summary.spam
    summary.unchanged = len(staged) - len(batch)
    return batch, summary


def forget(keeper: Keeper, raws: Iterable[bytes], author: Author) -> Summary:
    site = site_of(keeper.config)
    reading = tracked(raws, "Reading", keeper.progress)
    identities = [lesson_identity(raw, site) for raw in reading]
    summary = record_forgetting(keeper.journal, identities, author)
    if summary.forgotten >= LARGE_BATCH:
        keeper.reweigh_if_drifted()
    keeper.update()
    return summary


def lesson_identity(raw: bytes, site: Site) -> bytes:
    return read_message(unwrap_report(raw), site).identity


def record_forgetting(journal: Journal, identities: Sequence[bytes], author: Author) -> Summary:
    with journal.writing():
        entries = map(journal.current, dict.fromkeys(identities))
        known = [entry for entry in entries if entry and entry.is_spam is not None]
        if known:
            version = journal.begin_version("forget", author)
            journal.append(lesson.tombstone(version) for lesson in known)
    return Summary(forgotten=len(known), unchanged=len(identities) - len(known))
