"""Writes verdicts to the look-back store in batches, off the event loop. Mail never waits.

Evidence is worked out in batches too, which keeps its code in the CPU's cache. It cannot wait until
it is asked for: that would take the text of the message, and the model as it was.
"""

import asyncio
import time
from typing import NamedTuple

from nbmilter.classifiers.protocol import Assessment
from nbmilter.daemon.link import Parent
from nbmilter.errors import UserError
from nbmilter.policy import Verdict
from nbmilter.scanner import Scan
from nbmilter.store.database import KeptOpen
from nbmilter.store.lookback import Lookback, PastVerdict

_EVIDENCE_KEPT = 8
_ADDRESSES = ("client", "from", "to", "trapped")
_FLUSH_SECONDS = 0.25
_MOST_WAITING = 10_000
_EXPLAINED_AT_ONCE = 24
"""Mail waits a few milliseconds for so many."""
_PAUSE_AFTER_FAULT_SECONDS = 30


class _Unexplained(NamedTuple):
    time: float
    verdict: Verdict
    assessment: Assessment | None
    facts: dict[str, object]


class Recorder:
    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._unexplained: list[_Unexplained] = []
        self._waiting: list[PastVerdict] = []
        self._flusher: asyncio.Task[None] | None = None
        self._store = KeptOpen(Lookback, parent.config.state_dir)
        self._has_written = False
        self._paused_until = 0.0

    def remember(self, scan: Scan, facts: dict[str, object]) -> None:
        is_able = len(self._waiting) < _MOST_WAITING and time.monotonic() > self._paused_until
        if not (self._parent.config.lookback.messages and is_able):
            return
        self._unexplained.append(_Unexplained(time.time(), scan.verdict, scan.assessment, facts))
        if len(self._unexplained) == _EXPLAINED_AT_ONCE:
            asyncio.get_running_loop().call_soon(self._explain)  # Once the reply has gone.
        self._start_flusher()

    def _explain(self) -> None:
        batch, self._unexplained = self._unexplained, []
        for each in batch:
            try:
                self._waiting.append(_past_verdict(*each))
            except Exception as error:
                self._parent.report_error("internal", f"a verdict is not kept: {error!r}")
        self._parent.beat()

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
        while self._unexplained or self._waiting or self._must_let_go:
            await asyncio.sleep(_FLUSH_SECONDS)
            self._explain()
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


def _past_verdict(
    when: float, verdict: Verdict, assessment: Assessment | None, facts: dict[str, object]
) -> PastVerdict:
    evidence = assessment.evidence(_EVIDENCE_KEPT) if assessment else []
    details = {
        "time": when,
        **{name: value for name, value in facts.items() if name not in _ADDRESSES},
        "log_odds": verdict.log_odds,
        "probability": verdict.probability,
        "evidence": [(field, feature, round(weight, 3)) for field, feature, weight in evidence],
    }
    queue_id, next_id, message_id = (
        None if facts[name] in (None, "-") else str(facts[name])
        for name in ("queue_id", "next_queue_id", "message_id")
    )
    return PastVerdict(queue_id, next_id, message_id, details)
