"""Notes the correspondents of a worker's outbound mail, off the event loop. Mail never waits."""

from nbmilter.daemon.deferred_writer import DeferredWriter
from nbmilter.daemon.link import Parent
from nbmilter.policy import Envelope
from nbmilter.scanner import Scan
from nbmilter.scoring.correspondence import outbound_facts
from nbmilter.store.correspondents import Correspondents
from nbmilter.store.database import KeptOpen

_FLUSH_SECONDS = 0.1
"""A list can send a post back within a second."""
_MOST_WAITING = 50_000


class CorrespondentWriter:
    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._store = KeptOpen(Correspondents, parent.config.state_dir)
        self._writer = DeferredWriter(self._write, self._report, _FLUSH_SECONDS, _MOST_WAITING)

    def notice(self, scan: Scan, envelope: Envelope) -> None:
        if scan.message and scan.verdict.action in ("pass", "tag"):
            self._writer.add(outbound_facts(self._parent.config, scan.message, envelope))

    async def close(self) -> None:
        await self._writer.finish()
        self._store.close()

    def _report(self, error: Exception) -> None:
        self._parent.report_error("store", f"correspondents are not being noted: {error}")

    def _write(self, facts: list[str]) -> None:
        with self._store as store:
            store.note(set(facts), self._parent.config.authentication)
