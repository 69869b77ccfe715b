"""Writes verdicts to the look-back store in batches, off the event loop. Mail never waits."""

import asyncio
import time

from nbmilter.daemon.link import Parent
from nbmilter.errors import UserError
from nbmilter.scanner import Scan
from nbmilter.store.database import KeptOpen
from nbmilter.store.lookback import Lookback, PastVerdict

_EVIDENCE_KEPT = 8
_ADDRESSES = ("client", "from", "to", "trapped")
_FLUSH_SECONDS = 0.25
_MOST_WAITING = 10_000
_PAUSE_AFTER_FAULT_SECONDS = 30


class Recorder:
    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._waiting: list[PastVerdict] = []
        self._flusher: asyncio.Task[None] | None = None
        self._store = KeptOpen(Lookback, parent.config.state_dir)
        self._has_written = False
        self._paused_until = 0.0

    def remember(self, scan: Scan, facts: dict[str, object]) -> None:
        is_able = len(self._waiting) < _MOST_WAITING and time.monotonic() > self._paused_until
        if not (self._parent.config.lookback.messages and is_able):
            return
        self._waiting.append(_past_verdict(scan, facts))
        self._start_flusher()

    def refresh(self) -> None:
        """Let go of the store if the config has turned it off."""
        if self._must_let_go:
            self._start_flusher()

    @property
    def _must_let_go(self) -> bool:
        return self._has_written and not self._parent.config.lookback.messages

    def _start_flusher(self) -> None:
        if self._flusher is None or self._flusher.done():
            self._flusher = asyncio.create_task(self._flush())

    async def close(self) -> None:
        if self._flusher:
            await self._flusher
        self._store.close()

    async def _flush(self) -> None:
        while self._waiting or self._must_let_go:
            await asyncio.sleep(_FLUSH_SECONDS)
            batch, self._waiting = self._waiting, []
            try:
                await asyncio.to_thread(self._write, batch)
            except (UserError, OSError) as error:
                self._paused_until = time.monotonic() + _PAUSE_AFTER_FAULT_SECONDS
                self._parent.report_error("store", f"verdicts are not being kept: {error}")

    def _write(self, batch: list[PastVerdict]) -> None:
        if keep := self._parent.config.lookback.messages:
            self._has_written = True
            with self._store as store:
                store.add(batch, keep)
        else:
            self._has_written = False
            self._store.close()
            # The trainer deletes it too, but our last write may have made it anew.
            Lookback.delete(self._parent.config.state_dir)


def _past_verdict(scan: Scan, facts: dict[str, object]) -> PastVerdict:
    details = {
        "time": time.time(),
        **{name: value for name, value in facts.items() if name not in _ADDRESSES},
        "log_odds": scan.verdict.log_odds,
        "probability": scan.verdict.probability,
        "evidence": [
            (field, feature, round(weight, 3))
            for field, feature, weight in scan.evidence(_EVIDENCE_KEPT)
        ],
    }
    queue_id, next_id, message_id = (
        None if facts[name] in (None, "-") else str(facts[name])
        for name in ("queue_id", "next_queue_id", "message_id")
    )
    return PastVerdict(queue_id, next_id, message_id, details)
