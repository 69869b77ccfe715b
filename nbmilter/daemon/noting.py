"""Notes the correspondents of a worker's outbound mail, off the event loop. Mail never waits."""

import asyncio
import time

from nbmilter.daemon.link import Parent
from nbmilter.errors import UserError
from nbmilter.policy import Envelope
from nbmilter.scanner import Scan
from nbmilter.scanner.identification import outbound_facts
from nbmilter.store.correspondents import Correspondents
from nbmilter.store.database import KeptOpen

_FLUSH_SECONDS = 0.1
"""A list can send a post back within a second."""
_MOST_WAITING = 50_000
_PAUSE_AFTER_FAULT_SECONDS = 30


class Noter:
    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._store = KeptOpen(Correspondents, parent.config.state_dir)
        self._waiting: set[str] = set()
        self._flusher: asyncio.Task[None] | None = None
        self._paused_until = 0.0

    def notice(self, scan: Scan, envelope: Envelope) -> None:
        is_able = len(self._waiting) < _MOST_WAITING and time.monotonic() > self._paused_until
        if is_able and scan.message and scan.verdict.action in ("pass", "tag"):
            self._waiting |= outbound_facts(self._parent.config, scan.message, envelope)
        if self._waiting and (self._flusher is None or self._flusher.done()):
            self._flusher = asyncio.create_task(self._flush())

    async def close(self) -> None:
        if self._flusher:
            await self._flusher
        self._store.close()

    async def _flush(self) -> None:
        while self._waiting:
            await asyncio.sleep(_FLUSH_SECONDS)
            batch, self._waiting = self._waiting, set()
            try:
                await asyncio.to_thread(self._write, batch)
            except (UserError, OSError) as error:
                self._paused_until = time.monotonic() + _PAUSE_AFTER_FAULT_SECONDS
                self._parent.report_error("store", f"correspondents are not being noted: {error}")

    def _write(self, facts: set[str]) -> None:
        with self._store as store:
            store.note(facts, self._parent.config.authentication)
