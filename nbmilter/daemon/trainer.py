"""The trainer process: turns what reaches the journal into published models, and keeps house.

The main thread does only quick work. One slow job at a time runs beside it, so that corrections go
live while a model is being rebuilt.
"""

import os
import select
import threading
import time
from collections.abc import Callable

from nbmilter.daemon.link import Parent
from nbmilter.daemon.replication import ReplicationThread
from nbmilter.errors import UserError
from nbmilter.learning.ageing import apply_retention
from nbmilter.learning.keeper import Keeper
from nbmilter.learning.shadow import shadow_is_current, train_shadow
from nbmilter.store.database import KeptOpen
from nbmilter.store.files import file_state
from nbmilter.store.journal import Journal
from nbmilter.store.lookback import Lookback
from nbmilter.store.quarantine import Quarantine
from nbmilter.store.snapshot import SNAPSHOT_NAME

_TICK_SECONDS = 0.1
_PUBLISH_EVERY_SECONDS = 0.5
_RETRY_SECONDS = 3
_HOUSEKEEPING_SECONDS = 3600
_QUIET_SECONDS = 3
# In a cluster the server that made the last change re-weights. The others step in if it does not.
_QUIET_AFTER_REMOTE_SECONDS = 600
_LONGEST_DRIFT_SECONDS = 3600
_REPAIR_DELAY_SECONDS = 0.3


class Trainer:
    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._journal = KeptOpen(Journal, parent.config.state_dir)
        self._job: threading.Thread | None = None
        self._replication = ReplicationThread(parent)
        self._settled: object = None
        """The journal, snapshot and settings as they were when last found in step."""
        self._next_publish = self._next_job = self._next_housekeeping = self._next_shadow = 0.0
        self._changed_at = time.monotonic()
        self._drifting_since: float | None = self._changed_at

    def run(self) -> None:
        parent = self._parent
        self._guarded(self._step)
        if self._job:
            self._job.join(10)  # The supervisor waits for the first beat, in case of a repair.
        self._replication.start()
        while True:
            parent.beat()
            if select.select([parent.link], [], [], _TICK_SECONDS)[0]:
                if not parent.receive():
                    return
                self._next_housekeeping = self._next_job = self._next_shadow = 0.0
            if time.monotonic() >= self._next_publish and not self._guarded(self._step):
                self._next_publish = time.monotonic() + _RETRY_SECONDS

    def _step(self) -> None:
        if self._replication.is_mid_batch:
            return
        if time.monotonic() < self._next_job:
            self._journal.close()  # A job failed, and this connection may be why: see KeptOpen.
        with self._journal as journal:
            keeper = Keeper(self._parent.config, journal)
            if self._is_in_step(keeper):
                self._start_upkeep(keeper)

    def _is_in_step(self, keeper: Keeper) -> bool:
        """Publish what can be published at once, and start a job for what cannot."""
        head, path = keeper.journal.head(), keeper.config.state_dir / SNAPSHOT_NAME
        state = (head, file_state(path), keeper.config.model)
        if state == self._settled or (head.version == 0 and not path.exists()):
            return True
        self._changed_at = time.monotonic()
        self._drifting_since = self._drifting_since or self._changed_at
        if snapshot := keeper.catch_up(keeper.wanted_recipe()):
            if snapshot.info.head == head and file_state(path) == state[1]:
                self._settled = state
            else:
                self._next_publish = self._changed_at + _PUBLISH_EVERY_SECONDS
            return False
        if path.exists() and not keeper.published():
            time.sleep(_REPAIR_DELAY_SECONDS)  # Let the supervisor see the damage, and report it.
        self._start(Keeper.update, wait=1)
        keeper.catch_up()  # Until the new model is ready, the old one goes on learning.
        self._next_publish = time.monotonic() + _TICK_SECONDS
        return False

    def _start_upkeep(self, keeper: Keeper) -> None:
        now = time.monotonic()
        if now < self._next_job or (self._job and self._job.is_alive()):
            return
        if now >= self._next_housekeeping:
            self._next_housekeeping = now + _HOUSEKEEPING_SECONDS
            self._start(_keep_house)
        elif self._is_time_to_check_drift(keeper.journal, now):
            self._drifting_since = None
            self._start(Keeper.reweigh_if_drifted)
        elif now >= self._next_shadow and keeper.config.shadow.sample:
            self._next_shadow = now + _QUIET_SECONDS
            self._start(self._refresh_shadow)

    def _is_time_to_check_drift(self, journal: Journal, now: float) -> bool:
        if self._drifting_since is None:
            return False
        latest = journal.version(journal.head().version)
        if latest is None or latest.kind in ("rollback", "import"):
            return False  # The admin asked for exactly this model.
        quiet = _QUIET_AFTER_REMOTE_SECONDS if latest.is_remote else _QUIET_SECONDS
        is_overdue = now - self._drifting_since > _LONGEST_DRIFT_SECONDS
        return is_overdue or now - self._changed_at > quiet

    def _refresh_shadow(self, keeper: Keeper) -> None:
        if not shadow_is_current(keeper):
            started = time.monotonic()
            train_shadow(keeper)
            # It is retrained whole, so it gets at most a twentieth of the time.
            self._next_shadow = started + 20 * (time.monotonic() - started)

    def _start(self, work: Callable[[Keeper], object], wait: float = 0) -> None:
        if time.monotonic() < self._next_job or (self._job and self._job.is_alive()):
            return
        config = self._parent.config

        def on_own_connection() -> None:
            with Journal(config.state_dir) as journal:
                work(Keeper(config, journal))

        def job() -> None:
            if not self._guarded(on_own_connection):
                self._next_job = time.monotonic() + _RETRY_SECONDS

        self._job = threading.Thread(target=job, daemon=True)
        self._job.start()
        self._job.join(wait)

    def _guarded(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except (UserError, OSError) as error:
            self._parent.report_error("store", str(error))
        except Exception as error:
            self._parent.report_error("learn", repr(error))
        else:
            return True
        return False


def _keep_house(keeper: Keeper) -> None:
    config = keeper.config
    if config.quarantine.keep:
        Quarantine(config.state_dir).purge(config.quarantine.keep)
    if not config.lookback.messages:
        Lookback.delete(config.state_dir)
    if keeper.journal.head().version:
        apply_retention(keeper)


def main() -> None:
    os.nice(5)  # Mail comes first.
    Trainer(Parent()).run()


if __name__ == "__main__":
    main()
