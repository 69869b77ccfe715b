"""Takes a user out of the journal, its history included, and so out of every model to come.

Unlike an undo, this deletes rows. No model can be carried on across that, so the next one is
added up anew from the lessons that are left.
"""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

from nbmilter.learning import checks, voting
from nbmilter.learning.builder import ModelBuilder
from nbmilter.store.erasures import Erasure
from nbmilter.store.files import locked, remove_leftovers
from nbmilter.store.journal import Author, Journal
from nbmilter.store.pruning import drop_unused_documents
from nbmilter.store.records import PEOPLE, Teacher
from nbmilter.store.snapshot import SHADOW_NAME

_WORD = re.compile(r"[^\s'\"\\;,:]+")
_NOT_USERS = "(teacher != 'user' OR is_spam IS NULL)"


class Unlearned(NamedTuple):
    votes: int = 0
    choices: int = 0
    automatic: int = 0
    """Lessons that self-teaching or a trap took from the user's mail."""
    left: int = 0
    """Other people's lessons whose header names the user."""


def unlearn(builder: ModelBuilder, erasure: Erasure, is_theirs: Callable[[str], bool]) -> Unlearned:
    """The counts are of what still stood."""
    journal, state_dir = builder.journal, builder.config.state_dir
    with builder.bulk_lock():
        with journal.reading():  # Most of the time goes here, where no one has to wait for it.
            theirs = {
                vote.key
                for vote in journal.votes.where("1")
                if erasure.covers_stored(journal, vote)
            }
            standing = [vote for vote in journal.votes.standing() if vote.key in theirs]
        with locked(state_dir / "model.lock"), journal.writing():
            if theirs:
                _delete_votes(journal, theirs, erasure)
            _drop_name(journal, is_theirs)
        drop_unused_documents(journal)
        if theirs:
            (state_dir / SHADOW_NAME).unlink(missing_ok=True)
            remove_leftovers(state_dir / SHADOW_NAME)
        if journal.head().version:
            builder.update()
    with journal.reading():
        left = sum(erasure.is_named_in(journal.text(each)) for each in journal.lessons())
    choices = sum(vote.is_choice for vote in standing)
    automatic = sum(vote.teacher not in PEOPLE for vote in standing)
    return Unlearned(len(standing) - choices - automatic, choices, automatic, left)


def _delete_votes(
    journal: Journal, keys: set[tuple[bytes, Teacher, str]], erasure: Erasure
) -> None:
    """Each message's lessons go with them, and are decided again by the votes that are left."""
    sql = journal.sql
    lessons = {identity: journal.current(identity) for identity, _, _ in keys}
    sql.executemany(
        "DELETE FROM votes WHERE (identity, teacher, name) = (?, ?, ?)"
        " AND (taught <= ? OR is_spam IS NULL AND superseded_by IS NULL)",
        [(*key, erasure.time) for key in keys],
    )
    identities = [(identity,) for identity in lessons]
    # A trigger on this update keeps the tallies.
    current = "identity = ? AND +superseded_by IS NULL"
    sql.executemany(f"UPDATE entries SET superseded_by = position WHERE {current}", identities)
    sql.executemany("DELETE FROM entries WHERE identity = ?", identities)
    version = journal.begin_version("forget", Author("erase"))
    voting.cast(journal, [], version, {name: each for name, each in lessons.items() if each})
    journal.break_continuity()


def _drop_name(journal: Journal, is_theirs: Callable[[str], bool]) -> None:
    """From what the user did as an admin, and from what the self-check has said of them."""
    for table, condition in (("versions", "1"), ("votes", _NOT_USERS), ("entries", _NOT_USERS)):
        named = journal.sql.execute(f"SELECT DISTINCT user FROM {table} WHERE user IS NOT NULL")
        journal.sql.executemany(
            f"UPDATE {table} SET user = NULL WHERE user = ? AND {condition}",
            [row for row in named.fetchall() if is_theirs(row[0])],
        )

    def names_them(stored: str) -> bool:
        words = _WORD.findall(json.dumps(json.loads(stored), ensure_ascii=False))
        return any(map(is_theirs, words))

    if names_them(journal.fact("health", "{}")) or names_them(journal.fact("set_aside", "[]")):
        others = [e for e in checks.stored_set_aside(journal) if not names_them(json.dumps(e))]
        checks.store_remedy(journal, None, others)
