"""Replicates the journal through one Redis stream, which is a channel and never the only copy.

For each message and teacher the vote with the greatest stamp wins, and for each lesson the weights
with the greatest revision, so servers converge whatever the order of delivery. A record counts as
shared only once it has been read from the stream. If the stream loses our place in it, nothing
counts as shared any more, and every server sends again what the stream lacks.

An event has a version, votes with their text, and lessons with their weights.

An erasure travels as an event too. The server that orders one replaces the stream, and so does any
that later finds in it something erased, which a server that was away may have sent.
"""

import contextlib
import itertools
import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self, TypeVar

import redis

from nbmilter.config.schema import AuthenticationSettings, ClusterSettings
from nbmilter.errors import UserError
from nbmilter.learning import voting
from nbmilter.store.clock import Clock
from nbmilter.store.correspondents import Correspondents, noted_from_json, noted_to_json
from nbmilter.store.database import KeptOpen
from nbmilter.store.erasures import (
    Erasure,
    erasure_from_json,
    erasures,
    note_erasures,
    spoil_stream,
)
from nbmilter.store.journal import Journal
from nbmilter.store.migrations import format_1
from nbmilter.store.records import (
    Lesson,
    Version,
    Vote,
    lesson_from_json,
    record_to_json,
    vote_from_json,
)

FORMAT = 3
_EVENTS_PER_READ = 5
_TIMEOUT_SECONDS = 10
_NO_PLACE = "0-1"
"""No stream has it, not even one that was made in the same millisecond as the last."""
_SMALL_EVENT_BYTES = 1000
_PAUSE_AFTER_FAULT_SECONDS = 30
_SHORTEST_STREAM_SECONDS = 3600

T = TypeVar("T")

_RECORDS_PER_EVENT = 200
_RECORDS_PER_SEND = 10_000
_WEIGHING_SECONDS = 1.5
_UNSHARED_VOTES = "superseded_by IS NULL AND is_shared = 0"
_UNSHARED_WEIGHTS = (
    "superseded_by IS NULL AND is_spam IN (0, 1) AND is_shared = 0 AND weighings != '{}'"
)
_FIRST = f"ORDER BY +position LIMIT {_RECORDS_PER_SEND}"
_SHARED_VERSION_FIELDS = ("id", "time", "kind", "origin", "host", "user", "restores")

VoteOrLesson = TypeVar("VoteOrLesson", Vote, Lesson)


class ClusterError(UserError):
    pass


class Replicator:
    def __init__(
        self,
        journal: Journal,
        settings: ClusterSettings,
        on_bad_event: Callable[[str], None],
        authentication: AuthenticationSettings | None = None,
    ) -> None:
        """Correspondents travel too, if `authentication` has the site's domains."""
        self._limits = authentication or AuthenticationSettings()
        self._correspondents = KeptOpen(Correspondents, journal.state_dir)
        self._journal = journal
        self._stream = settings.stream
        self._on_bad_event = on_bad_event
        self._ends_large = False
        self._paused_until = 0.0
        with _explaining():
            self._redis: Any = redis.Redis.from_url(
                settings.url or "", socket_timeout=_TIMEOUT_SECONDS, socket_connect_timeout=2
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._redis.close()
        self._correspondents.close()

    def unshared(self) -> int:
        return count_unshared(self._journal)

    def receive(self) -> bool:
        """Merge the next events. True if more may be waiting."""
        place = self._journal.fact("stream_place", "")
        with _explaining():
            events = self._redis.xrange(self._stream, place or "-", count=_EVENTS_PER_READ + 1)
        is_full = len(events) > _EVENTS_PER_READ
        self._ends_large = bool(events) and _size(events[-1][1]) > _SMALL_EVENT_BYTES
        if place and (not events or events.pop(0)[0].decode() != place):
            self._with_correspondents(Correspondents.share_nothing)
            with self._journal.writing():
                share_nothing(self._journal)
                self._journal.set_fact("stream_place", "")
                self._journal.set_fact("stream_entries", 0)
            return True
        for event_id, fields in events:
            self._merge_event(event_id.decode(), fields)
        return is_full

    def send(self) -> bool:
        """Add what the stream lacks. Call it only after receiving everything."""
        orders = erasures(self._journal)
        if self._journal.fact("stream_is_spoilt", 0):
            self._replace_stream(orders)
            return True
        if not all(each.is_done for each in orders):
            return False  # Until then, what this server would send may be the erased user's.
        events = [_erasing(orders)] if not all(each.is_shared for each in orders) else []
        with self._journal.reading():
            events += unshared_events(self._journal)
        if noted := self._with_correspondents(Correspondents.unshared):
            events.append(empty_event() | {"correspondents": noted_to_json(noted)})
        if events or self._ends_large:
            # Every poll reads the last event again, to see that it is still there: so, a small one.
            with _explaining(), self._redis.pipeline(transaction=True) as together:
                for event in [*events, empty_event()]:
                    together.xadd(self._stream, {"format": FORMAT, "event": json.dumps(event)})
                together.execute()
            self._ends_large = False
        return bool(events)

    def _replace_stream(self, orders: list[Erasure]) -> None:
        """The orders come first in the new one, so each server hears them before it refills it."""
        with _explaining(), self._redis.pipeline(transaction=True) as together:
            together.delete(self._stream)
            together.xadd(self._stream, {"format": FORMAT, "event": json.dumps(_erasing(orders))})
            together.execute()
        with self._journal.writing():
            self._journal.set_fact("stream_is_spoilt", len(erasures(self._journal)) > len(orders))
            self._journal.set_fact("stream_place", _NO_PLACE)

    def compact(self, clock: Clock, max_age: float) -> bool:
        """Delete a stream that is mostly history. The servers refill it with what is current."""
        journal = self._journal
        with _explaining():
            if not (oldest := self._redis.xrange(self._stream, count=1)):
                return False
        # Its age runs from when we first saw it, since nothing here knows how Redis's clock goes.
        if (first_event := oldest[0][0].decode()) != journal.fact("stream_first_event", ""):
            with journal.writing():
                journal.set_fact("stream_first_event", first_event)
                journal.set_fact("stream_first_seen", int(time.time()))
        needed = sum(journal.counts()) + (self._with_correspondents(Correspondents.count) or 0)
        is_bloated = journal.fact("stream_entries", 0) > 10 * needed + 10_000
        age = _SHORTEST_STREAM_SECONDS if is_bloated else max(max_age, _SHORTEST_STREAM_SECONDS)
        if not clock.due(age).covers(journal.fact("stream_first_seen", 0)):
            return False
        with _explaining():
            self._redis.delete(self._stream)
        return True

    def _merge_event(self, event_id: str, fields: dict[bytes, bytes]) -> None:
        journal = self._journal
        stated_format = fields.get(b"format", b"")
        if stated_format.isdigit() and int(stated_format) > FORMAT:
            raise ClusterError("another server runs a newer nbmilter; upgrade this one")
        try:
            content = json.loads(fields[b"event"])
            event = read_event(content, stated_format == b"1")
            noted = noted_from_json(content.get("correspondents", {}))
            orders = list(map(erasure_from_json, content.get("erasures", ())))
        except (ValueError, KeyError, TypeError) as error:
            self._on_bad_event(f"skipped the malformed event {event_id}: {type(error).__name__}")
            event, noted, orders = read_event(empty_event(), is_format_1=False), [], []
        carried = len(event.votes) + len(noted)
        for erasure in erasures(journal):
            event = event._replace(votes=[e for e in event.votes if not erasure.covers(*e)])
            noted = [each for each in noted if not each.is_erased_by(erasure)]
        if noted:
            self._with_correspondents(lambda store: store.merge(noted, self._limits))
        with journal.writing():
            merge(journal, event)
            if orders:
                note_erasures(journal, orders, is_shared=True)
            if len(event.votes) + len(noted) < carried:
                spoil_stream(journal)
            journal.set_fact("stream_place", event_id)
            journal.count_up(
                "stream_entries", max(len(event.votes), len(event.lessons), len(noted))
            )

    def _with_correspondents(self, work: Callable[[Correspondents], T]) -> T | None:
        """A fault in their file is reported, and does not hold up lessons."""
        if not self._limits.own_domains or time.monotonic() < self._paused_until:
            return None
        try:
            with self._correspondents as store:
                return work(store)
        except (UserError, OSError) as error:
            self._paused_until = time.monotonic() + _PAUSE_AFTER_FAULT_SECONDS
            self._on_bad_event(f"correspondents are not being shared: {error}")
            return None


def _size(fields: dict[bytes, bytes]) -> int:
    return sum(map(len, fields.values()))


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    # The library's messages name the host and the port, but never the password.
    try:
        yield
    except (redis.RedisError, OSError, ValueError, TypeError) as error:
        raise ClusterError(f"Redis: {error}") from None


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
    note_erasures(journal, erasures(journal), is_shared=False)


def empty_event() -> dict[str, Any]:
    return _event(_forgotten_version(), [], [])


def _erasing(orders: Iterable[Erasure]) -> dict[str, Any]:
    return empty_event() | {"erasures": [each.to_json() for each in orders]}


def unshared_events(journal: Journal) -> Iterator[dict[str, Any]]:
    """Votes go first, each with its lesson's weights. Weights that changed alone follow."""
    unshared = list(journal.votes.where(f"{_UNSHARED_VOTES} {_FIRST}"))
    lessons = {vote.identity: journal.current(vote.identity) for vote in unshared}
    ready = [vote for vote in unshared if not _awaits_weights(vote, lessons[vote.identity])]
    for version, votes in _by_version(journal, ready):
        texts = [None if each.is_spam is None else journal.packed_document(each) for each in votes]
        weighed = [each for vote in votes if (each := lessons[vote.identity]) and each.weighings]
        yield _event(version, map(record_to_json, votes, texts), weighed)
    if len(unshared) < _RECORDS_PER_SEND:
        reweighed = journal.lessons_where(f"{_UNSHARED_WEIGHTS} {_FIRST}")
        alone = [lesson for lesson in reweighed if lesson.identity not in lessons]
        for version, weighed in _by_version(journal, alone):
            yield _event(version, [], weighed)


def read_event(event: Mapping[str, Any], is_format_1: bool) -> Event:
    """Raises ValueError, KeyError or TypeError if it is malformed."""
    version = Version(number=0, is_remote=True, **event["version"])
    if not is_format_1:
        lessons = [lesson_from_json(record)[0] for record in event["lessons"]]
        return Event(version, list(map(vote_from_json, event["votes"])), lessons)
    with_texts = list(map(lesson_from_json, event["entries"]))
    counted = version._replace(spam=len(with_texts))
    votes = [
        (format_1.as_vote(lesson, counted if lesson.batch == version.id else None), packed)
        for lesson, packed in with_texts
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
        voting.cast(journal, votes, version, newer, adopts_revisions=True)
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


def _by_version(
    journal: Journal, records: list[VoteOrLesson]
) -> Iterator[tuple[Version, list[VoteOrLesson]]]:
    for number, group in itertools.groupby(records, key=lambda record: record.version):
        version = journal.version(number) or _forgotten_version()
        while chunk := list(itertools.islice(group, _RECORDS_PER_EVENT)):
            yield version, chunk


def _event(version: Version, votes: Iterable[object], lessons: list[Lesson]) -> dict[str, Any]:
    return {
        "version": {name: getattr(version, name) for name in _SHARED_VERSION_FIELDS},
        "votes": list(votes),
        "lessons": [record_to_json(lesson, None) for lesson in lessons],
    }


def _local_version(journal: Journal, version: Version) -> Version:
    if version.kind == "auto":
        return journal.auto_version()
    return journal.version_with_id(version.id) or journal.add_version(version)


def _forgotten_version() -> Version:
    """Stands in for a version that is older than the history kept."""
    return Version(0, "earlier", time.time(), "import", "cluster", "", None)
