"""Replicates the journal through one Redis stream, which is a channel and never the only copy.

For each message and teacher the vote with the greatest stamp wins, and for each lesson the weights
with the greatest revision, so servers converge whatever the order of delivery. A record counts as
shared only once it has been read from the stream. If the stream loses our place in it, nothing
counts as shared any more, and every server sends again what the stream lacks.
"""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

import redis

from nbmilter.config.schema import AuthenticationSettings, ClusterSettings
from nbmilter.errors import UserError
from nbmilter.store import exchange
from nbmilter.store.clock import Clock
from nbmilter.store.correspondents import Correspondents, noted_from_json, noted_to_json
from nbmilter.store.database import KeptOpen
from nbmilter.store.journal import Journal

FORMAT = 3
_EVENTS_PER_READ = 5
_TIMEOUT_SECONDS = 10
_SMALL_EVENT_BYTES = 1000
_PAUSE_AFTER_FAULT_SECONDS = 30
_SHORTEST_STREAM_SECONDS = 3600

T = TypeVar("T")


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
        return exchange.count_unshared(self._journal)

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
                exchange.share_nothing(self._journal)
                self._journal.set_fact("stream_place", "")
                self._journal.set_fact("stream_entries", 0)
            return True
        for event_id, fields in events:
            self._merge_event(event_id.decode(), fields)
        return is_full

    def send(self) -> bool:
        """Add what the stream lacks. Call it only after receiving everything."""
        with self._journal.reading():
            events = list(exchange.unshared_events(self._journal))
        if noted := self._with_correspondents(Correspondents.unshared):
            events.append(exchange.empty_event() | {"correspondents": noted_to_json(noted)})
        if events or self._ends_large:
            # Every poll reads the last event again, to see that it is still there: so, a small one.
            with _explaining(), self._redis.pipeline(transaction=True) as together:
                for event in [*events, exchange.empty_event()]:
                    together.xadd(self._stream, {"format": FORMAT, "event": json.dumps(event)})
                together.execute()
            self._ends_large = False
        return bool(events)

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
            event = exchange.read_event(content, stated_format == b"1")
            noted = noted_from_json(content.get("correspondents", {}))
        except (ValueError, KeyError, TypeError) as error:
            self._on_bad_event(f"skipped the malformed event {event_id}: {type(error).__name__}")
            event, noted = exchange.read_event(exchange.empty_event(), is_format_1=False), []
        if noted:
            self._with_correspondents(lambda store: store.merge(noted, self._limits))
        with journal.writing():
            exchange.merge(journal, event)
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
