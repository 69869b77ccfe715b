"""The trainer process: turns what reaches the journal into published models, and keeps house.

The main thread does only quick work. One slow job at a time runs beside it, so that corrections go
live while a model is being rebuilt.
"""

import os
import select
import threading
import time
from collections.abc import Callable

from nbmilter.config.schema import ClusterSettings
from nbmilter.daemon.counters import CLUSTER_CONNECTED, CLUSTER_PENDING, CLUSTER_SYNCED_AT, RELOADS
from nbmilter.daemon.link import Parent
from nbmilter.errors import UserError
from nbmilter.learning.ageing import apply_retention, describe_waiting
from nbmilter.learning.automatic import OverruledSenders, drop_excess
from nbmilter.learning.builder import ModelBuilder, shadow_is_current, train_shadow
from nbmilter.learning.checks import describe
from nbmilter.operations.erasure import finish_erasures
from nbmilter.store.accounts import Accounts
from nbmilter.store.clock import JUMP_SECONDS, READ_EVERY_SECONDS, Clock
from nbmilter.store.correspondents import Correspondents
from nbmilter.store.database import KeptOpen
from nbmilter.store.erasures import erasures
from nbmilter.store.files import file_state
from nbmilter.store.journal import Journal
from nbmilter.store.message_log import MessageLog
from nbmilter.store.model_info import Health, stored_health
from nbmilter.store.quarantine import Quarantine
from nbmilter.store.snapshot import SNAPSHOT_NAME, OutdatedSnapshot, SnapshotError, SnapshotFile

_TICK_SECONDS = 0.25
_PUBLISH_EVERY_SECONDS = 0.25
_RETRY_SECONDS = 3
_HOUSEKEEPING_SECONDS = 3600
_DROPPED_BEFORE_HOUSEKEEPING = 5000
_QUIET_SECONDS = 3
# In a cluster the server that made the last change re-weights. The others step in if it does not.
_QUIET_AFTER_REMOTE_SECONDS = 600
_CHECK_EVERY_SECONDS = 60
_CHECKS_IN_A_BURST = 5
"""A quiet site is checked soon after each change, and a busy one pays for few checks."""
_CHECK_AFTER_QUIET_SECONDS = 2
_CHECK_AUTOMATIC_EVERY_SECONDS = 120
"""Self-teaching never pauses, and each of its lessons moves the model little."""

_SECONDS_TO_NOTICE_A_SLIP = 7 * 86400
"""For what one wrong line of the config would otherwise destroy at once."""

_POLL_CLUSTER_SECONDS = 0.2
_RECONNECT_SECONDS = 0.5
_REPORT_CLUSTER_EVERY_SECONDS = 60
_COMPACT_EVERY_SECONDS = 3600


class Trainer:
    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._journal = KeptOpen(Journal, parent.config.state_dir)
        self._file = SnapshotFile(parent.config.state_dir / SNAPSHOT_NAME)
        self._overruled = OverruledSenders()
        self._job: threading.Thread | None = None
        self._housekeeper = Housekeeper(parent)
        self._replication = ReplicationThread(parent)
        self._in_step: object = None
        """The journal, snapshot and settings as they were when last found in step."""
        self._damaged: object = None
        self._checked: object = None
        self._next_publish = self._next_job = self._next_housekeeping = self._next_shadow = 0.0
        self._next_check = self._next_automatic_check = self._next_erasure = 0.0
        self._dropped = 0
        self._changed_at = self._checked_at = time.monotonic()
        self._reported = Health()
        self._taught_by_people: object = None

    def run(self) -> None:
        parent = self._parent
        # The supervisor waits for a model, or else for the first beat.
        has_stopgap = self._publish_stopgap()
        self._guarded(self._step)
        if self._job and not has_stopgap:
            self._job.join(10)
        self._replication.start()
        while True:
            parent.beat()
            if select.select([parent.link], [], [], _TICK_SECONDS)[0]:
                if not parent.receive():
                    return
                self._next_housekeeping = self._next_job = self._next_shadow = 0.0
            if time.monotonic() >= self._next_publish and not self._guarded(self._step):
                self._next_publish = time.monotonic() + _RETRY_SECONDS

    def _publish_stopgap(self) -> bool:
        before = file_state(self._file.path)

        def publish() -> None:
            with self._journal as journal:
                ModelBuilder(self._parent.config, journal, file=self._file).publish_stopgap()

        self._guarded(publish)
        return file_state(self._file.path) != before

    def _step(self) -> None:
        if time.monotonic() < self._next_job:
            self._journal.close()  # A job failed, and this connection may be why: see KeptOpen.
        with self._journal as journal:
            builder = ModelBuilder(self._parent.config, journal, file=self._file)
            if self._bring_in_step(builder) and not self._replication.is_mid_batch:
                self._report_health(journal)
                self._start_upkeep(builder)

    def _bring_in_step(self, builder: ModelBuilder) -> bool:
        """Publish what can be published at once. False if a job has to do the rest."""
        config, journal, path = builder.config, builder.journal, self._file.path
        head = journal.head()
        state = (head, file_state(path), config.model, config.learning, config.retention)
        if state == self._in_step or (head.version == 0 and not path.exists()):
            return True
        self._note_teaching(journal)
        self._dropped += self._overruled.consider(journal) + drop_excess(config, journal)
        if snapshot := builder.catch_up(builder.wanted_recipe()):
            if snapshot.info.head == head and file_state(path) == state[1]:
                self._in_step = state
            else:
                self._next_publish = time.monotonic() + _PUBLISH_EVERY_SECONDS
            return True
        self._report_damage()
        self._start(ModelBuilder.update, wait=0 if builder.held() else 1)
        builder.catch_up()  # Until the new model is ready, the old one goes on learning.
        self._next_publish = time.monotonic() + _TICK_SECONDS
        return False

    def _note_teaching(self, journal: Journal) -> None:
        """Self-teaching never pauses, so only people end a quiet spell."""
        taught = journal.latest_version_by_people()
        if taught != self._taught_by_people:
            self._taught_by_people, self._changed_at = taught, time.monotonic()
            self._next_automatic_check = 0.0

    def _report_damage(self) -> None:
        state = file_state(self._file.path)
        if state is None or state == self._damaged:
            return
        try:
            self._file.refresh()
        except OutdatedSnapshot:
            self._damaged = state  # The supervisor reports this one.
        except SnapshotError as error:
            self._damaged = state
            self._parent.row.count(RELOADS, "model", "error")
            self._parent.log.error("reload_failed", what="model", detail=f"{error}; rebuilding it")

    def _report_health(self, journal: Journal) -> None:
        health, before = stored_health(journal), self._reported
        is_news = (health.has_declined, health.remedy) != (before.has_declined, before.remedy)
        if health.needs_attention and is_news:
            self._parent.log.warning("model_declined", detail=describe(health), undo=health.cure)
        self._reported = health

    def _start_upkeep(self, builder: ModelBuilder) -> None:
        now = time.monotonic()
        if now < self._next_job or (self._job and self._job.is_alive()):
            return
        for_others = now - self._changed_at > _QUIET_AFTER_REMOTE_SECONDS
        if now >= self._next_erasure and not all(e.is_done for e in erasures(builder.journal)):
            self._next_erasure = now + _RETRY_SECONDS
            self._start(self._finish_erasures)
        elif now >= self._next_housekeeping or self._dropped > _DROPPED_BEFORE_HOUSEKEEPING:
            self._next_housekeeping, self._dropped = now + _HOUSEKEEPING_SECONDS, 0
            self._start(self._housekeeper.keep_house)
        elif (held := builder.held()) and builder.is_reweighting_due(held, for_others=for_others):
            self._start(ModelBuilder.reweigh if for_others else ModelBuilder.update)
        elif self._is_time_to_check(builder.journal, now):
            earliest = now - _CHECKS_IN_A_BURST * _CHECK_EVERY_SECONDS
            self._next_check = max(self._next_check, earliest) + _CHECK_EVERY_SECONDS
            self._next_automatic_check = now + _CHECK_AUTOMATIC_EVERY_SECONDS
            self._checked, self._checked_at = builder.journal.head(), now
            self._start(ModelBuilder.check_health)
        elif now >= self._next_shadow and builder.config.shadow.sample:
            self._next_shadow = now + _QUIET_SECONDS
            self._start(self._refresh_shadow)

    def _is_time_to_check(self, journal: Journal, now: float) -> bool:
        if now < max(self._next_check, self._next_automatic_check):
            return False
        is_overdue = now - self._checked_at > _CHECK_AUTOMATIC_EVERY_SECONDS
        is_quiet = now - self._changed_at > _CHECK_AFTER_QUIET_SECONDS
        return (is_quiet or is_overdue) and journal.head() != self._checked

    def _finish_erasures(self, builder: ModelBuilder) -> None:
        for erased in finish_erasures(builder):
            self._parent.log.info(
                "erased", votes=erased.lessons.votes, records=erased.records, held=erased.held
            )
            for fault in erased.faults:
                self._parent.log.fault("store", f"{fault}; mend that, and run `erase` here")

    def _refresh_shadow(self, builder: ModelBuilder) -> None:
        if not shadow_is_current(builder):
            started = time.monotonic()
            train_shadow(builder)
            # It is retrained whole, so it gets at most a twentieth of the time.
            self._next_shadow = started + 20 * (time.monotonic() - started)

    def _start(self, work: Callable[[ModelBuilder], object], wait: float = 0) -> None:
        if time.monotonic() < self._next_job or (self._job and self._job.is_alive()):
            return
        config = self._parent.config

        def on_own_connection() -> None:
            with Journal(config.state_dir) as journal:
                work(ModelBuilder(config, journal))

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
            self._parent.log.fault("store", str(error))
        except Exception as error:
            self._parent.log.fault("learn", repr(error))
        else:
            return True
        return False


class Housekeeper:
    """Deletes what has outlived its time, and logs each deletion."""

    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        threading.Thread(target=self._watch_the_clock, daemon=True).start()

    def keep_house(self, builder: ModelBuilder) -> None:
        config = builder.config
        if config.doubts:
            self._parent.log.warning("deletion_paused", detail="; ".join(config.doubts))
            return
        clock = Clock.read(config.state_dir)
        if config.quarantine.keep:
            self._purge(Quarantine(config.state_dir), clock, config.quarantine.keep)
        self._purge(Quarantine.of_traps(config.state_dir), clock, _SECONDS_TO_NOTICE_A_SLIP)
        for expire in (self._expire_records, self._expire_correspondents, self._expire_habits):
            try:
                expire(clock)
            except UserError as error:  # A fault in their files does not hold up the lessons.
                self._parent.log.fault("store", str(error))
        if builder.journal.head().version:
            apply_retention(builder, report=self._report)
            if waiting := stored_health(builder.journal).expiry_waiting:
                self._parent.log.warning("expiry_waiting", detail=describe_waiting(waiting))

    def _purge(self, quarantine: Quarantine, clock: Clock, age: float) -> None:
        for name in quarantine.purge(clock, age):
            self._parent.log.info("deleted", what=quarantine.folder.name, id=name)

    def _expire_records(self, clock: Clock) -> None:
        state_dir, settings = self._parent.config.state_dir, self._parent.config.lookback
        if not MessageLog.exists(state_dir):
            return
        if not settings.messages:
            MessageLog.delete(state_dir)
            self._parent.log.info("deleted", what="lookback")
            return
        with MessageLog(state_dir) as log:
            if settings.keep and (count := log.expire(clock.due(settings.keep))):
                self._report("records", count)
            if count := log.drop_texts(settings.text):
                self._report("record_texts", count)

    def _expire_habits(self, clock: Clock) -> None:
        if Accounts.exists(state_dir := self._parent.config.state_dir):
            with Accounts(state_dir) as accounts:
                accounts.expire(clock)

    def _expire_correspondents(self, clock: Clock) -> None:
        state_dir, settings = self._parent.config.state_dir, self._parent.config.authentication
        if not Correspondents.exists(state_dir):
            return
        with Correspondents(state_dir) as correspondents:
            if count := correspondents.expire(settings, clock.due(settings.correspondents_age)):
                self._report("correspondents", count)
            count, last_noted = correspondents.count(), correspondents.last_noted()
        if not settings.own_domains and clock.due(_SECONDS_TO_NOTICE_A_SLIP).covers(last_noted):
            Correspondents.delete(state_dir)
            self._report("correspondents", count)

    def _report(self, what: str, count: int) -> None:
        self._parent.log.info("deleted", what=what, count=count)

    def _watch_the_clock(self) -> None:
        """Keeps the record of the clock, with a reading as soon as it is set."""
        offset, next_reading = _clock_offset(), 0.0
        while True:
            if has_jumped := abs(jump := _clock_offset() - offset) > JUMP_SECONDS:
                self._parent.log.warning("clock_jumped", seconds=round(jump))
            offset += jump
            if has_jumped or time.monotonic() >= next_reading:
                next_reading = time.monotonic() + READ_EVERY_SECONDS
                Clock.read(self._parent.config.state_dir)
            time.sleep(1)


def _clock_offset() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


class ReplicationThread(threading.Thread):
    """Exchanges lessons with the cluster. Nothing else waits on Redis."""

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
                    self._next_report = time.monotonic() + _REPORT_CLUSTER_EVERY_SECONDS
                    self._report(f"{error}; lessons wait here until it is mended")
            time.sleep(_RECONNECT_SECONDS)

    def _report(self, detail: str) -> None:
        self._parent.log.fault("cluster", detail)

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
                time.sleep(_POLL_CLUSTER_SECONDS)


def main() -> None:
    os.nice(5)  # Mail comes first.
    Trainer(Parent()).run()


if __name__ == "__main__":
    main()
