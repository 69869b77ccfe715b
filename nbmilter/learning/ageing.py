"""Expires old lessons, so that disk use is bounded and the model follows the mail."""

import time

from nbmilter.config.schema import RetentionSettings
from nbmilter.learning.keeper import Keeper
from nbmilter.store.journal import Author, Journal
from nbmilter.store.pruning import prune
from nbmilter.store.records import Entry

_LESSON = "superseded_by IS NULL AND is_spam"


def apply_retention(keeper: Keeper) -> int:
    """Expire what is due, publish, and delete what nothing needs. Returns the lessons expired."""
    journal, retention = keeper.journal, keeper.config.retention
    with keeper.bulk_lock():
        with journal.writing():
            if due := _due(journal, retention):
                version = journal.begin_version("expire", Author("retention"))
                journal.append(lesson.tombstone(version) for lesson in due)
        if due:
            keeper.reweigh_if_drifted()
        # Subtracting a lesson needs its text, so the model goes first.
        prune(journal, keeper.update().info.head.position, retention.history)
    return len(due)


def _due(journal: Journal, retention: RetentionSettings) -> list[Entry]:
    cutoff = time.time() - retention.max_age if retention.max_age else 0.0
    due = list(journal.entries(f"{_LESSON} IS NOT NULL AND taught < ?", cutoff))
    spam, ham = journal.counts()
    old_spam = sum(bool(lesson.is_spam) for lesson in due)
    spam, remaining = spam - old_spam, spam + ham - len(due)
    excess = remaining - (retention.max_messages or remaining)
    if excess > 0:
        # Each class gives up its share, or the mailbox that was taught first would go whole.
        excess_spam = round(excess * spam / remaining)
        # Within a day's lessons the mail's own date decides, since a mailbox has no useful order.
        oldest = f"{_LESSON} = ? AND taught >= ? ORDER BY CAST(taught / 86400 AS INT), arrived"
        for is_spam, count in ((True, excess_spam), (False, excess - excess_spam)):
            due += journal.entries(f"{oldest}, taught, identity LIMIT ?", is_spam, cutoff, count)
    return due
