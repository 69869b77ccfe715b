"""What a worker stores: records, correspondents and votes. Mail never waits for the disk."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from nbmilter.daemon.link import Parent
from nbmilter.daemon.sightings import Recorder, Sighting, phrases
from nbmilter.errors import UserError
from nbmilter.learning.automatic import AutomaticVote, automatic_vote, record_automatic
from nbmilter.learning.teaching import Summary, record_one
from nbmilter.policy import Envelope, user_key
from nbmilter.scanner import Scan, Scanner
from nbmilter.scoring.correspondence import outbound_facts
from nbmilter.store.correspondents import Correspondents
from nbmilter.store.database import KeptOpen
from nbmilter.store.journal import Author, Journal
from nbmilter.store.message_log import MessageLog, Record

T = TypeVar("T")

_PAUSE_AFTER_FAULT_SECONDS = 30

_BATCH_DELAY_SECONDS = 0.05
_RECORDS_DELAY_SECONDS = 0.2
_MOST_RECORDS_WAITING = 10_000
_RECORDED_AT_ONCE = 24
"""Mail waits a few milliseconds for so many."""

_CORRESPONDENTS_DELAY_SECONDS = 0.1
"""A list can send a post back within a second."""
_MOST_CORRESPONDENTS_WAITING = 50_000

_VOTES_DELAY_SECONDS = 1.0
_MOST_VOTES_WAITING = 300
"""So many a second at most. The rest is not learned."""
_MOST_UNPUBLISHED = 200
"""Further behind, the trainer is short of CPU. Self-teaching would only delay people's lessons."""


@dataclass
class DeferredWriter(Generic[T]):
    """Mail never waits: items are dropped while too many wait, and for a while after a fault."""

    write: Callable[[list[T]], None]
    on_fault: Callable[[Exception], None]
    delay: float
    most_waiting: int
    thread: Executor | None = None
    _waiting: list[T] = field(default_factory=list)
    _flusher: asyncio.Task[None] | None = None
    _paused_until: float = 0.0

    def add(self, items: Iterable[T]) -> bool:
        """False if they are dropped."""
        if len(self._waiting) >= self.most_waiting or time.monotonic() < self._paused_until:
            return False
        self._waiting += items
        if self._waiting and (self._flusher is None or self._flusher.done()):
            self._flusher = asyncio.create_task(self._flush())
        return True

    async def finish(self) -> None:
        if self._flusher:
            await self._flusher

    async def _flush(self) -> None:
        while self._waiting:
            await asyncio.sleep(self.delay)
            batch, self._waiting = self._waiting, []
            try:
                await asyncio.get_running_loop().run_in_executor(self.thread, self.write, batch)
            except (UserError, OSError) as error:
                self._paused_until = time.monotonic() + _PAUSE_AFTER_FAULT_SECONDS
                self.on_fault(error)


class RecordWriter:
    """Keeps the message log.

    Records are made in batches too, which keeps their code in the CPU's cache. Phrases cannot wait
    until they are asked for: that would take the text of the message, and the model as it was.
    """

    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._recorder = Recorder(parent.config)
        self._unrecorded: list[Sighting] = []
        self._next_batch: asyncio.Handle | None = None
        self._store = KeptOpen(MessageLog, parent.config.state_dir)
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._writer = DeferredWriter(
            self._write, self._report, _RECORDS_DELAY_SECONDS, _MOST_RECORDS_WAITING, self._thread
        )
        self._has_written = False

    def notice(self, sighting: Sighting) -> None:
        self._unrecorded.append(sighting)
        loop = asyncio.get_running_loop()
        if len(self._unrecorded) == 1:
            self._next_batch = loop.call_later(_BATCH_DELAY_SECONDS, self._record)
        elif len(self._unrecorded) == _RECORDED_AT_ONCE:
            loop.call_soon(self._record)  # Once the reply has gone.

    def refresh(self) -> None:
        """Follow the config, and let go of the store if that has turned it off."""
        if self._recorder.config is not self._parent.config:
            self._recorder = Recorder(self._parent.config)
        if self._has_written and not self._parent.config.lookback.messages:
            self._thread.submit(self._write, [])

    async def close(self) -> None:
        self._record()
        await self._writer.finish()
        self._thread.shutdown()
        self._store.close()

    def _record(self) -> None:
        if self._next_batch:
            self._next_batch.cancel()
        batch, self._unrecorded = self._unrecorded, []
        for sighting in batch:
            try:
                record = self._with_phrases(self._recorder.record(sighting), sighting.scan)
                self._writer.add([(record, self._recorder.text(record, sighting.scan.message))])
            except Exception as error:
                self._parent.log.fault("internal", f"a message is not logged: {error!r}")
        self._parent.beat()

    def _with_phrases(self, record: Record, scan: Scan) -> Record:
        try:
            return record._replace(phrases=phrases(scan)) if record.is_suspect else record
        except Exception as error:
            self._parent.log.fault("internal", f"evidence is not kept: {error!r}")
            return record

    def _report(self, error: Exception) -> None:
        self._parent.log.fault("store", f"verdicts are not being kept: {error}")

    def _write(self, batch: list[tuple[Record, bytes | None]]) -> None:
        self._has_written = True
        if keep := self._parent.config.lookback.messages:
            with self._store as store:
                store.add(batch, keep)
        else:
            self._has_written = False
            self._store.close()
            # The trainer deletes it too, but our last write may have made it anew.
            MessageLog.delete(self._parent.config.state_dir)


class CorrespondentWriter:
    """Notes the correspondents of outbound mail."""

    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._store = KeptOpen(Correspondents, parent.config.state_dir)
        self._writer = DeferredWriter(
            self._write, self._report, _CORRESPONDENTS_DELAY_SECONDS, _MOST_CORRESPONDENTS_WAITING
        )

    def notice(self, scan: Scan, envelope: Envelope) -> None:
        if scan.message and scan.verdict.action in ("pass", "tag"):
            config = self._parent.config
            if facts := outbound_facts(config, scan.message, envelope):
                user = user_key(config, scan.message.sender.address)
                self._writer.add((user, fact) for fact in facts)

    async def close(self) -> None:
        await self._writer.finish()
        self._store.close()

    def _report(self, error: Exception) -> None:
        self._parent.log.fault("store", f"correspondents are not being noted: {error}")

    def _write(self, batch: list[tuple[str, str]]) -> None:
        by_user = defaultdict(set)
        for user, fact in batch:
            by_user[user].add(fact)
        with self._store as store:
            for user, facts in by_user.items():
                store.note(facts, self._parent.config.authentication, user)


class VoteWriter:
    """Casts votes in the journal: a person's at once, and automatic ones in batches."""

    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._journal = KeptOpen(Journal, parent.config.state_dir)
        self._writer = DeferredWriter(
            self._write, self._report, _VOTES_DELAY_SECONDS, _MOST_VOTES_WAITING, self._thread
        )

    async def close(self) -> None:
        await self._writer.finish()
        self._thread.shutdown()
        self._journal.close()

    def notice(self, scan: Scan, envelope: Envelope) -> None:
        """Called on the event loop for each message, after its reply has gone."""
        if vote := automatic_vote(self._parent.config, scan, envelope):
            self._writer.add([vote])

    def _report(self, error: Exception) -> None:
        self._parent.log.fault("store", f"automatic lessons are not kept: {error}")

    def _write(self, batch: list[AutomaticVote]) -> None:
        served = self._parent.models["model"].info.head
        with self._journal as journal:
            if journal.head().position - served.position > _MOST_UNPUBLISHED:
                batch = [vote for vote in batch if vote.teacher == "trap"]
            record_automatic(journal, batch)

    async def teach(
        self, scanner: Scanner, raw: bytes, is_spam: bool | None, author: Author
    ) -> Summary:
        """Returns once the vote is committed. The work is done off the event loop."""

        def cast() -> Summary:
            with self._journal as journal:
                return record_one(journal, scanner, raw, is_spam, author)

        return await asyncio.get_running_loop().run_in_executor(self._thread, cast)
