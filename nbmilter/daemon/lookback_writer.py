"""Writes verdicts to the look-back store in batches, off the event loop. Mail never waits.

Evidence is worked out in batches too, which keeps its code in the CPU's cache. It cannot wait until
it is asked for: that would take the text of the message, and the model as it was.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from nbmilter.daemon.deferred_writer import DeferredWriter
from nbmilter.daemon.link import Parent
from nbmilter.scanner import Scan
from nbmilter.store.database import KeptOpen
from nbmilter.store.lookback import Lookback, PastVerdict

_EVIDENCE_KEPT = 8
_ADDRESSES = ("client", "from", "to", "trapped")
_FLUSH_SECONDS = 0.25
_MOST_WAITING = 10_000
_EXPLAINED_AT_ONCE = 24
"""Mail waits a few milliseconds for so many."""


class LookbackWriter:
    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._unexplained: list[tuple[Scan, PastVerdict]] = []
        self._store = KeptOpen(Lookback, parent.config.state_dir)
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._writer = DeferredWriter(
            self._write,
            self._report,
            _FLUSH_SECONDS,
            _MOST_WAITING,
            self._thread,
            before_writing=self._explain,
        )
        self._has_written = False

    def remember(self, scan: Scan, facts: dict[str, object]) -> None:
        if not self._parent.config.lookback.messages:
            return
        past = _past_verdict(scan, facts)
        if self._writer.add([past]):
            self._unexplained.append((scan, past))
            if len(self._unexplained) == _EXPLAINED_AT_ONCE:
                asyncio.get_running_loop().call_soon(self._explain)  # Once the reply has gone.

    def refresh(self) -> None:
        """Let go of the store if the config has turned it off."""
        if self._has_written and not self._parent.config.lookback.messages:
            self._thread.submit(self._write, [])

    async def close(self) -> None:
        await self._writer.finish()
        self._thread.shutdown()
        self._store.close()

    def _explain(self) -> None:
        batch, self._unexplained = self._unexplained, []
        for scan, past in batch:
            try:
                past.details["evidence"] = [
                    (field, feature, round(weight, 3))
                    for field, feature, weight in scan.evidence(_EVIDENCE_KEPT)
                ]
            except Exception as error:
                self._parent.report_error("internal", f"evidence is not kept: {error!r}")
        self._parent.beat()

    def _report(self, error: Exception) -> None:
        self._parent.report_error("store", f"verdicts are not being kept: {error}")

    def _write(self, batch: list[PastVerdict]) -> None:
        self._has_written = True
        if keep := self._parent.config.lookback.messages:
            with self._store as store:
                store.add(batch, keep)
        else:
            self._has_written = False
            self._store.close()
            # The trainer deletes it too, but our last write may have made it anew.
            Lookback.delete(self._parent.config.state_dir)


def _past_verdict(scan: Scan, facts: dict[str, object]) -> PastVerdict:
    details = {"time": time.time(), **facts, "evidence": []}
    details["log_odds"], details["probability"] = scan.verdict.log_odds, scan.verdict.probability
    for name in _ADDRESSES:
        details.pop(name, None)
    return PastVerdict(
        _known(facts["queue_id"]),
        _known(facts["next_queue_id"]),
        _known(facts["message_id"]),
        details,
    )


def _known(identifier: object) -> str | None:
    return None if identifier in (None, "-") else str(identifier)
