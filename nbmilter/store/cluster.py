"""Replicates the journal through one Redis stream, which is a channel and never the only copy.

Per message the greatest (stamp, revision) wins, so servers converge whatever the order of delivery.
An entry counts as shared only once it has been read from the stream. If the stream loses our
place in it, nothing counts as shared any more, and every server sends again what the stream lacks.
"""

import contextlib
import itertools
import json
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import redis

from nbmilter.config.schema import ClusterSettings
from nbmilter.errors import UserError
from nbmilter.store.journal import Journal
from nbmilter.store.records import Entry, Version, entry_from_json, entry_to_json

FORMAT = 1
_ENTRIES_PER_EVENT = 200
_EVENTS_PER_READ = 20
_ENTRIES_PER_SEND = 10_000
_TIMEOUT_SECONDS = 10
_WEIGHING_SECONDS = 1.5
_UNSHARED = "superseded_by IS NULL AND NOT is_shared"
_SHARED_VERSION_FIELDS = ("id", "time", "kind", "origin", "host", "user", "restores")


class ClusterError(UserError):
    pass


class Replicator:
    def __init__(
        self, journal: Journal, settings: ClusterSettings, on_bad_event: Callable[[str], None]
    ) -> None:
        self._journal = journal
        self._stream = settings.stream
        self._on_bad_event = on_bad_event
        with _explaining():
            self._redis: Any = redis.Redis.from_url(
                settings.url or "", socket_timeout=_TIMEOUT_SECONDS, socket_connect_timeout=2
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._redis.close()

    def unshared(self) -> int:
        count = f"SELECT count(*) FROM entries WHERE {_UNSHARED}"
        return int(self._journal.sql.execute(count).fetchone()[0])

    def receive(self) -> bool:
        """Merge the next events. True if more may be waiting."""
        place = self._journal.fact("stream_place", "")
        with _explaining():
            events = self._redis.xrange(self._stream, place or "-", count=_EVENTS_PER_READ + 1)
        is_full = len(events) > _EVENTS_PER_READ
        if place and (not events or events.pop(0)[0].decode() != place):
            self._start_over()
            return True
        for event_id, fields in events:
            self._merge_event(event_id.decode(), fields)
        return is_full

    def send(self) -> bool:
        """Add what the stream lacks. Call it only after receiving everything."""
        journal = self._journal
        with journal.reading():
            # A new lesson waits a moment for its weight, or every server would choose one.
            ready = "(weighings != '{}' OR is_spam IS NULL OR abs(taught - ?) > ?)"
            entries = journal.entries(
                f"{_UNSHARED} AND {ready} ORDER BY +position LIMIT {_ENTRIES_PER_SEND}",
                time.time(),
                _WEIGHING_SECONDS,
            )
            events = list(self._events(list(entries)))
        if events:
            with _explaining(), self._redis.pipeline(transaction=True) as together:
                for event in events:
                    together.xadd(self._stream, {"format": FORMAT, "event": json.dumps(event)})
                together.execute()
        return bool(events)

    def compact(self, max_age: float) -> None:
        """Delete a stream that is mostly history. The servers refill it with what is current."""
        with _explaining():
            oldest = self._redis.xrange(self._stream, count=1)
            age = self._redis.time()[0] - int(oldest[0][0].split(b"-")[0]) / 1000 if oldest else 0
            needed = sum(self._journal.counts())
            is_bloated = self._journal.fact("stream_entries", 0) > 10 * needed + 10_000
            if age > max(max_age, 3600) or (is_bloated and age > 3600):
                self._redis.delete(self._stream)

    def _start_over(self) -> None:
        with self._journal.writing():
            self._journal.sql.execute("UPDATE entries SET is_shared = 0 WHERE is_shared")
            self._journal.set_fact("stream_place", "")
            self._journal.set_fact("stream_entries", 0)

    def _events(self, entries: Sequence[Entry]) -> Iterator[dict[str, Any]]:
        for number, group in itertools.groupby(entries, key=lambda entry: entry.version):
            version = self._journal.version(number) or _forgotten_version()
            described = {name: getattr(version, name) for name in _SHARED_VERSION_FIELDS}
            while chunk := list(itertools.islice(group, _ENTRIES_PER_EVENT)):
                yield {"version": described, "entries": [self._record(entry) for entry in chunk]}

    def _record(self, entry: Entry) -> dict[str, Any]:
        needs_text = entry.is_spam is not None and not self._text_is_shared(entry)
        return entry_to_json(entry, self._journal.packed_document(entry) if needs_text else None)

    def _text_is_shared(self, entry: Entry) -> bool:
        condition = "identity = ? AND stamp = ? AND is_shared"
        return any(self._journal.entries(condition, entry.identity, entry.stamp))

    def _merge_event(self, event_id: str, fields: dict[bytes, bytes]) -> None:
        journal = self._journal
        stated_format = fields.get(b"format", b"")
        if stated_format.isdigit() and int(stated_format) > FORMAT:
            raise ClusterError("another server runs a newer nbmilter; upgrade this one")
        try:
            event = json.loads(fields[b"event"])
            version = Version(number=0, is_remote=True, **event["version"])
            records = [entry_from_json(record) for record in event["entries"]]
        except (ValueError, KeyError, TypeError) as error:
            self._on_bad_event(f"skipped the malformed event {event_id}: {type(error).__name__}")
            version, records = _forgotten_version(), []
        with journal.writing():
            self._merge(version, records)
            journal.set_fact("stream_place", event_id)
            journal.set_fact("stream_entries", journal.fact("stream_entries", 0) + len(records))

    def _merge(self, version: Version, records: Sequence[tuple[Entry, bytes | None]]) -> None:
        journal = self._journal
        local: Version | None = None
        for entry, packed in records:
            if entry.is_spam is not None and packed is None and not self._text_is_shared(entry):
                continue  # Its text went with an earlier stream. The sender will notice too.
            current = journal.current(entry.identity)
            if current is None or (entry.stamp, entry.revision) > (current.stamp, current.revision):
                local = local or self._local_version(version)
                if packed is not None:
                    journal.store_document(packed)
                journal.witness(entry.revision)
                journal.append([entry._replace(version=local.number)])
            journal.sql.execute(
                "UPDATE entries SET is_shared = 1 WHERE (identity, stamp, revision) = (?, ?, ?)",
                [entry.identity, entry.stamp, entry.revision],
            )

    def _local_version(self, version: Version) -> Version:
        known = next(self._journal.versions("id = ?", version.id), None)
        return known or self._journal.add_version(version)


def _forgotten_version() -> Version:
    """Stands in for a version that is older than the history kept."""
    return Version(0, "earlier", time.time(), "import", "cluster", "", None)


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    # The library's messages name the host and the port, but never the password.
    try:
        yield
    except (redis.RedisError, OSError, ValueError, TypeError) as error:
        raise ClusterError(f"Redis: {error}") from None
