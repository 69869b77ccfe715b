"""Expires old lessons, so that disk use is bounded and the model follows the mail."""

import logging
import time
from collections.abc import Callable

from nbmilter.config.schema import RetentionSettings
from nbmilter.learning import voting
from nbmilter.learning.automatic import drop_excess
from nbmilter.learning.builder import ModelBuilder
from nbmilter.store.clock import Clock, Due
from nbmilter.store.journal import Author, Journal
from nbmilter.store.model_info import store_health, stored_health
from nbmilter.store.pruning import prune
from nbmilter.store.records import PEOPLE, Vote

_MOST_IN_A_DAY = 0.2
"""A larger share of people's lessons is more likely a typing error or a wrong clock than age."""
_DAY = 86400


def _tell_the_terminal(what: str, count: int) -> None:
    logging.getLogger("nbmilter").warning("Retention has deleted %s: %d.", what, count)


def apply_retention(
    builder: ModelBuilder,
    confirmed_by: Author | None = None,
    *,
    report: Callable[[str, int], None] = _tell_the_terminal,
) -> int:
    """Expire what is due, publish, and delete what nothing needs. Returns the lessons expired.

    A large share expires only if the admin has confirmed it. `report` hears of all that goes
    without that, by kind.
    """
    config, journal, retention = builder.config, builder.journal, builder.config.retention
    if config.doubts:
        return 0
    with builder.bulk_lock():
        clock = Clock.read(config.state_dir)
        with journal.writing():
            waiting = 0 if confirmed_by else _waiting(journal, retention, clock)
            if waiting != stored_health(journal).expiry_waiting:
                store_health(journal, expiry_waiting=waiting)
            due = [] if waiting else _due(journal, retention, clock, is_asked=bool(confirmed_by))
            _expire(journal, due, confirmed_by or Author("retention"))
        expired = len({vote.identity for vote in due})
        if expired and not confirmed_by:
            report("lessons", expired)
        drop_excess(config, journal)
        # Subtracting a lesson needs its text, so the model goes first.
        pruned = prune(journal, builder.update().info.head, clock, retention.history)
    for what, count in pruned.items():
        if count:
            report(what, count)
    return expired


def expiry_waiting(journal: Journal, retention: RetentionSettings) -> int:
    """The lessons that are due, if they are too many to go without the admin's word."""
    clock = Clock.read(journal.state_dir)
    with journal.reading():
        return _waiting(journal, retention, clock)


def describe_waiting(lessons: int) -> str:
    return (
        f"{lessons} lessons are due to expire, which is a large share, so they are kept for now. "
        "Check `retention` and the clock. If it is meant, run `nbmilter model expire`."
    )


def _expire(journal: Journal, due: list[Vote], author: Author) -> None:
    if peoples := [vote for vote in due if vote.teacher in PEOPLE]:
        version = journal.begin_version("expire", author)
        voting.cast(journal, [vote.withdrawn(version) for vote in peoples], version)
    if automatic := [vote for vote in due if vote.teacher not in PEOPLE]:
        version = journal.auto_version()
        voting.cast(journal, [vote.withdrawn(version) for vote in automatic], version)


def _waiting(journal: Journal, retention: RetentionSettings, clock: Clock) -> int:
    due = _due(journal, retention, clock, is_asked=True)
    lessons = len({vote.identity for vote in due if vote.teacher in PEOPLE})
    lately = journal.expired_unasked_since(time.time() - _DAY)
    is_large = lessons + lately > _MOST_IN_A_DAY * (sum(journal.counts(PEOPLE)) + lately)
    return lessons if is_large else 0


def _due(
    journal: Journal, retention: RetentionSettings, clock: Clock, *, is_asked: bool
) -> list[Vote]:
    aged = clock.due(retention.max_age, is_asked=is_asked) if retention.max_age else Due()
    cutoff = max(aged.before, 0)
    due = journal.votes.cast_before(cutoff) if cutoff else []
    due = [vote for vote in due if aged.covers(vote.taught) and not vote.is_choice]
    if not retention.max_messages or sum(journal.counts(PEOPLE)) <= retention.max_messages:
        return due
    spam, ham = (journal.oldest_lessons(is_spam, cutoff) for is_spam in (True, False))
    excess = len(spam) + len(ham) - retention.max_messages
    if excess > 0:
        # Each class gives up its share, or the mailbox that was taught first would go whole.
        excess_spam = round(excess * len(spam) / (len(spam) + len(ham)))
        for identity in spam[:excess_spam] + ham[: excess - excess_spam]:
            votes = journal.votes.on(identity)
            due += [each for each in votes if each.is_spam is not None and each.taught >= cutoff]
    return due
