"""The events that servers exchange: making them from the journal, and merging them into it.

An event has a version, votes with their text, and lessons with their weights.
"""

import itertools
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from nbmilter.store import settling
from nbmilter.store.journal import Journal
from nbmilter.store.migrations import format_1
from nbmilter.store.records import (
    Lesson,
    Version,
    Vote,
    lesson_from_json,
    lesson_to_json,
    vote_from_json,
)

_RECORDS_PER_EVENT = 200
_RECORDS_PER_SEND = 10_000
_WEIGHING_SECONDS = 1.5
_UNSHARED_VOTES = "superseded_by IS NULL AND is_shared = 0"
_UNSHARED_WEIGHTS = (
    "superseded_by IS NULL AND is_spam IN (0, 1) AND is_shared = 0 AND weighings != '{}'"
)
_FIRST = f"ORDER BY +position LIMIT {_RECORDS_PER_SEND}"
_SHARED_VERSION_FIELDS = ("id", "time", "kind", "origin", "host", "user", "restores")

Record = TypeVar("Record", Vote, Lesson)


class Event(NamedTuple):
    version: Version
    votes: list[tuple[Vote, bytes | None]]
    lessons: list[Lesson]


def count_unshared(journal: Journal) -> int:
    """The messages of which the stream lacks a vote or the weights."""
    query = (
        f"SELECT count(*) FROM (SELECT identity FROM votes WHERE {_UNSHARED_VOTES}"
        f" UNION SELECT identity FROM entries WHERE {_UNSHARED_WEIGHTS})"
    )
    return int(journal.sql.execute(query).fetchone()[0])


def share_nothing(journal: Journal) -> None:
    for table in ("votes", "entries"):
        journal.sql.execute(f"UPDATE {table} SET is_shared = 0 WHERE is_shared")


def empty_event() -> dict[str, Any]:
    return _event(_forgotten_version(), [], [])


def unshared_events(journal: Journal) -> Iterator[dict[str, Any]]:
    """Votes go first, each with its lesson's weights. Weights that changed alone follow."""
    unshared = list(journal.votes.where(f"{_UNSHARED_VOTES} {_FIRST}"))
    lessons = {vote.identity: journal.current(vote.identity) for vote in unshared}
    ready = [vote for vote in unshared if not _awaits_weights(vote, lessons[vote.identity])]
    for version, votes in _by_version(journal, ready):
        texts = [None if each.is_spam is None else journal.packed_document(each) for each in votes]
        weighed = [each for vote in votes if (each := lessons[vote.identity]) and each.weighings]
        yield _event(version, map(lesson_to_json, votes, texts), weighed)
    if len(unshared) < _RECORDS_PER_SEND:
        reweighed = journal.entries(f"{_UNSHARED_WEIGHTS} {_FIRST}")
        alone = [lesson for lesson in reweighed if lesson.identity not in lessons]
        for version, weighed in _by_version(journal, alone):
            yield _event(version, [], weighed)


def read_event(event: Mapping[str, Any], is_format_1: bool) -> Event:
    """Raises ValueError, KeyError or TypeError if it is malformed."""
    version = Version(number=0, is_remote=True, **event["version"])
    if not is_format_1:
        lessons = [lesson_from_json(record)[0] for record in event["lessons"]]
        return Event(version, list(map(vote_from_json, event["votes"])), lessons)
    entries = list(map(lesson_from_json, event["entries"]))
    counted = version._replace(spam=len(entries))
    votes = [
        (format_1.as_vote(entry, counted if entry.batch == version.id else None), packed)
        for entry, packed in entries
    ]
    # Its weights are of no use, as the classifier has changed since. Without text it has no more.
    return Event(version, [each for each in votes if each[1] or each[0].is_spam is None], [])


def merge(journal: Journal, event: Event) -> None:
    """Call it inside `writing()`."""
    news = []
    for vote, packed in event.votes:
        journal.witness(vote.stamp)
        if (found := _news_from(journal, vote)) and packed is not None:
            journal.store_document(packed)
        news += found
    newer = {}
    for lesson in event.lessons:
        journal.witness(lesson.revision)
        held = journal.current(lesson.identity)
        if not (held and held.is_same_lesson(lesson) and held.weighings) or (
            lesson.revision > held.revision
        ):
            newer[lesson.identity] = lesson
    if news or any(_fits(journal, lesson) for lesson in newer.values()):
        version = _local_version(journal, event.version)
        votes = [vote._replace(version=version.number) for vote in news]
        settling.cast(journal, votes, version, newer, adopts_revisions=True)
    journal.sql.executemany(
        "UPDATE votes SET is_shared = 1 WHERE (identity, teacher, name, stamp) = (?, ?, ?, ?)",
        [(*vote.key, vote.stamp) for vote, _ in event.votes],
    )
    journal.sql.executemany(
        "UPDATE entries SET is_shared = 1 WHERE (identity, revision) = (?, ?)",
        [(lesson.identity, lesson.revision) for lesson in event.lessons],
    )


def _news_from(journal: Journal, vote: Vote) -> list[Vote]:
    current = journal.votes.on(vote.identity)
    if vote.is_format_1:
        return format_1.news_from(vote, current)
    is_known = any(each.key == vote.key and each.stamp >= vote.stamp for each in current)
    return [] if is_known else [vote]


def _fits(journal: Journal, lesson: Lesson) -> bool:
    held = journal.current(lesson.identity)
    return bool(held and held.is_same_lesson(lesson))


def _awaits_weights(vote: Vote, lesson: Lesson | None) -> bool:
    """A new lesson waits a moment for its weight, or every server would choose one."""
    is_unweighed = lesson is not None and lesson.is_spam is not None and not lesson.weighings
    return is_unweighed and abs(time.time() - vote.taught) < _WEIGHING_SECONDS


def _by_version(journal: Journal, records: list[Record]) -> Iterator[tuple[Version, list[Record]]]:
    for number, group in itertools.groupby(records, key=lambda record: record.version):
        version = journal.version(number) or _forgotten_version()
        while chunk := list(itertools.islice(group, _RECORDS_PER_EVENT)):
            yield version, chunk


def _event(version: Version, votes: Iterable[object], lessons: list[Lesson]) -> dict[str, Any]:
    return {
        "version": {name: getattr(version, name) for name in _SHARED_VERSION_FIELDS},
        "votes": list(votes),
        "lessons": [lesson_to_json(lesson, None) for lesson in lessons],
    }


def _local_version(journal: Journal, version: Version) -> Version:
    if version.kind == "auto":
        return journal.auto_version()
    return journal.version_with_id(version.id) or journal.add_version(version)


def _forgotten_version() -> Version:
    """Stands in for a version that is older than the history kept."""
    return Version(0, "earlier", time.time(), "import", "cluster", "", None)
