"""The main process. It handles no mail: it binds the sockets, keeps its children alive, and puts
each new config and model in service once it has checked it.
"""

import contextlib
import dataclasses
import itertools
import os
import resource
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path

from nbmilter.config.schema import LISTENERS, Config, Listener
from nbmilter.daemon import systemd
from nbmilter.daemon.checks import check_runnable
from nbmilter.daemon.children import Child
from nbmilter.daemon.counters import ERRORS, RELOADS, Table
from nbmilter.daemon.link import Subject, Update
from nbmilter.daemon.listeners import listening
from nbmilter.daemon.logs import Log
from nbmilter.daemon.monitoring import Condition, serve_monitoring
from nbmilter.daemon.watching import ConfigWatcher, MaybeUnfinished, keep_fixed_keys
from nbmilter.daemon.worker import DRAIN_SECONDS
from nbmilter.errors import UserError
from nbmilter.learning.keeper import is_servable
from nbmilter.learning.recipe import starter_snapshot
from nbmilter.scanner import ServedModel
from nbmilter.store.files import FileState, announcing_daemon, file_state, make_state_dir
from nbmilter.store.journal import Journal
from nbmilter.store.snapshot import (
    SHADOW_NAME,
    SNAPSHOT_NAME,
    Snapshot,
    SnapshotError,
    load_snapshot,
)

_TICK_SECONDS = 0.1
_REPAIR_SECONDS = 15
_STARTUP_SECONDS = 60


class Supervisor:
    def __init__(self, config_path: Path | None) -> None:
        self._must_stop = self._must_reload = False
        self._watcher = ConfigWatcher(config_path)
        config, _ = self._watcher.read(is_requested=True)
        check_runnable(config)
        self._log = Log(config.log)
        self._table = Table.create(rows=config.workers + 2)
        self._row = self._table.rows[0]
        self._listeners: dict[str, socket.socket] = {}
        self._trainer = Child("trainer", self._table, 1, {})
        self._workers = [
            Child("worker", self._table, 2 + index, self._listeners)
            for index in range(config.workers)
        ]
        self._updates: dict[Subject, Update] = {}
        self._update_numbers = itertools.count(1)
        self._file_states: dict[Subject, FileState] = {"model": None, "shadow": None}
        starter = starter_snapshot()
        self._condition = Condition(config, starter.info, self._workers)
        self._distribute("config", config)
        self._serve(starter)

    @property
    def _config(self) -> Config:
        return self._condition.config

    def run(self) -> None:
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "_must_reload", True))
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_must_stop", True))
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        make_state_dir(self._config.state_dir)
        with announcing_daemon(self._config.state_dir), contextlib.ExitStack() as sockets:
            self._bind(sockets)
            try:
                self._start()
                while not self._must_stop:
                    self._tick()
                    time.sleep(_TICK_SECONDS)
            finally:
                self._stop()

    def _bind(self, sockets: contextlib.ExitStack) -> None:
        for name in LISTENERS:
            settings: Listener = getattr(self._config, name)
            if settings.listen is None:
                continue
            listener = sockets.enter_context(listening(name, settings))
            if name == "metrics":
                serve_monitoring(listener.dup(), self._table, self._condition)
            else:
                self._listeners[name] = listener

    def _start(self) -> None:
        self._trainer.start(self._updates_for(self._trainer))
        self._await_site_model()
        for worker in self._workers:
            worker.start(self._updates_for(worker))
        self._wait_for(
            lambda: all(each.is_responsive or not each.is_running for each in self._workers),
            _STARTUP_SECONDS,
        )
        if not self._condition.live_workers and not self._must_stop:
            raise UserError("no worker could start; the lines above say why")
        self._condition.is_serving = True
        self._log.info(
            "started",
            **{name: getattr(self._config, name).listen for name in (*self._listeners, "metrics")},
            workers=len(self._workers),
            model=self._condition.model.name,
            state_dir=self._config.state_dir,
        )
        systemd.notify("READY=1")

    def _await_site_model(self) -> None:
        """If the snapshot is lost, give the trainer a moment before falling back on the starter."""
        has_journal = (self._config.state_dir / Journal.FILE_NAME).exists()

        def is_settled() -> bool:
            self._reload_model()
            is_loaded = self._condition.model.head.version > 0
            return is_loaded or not has_journal or self._trainer.is_responsive

        self._wait_for(is_settled, _REPAIR_SECONDS)
        self._reload_model()

    def _tick(self) -> None:
        if self._must_reload:
            self._must_reload = False
            systemd.notify("RELOADING=1")
            self._reload_config(is_requested=True)
            self._reload_model(is_requested=True)
            systemd.notify("READY=1")
        elif self._watcher.has_new_version():
            self._reload_config(is_requested=False)
        self._reload_model()
        self._reload_shadow()
        for child in (*self._workers, self._trainer):
            self._keep_alive(child)
        systemd.notify("WATCHDOG=1")

    def _keep_alive(self, child: Child) -> None:
        try:
            fate = child.reap_if_failed()
            if child.may_start and not self._must_stop:
                child.start(self._updates_for(child))
        except OSError as error:
            fate = f"cannot start a {child.role}: {error}"
        if fate and not self._must_stop:
            self._row.count(ERRORS, "worker")
            self._log.error("fault", kind="worker", detail=fate)

    def _stop(self) -> None:
        self._condition.is_serving = False
        systemd.notify("STOPPING=1")
        for listener in self._listeners.values():
            listener.close()
        children = (*self._workers, self._trainer)
        for child in children:
            child.terminate()
        deadline = time.monotonic() + DRAIN_SECONDS + 5
        while any(child.is_running for child in children) and time.monotonic() < deadline:
            for child in children:
                child.reap_if_failed()
            time.sleep(0.02)
        for child in children:
            child.kill()
        self._log.info("stopped")

    def _reload_config(self, *, is_requested: bool) -> None:
        try:
            edited, dropped = self._watcher.read(is_requested=is_requested)
            check_runnable(edited)
            config, waiting = keep_fixed_keys(self._config, edited)
            self._distribute("config", config)
        except MaybeUnfinished as doubt:
            self._log.warning("reload_delayed", what="config", detail=str(doubt))
            return
        except (UserError, OSError) as error:
            self._note_reload("config", error)
            return
        self._condition.config, self._condition.needs_restart = config, bool(waiting)
        self._log.settings = config.log
        if dropped:
            self._log.warning("defaults_restored", keys=",".join(dropped))
        if waiting:
            self._log.warning("restart_needed", keys=",".join(waiting))
        self._note_reload("config")

    def _reload_model(self, *, is_requested: bool = False) -> None:
        try:
            snapshot = self._new_snapshot("model", SNAPSHOT_NAME, is_requested)
            if snapshot is None:
                return
            self._serve(snapshot)
        except (UserError, OSError) as error:
            self._note_reload("model", error)
        else:
            self._note_reload("model")

    def _reload_shadow(self) -> None:
        try:
            if self._config.shadow.sample and (shadow := self._new_snapshot("shadow", SHADOW_NAME)):
                self._distribute("shadow", shadow)
                self._log.info("reloaded", what="shadow", model=shadow.info.name)
        except (UserError, OSError) as error:
            self._log.error("reload_failed", what="shadow", detail=str(error))

    def _new_snapshot(self, subject: Subject, name: str, reread: bool = False) -> Snapshot | None:
        path = self._config.state_dir / name
        state, previous = file_state(path), self._file_states[subject]
        self._file_states[subject] = state
        if state is None or (state == previous and not reread):
            return None
        snapshot = load_snapshot(path, private_copy=True).for_scoring()
        if not is_servable(snapshot):
            raise SnapshotError(f"{path}: made by another version of nbmilter; it will be rebuilt")
        ServedModel(snapshot)  # Whatever would fail in a worker fails here first.
        return snapshot

    def _serve(self, snapshot: Snapshot) -> None:
        update = self._distribute("model", snapshot.for_scoring())
        self._condition.model_bytes = os.fstat(update.descriptor).st_size
        # The bare starter has no date, and a zero would look like a model from 1970.
        created = snapshot.info.created or time.time()
        self._condition.model = dataclasses.replace(snapshot.info, created=created)

    def _note_reload(self, what: str, error: Exception | None = None) -> None:
        self._condition.reload_is_good[what] = error is None
        if error or self._condition.is_serving:
            self._row.count(RELOADS, what, "error" if error else "ok")
        if error:
            self._log.error("reload_failed", what=what, detail=f"{error}; the last good one serves")
        elif self._condition.is_serving:
            self._log.info("reloaded", what=what, model=self._condition.model.name)

    def _distribute(self, subject: Subject, content: Config | Snapshot) -> Update:
        """Returns once every worker has it, so that a reload is in force when it is counted."""
        update = Update.holding(next(self._update_numbers), subject, content)
        if replaced := self._updates.get(subject):
            os.close(replaced.descriptor)
        self._updates[subject] = update
        for child in (*self._workers, self._trainer):
            if update in self._updates_for(child):
                child.send(update)
        self._wait_for(
            lambda: all(each.has_taken(update) or not each.is_responsive for each in self._workers),
            seconds=2,
        )
        return update

    def _updates_for(self, child: Child) -> list[Update]:
        """The config comes first."""
        updates = list(self._updates.values())
        return updates if child.role == "worker" else updates[:1]

    def _wait_for(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline and not self._must_stop:
            time.sleep(0.005)
