"""The trainer's thread that exchanges lessons with the cluster. Nothing else waits on Redis."""

import threading
import time

from nbmilter.config.schema import ClusterSettings
from nbmilter.daemon.counters import CLUSTER_CONNECTED, CLUSTER_PENDING, CLUSTER_SYNCED_AT
from nbmilter.daemon.link import Parent
from nbmilter.store.clock import Clock
from nbmilter.store.journal import Journal

_POLL_SECONDS = 0.2
_RETRY_SECONDS = 0.5
_REPORT_EVERY_SECONDS = 60
_COMPACT_EVERY_SECONDS = 3600


class ReplicationThread(threading.Thread):
    def __init__(self, parent: Parent) -> None:
        super().__init__(daemon=True)
        self._parent = parent
        self._next_report = self._next_compaction = 0.0
        self.is_mid_batch = False
        """A long read is under way, so it is too early to judge or re-weight the model."""

    def run(self) -> None:
        while True:
            settings = self._parent.config.cluster
            try:
                if settings.url:
                    self._replicate(settings)
            except Exception as error:
                self.is_mid_batch = False
                self._parent.row[CLUSTER_CONNECTED] = 0
                if time.monotonic() >= self._next_report:
                    self._next_report = time.monotonic() + _REPORT_EVERY_SECONDS
                    self._report(f"{error}; lessons wait here until it is mended")
            time.sleep(_RETRY_SECONDS)

    def _report(self, detail: str) -> None:
        self._parent.report_error("cluster", detail)

    def _replicate(self, settings: ClusterSettings) -> None:
        from nbmilter.learning.cluster import Replicator  # It needs the optional redis package.

        parent, row = self._parent, self._parent.row
        authentication = parent.config.authentication
        with (
            Journal(parent.config.state_dir) as journal,
            Replicator(journal, settings, self._report, authentication) as replicator,
        ):
            while (
                parent.config.cluster == settings
                and parent.config.authentication == authentication
                and not journal.is_replaced()
            ):
                row[CLUSTER_PENDING] = replicator.unshared()
                while replicator.receive():
                    self.is_mid_batch = True
                self.is_mid_batch = False
                if replicator.send():
                    continue
                if not row[CLUSTER_CONNECTED]:
                    parent.log.info("cluster_connected")
                row[CLUSTER_CONNECTED], row[CLUSTER_SYNCED_AT] = 1, time.monotonic()
                self._next_report = 0.0
                if time.monotonic() >= self._next_compaction and not parent.config.doubts:
                    self._next_compaction = time.monotonic() + _COMPACT_EVERY_SECONDS
                    clock = Clock.read(journal.state_dir)
                    if replicator.compact(clock, parent.config.retention.history):
                        parent.log.info("deleted", what="stream")
                time.sleep(_POLL_SECONDS)
