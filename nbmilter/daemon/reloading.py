"""Puts each new config and model in service once it is checked, and says truly how that went."""

import contextlib
import dataclasses
import functools
import itertools
import os
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from nbmilter.daemon.children import Child
from nbmilter.daemon.config_watcher import ConfigWatcher, MaybeUnfinished, keep_fixed_keys
from nbmilter.daemon.counters import RELOADS, CounterRow
from nbmilter.daemon.link import Content, Subject, Update
from nbmilter.daemon.logs import Log
from nbmilter.daemon.monitoring import DaemonCondition, describe_lag
from nbmilter.errors import UserError
from nbmilter.learning.recipe import is_servable
from nbmilter.scoring.model import ServedModel
from nbmilter.store.files import FileState, file_state
from nbmilter.store.model_info import ModelInfo
from nbmilter.store.snapshot import (
    SHADOW_NAME,
    SNAPSHOT_NAME,
    OutdatedSnapshot,
    Snapshot,
    SnapshotError,
    SnapshotFile,
)

_OVERDUE_SECONDS = 3
_MOST_AWAITED = 1000

_RETRY_SECONDS = 1
_LOG_PATCHES_EVERY_SECONDS = 60
_REFUSALS = (UserError, OSError, MemoryError)


class News(NamedTuple):
    """A model, without what only learning needs."""

    snapshot: Snapshot
    patches: bytes | None = None
    """Those that made it from the last one. None if it has to be sent whole."""


class ModelFeed:
    """Reads what is new in a snapshot file, and checks it before any worker gets it."""

    def __init__(self, path: Path) -> None:
        self._file = SnapshotFile(path, for_scoring=True)
        self._seen: FileState = None
        self._is_sound = False

    def read(self) -> News | None:
        """A file that is refused is not read again until it changes."""
        path = self._file.path
        state, previous = file_state(path), self._seen
        self._seen = state
        if state is None or state == previous:
            return None
        was_sound, self._is_sound = self._is_sound, False
        if not was_sound:
            self._file.forget()
        try:
            news = News(*self._file.follow())
        except SnapshotError:
            if not was_sound and previous and state[0] == previous[0] and state[1] > previous[1]:
                # Someone adds to a damaged file. A write that is no append makes them reread it.
                with contextlib.suppress(OSError):
                    os.utime(path)
                self._seen = file_state(path)
            raise
        if not is_servable(news.snapshot.info.recipe):
            raise OutdatedSnapshot(f"{path}: made by another version of nbmilter")
        ServedModel(news.snapshot)  # Whatever would fail in a worker fails here first.
        self._is_sound = True
        return None if news.patches == b"" else news

    def start_over(self) -> None:
        """Make the next read give the whole model."""
        self._seen, self._is_sound = None, False


class _Awaited(NamedTuple):
    update: Update
    since: float
    when_live: Callable[[], None]


class Rollout:
    """The updates that children should have. Each is offered until every child has taken it."""

    def __init__(self, workers: Sequence[Child], others: Sequence[Child]) -> None:
        self._workers = workers
        self._others = others
        self._numbers = itertools.count(1)
        self._wanted: dict[Subject, Update] = {}
        self._awaited: dict[Subject, deque[_Awaited]] = defaultdict(
            lambda: deque(maxlen=_MOST_AWAITED)
        )

    def put(
        self,
        subject: Subject,
        content: Content | bytes,
        when_live: Callable[[], None] = lambda: None,
    ) -> Update:
        """Bytes are patches to the subject's last model. `when_live` waits for every worker."""
        number, replaced = next(self._numbers), self._wanted.get(subject)
        if isinstance(content, bytes):
            update = self._wanted[subject].extended(number, content)
        else:
            update = Update.holding(number, subject, content)
            if replaced:
                os.close(replaced.descriptor)
        self._wanted[subject] = update
        self._awaited[subject].append(_Awaited(update, time.monotonic(), when_live))
        self.advance()
        return update

    def updates_for(self, child: Child) -> list[Update]:
        return list(self._wanted.values()) if child.role == "worker" else [self._wanted["config"]]

    def advance(self) -> bool:
        """True once every worker has everything."""
        for child in (*self._workers, *self._others):
            for update in self.updates_for(child):
                child.offer(update)
        for awaited in self._awaited.values():
            while awaited and not self._lacking(awaited[0].update):
                awaited.popleft().when_live()
        return not any(self._awaited.values())

    def overdue(self) -> dict[str, int]:
        """By subject, how many workers are at work with an old one."""
        cutoff = time.monotonic() - _OVERDUE_SECONDS
        return {
            subject: count
            for subject, awaited in self._awaited.items()
            if awaited and awaited[0].since < cutoff
            if (count := sum(each.is_responsive for each in self._lacking(awaited[0].update)))
        }

    def _lacking(self, update: Update) -> list[Child]:
        return [each for each in self._workers if not each.has_taken(update) and each.is_running]


class Reloader:
    def __init__(
        self,
        watcher: ConfigWatcher,
        rollout: Rollout,
        condition: DaemonCondition,
        row: CounterRow,
        log: Log,
    ) -> None:
        self._watcher = watcher
        self._rollout = rollout
        self._condition = condition
        self._row = row
        self._log = log
        self._model = ModelFeed(condition.config.state_dir / SNAPSHOT_NAME)
        self._shadow = ModelFeed(condition.config.state_dir / SHADOW_NAME)
        self._retry_at: dict[Subject, float] = {}
        """For what the system refused, as for lack of descriptors. That passes by itself."""
        self._has_unlogged_patches = False
        self._log_patches_at = 0.0

    def step(self, *, is_requested: bool = False) -> None:
        if is_requested:
            self._retry_at.clear()
            self._model.start_over()
        is_edited = self._watcher.has_new_version()
        may_retry = self._is_retry_due("config") and not self._watcher.has_just_changed
        if is_requested or is_edited or may_retry:
            self._reload_config(is_requested)
        self.reload_model()
        self._reload_shadow()
        self._rollout.advance()
        self._note_overdue()
        if self._has_unlogged_patches and time.monotonic() >= self._log_patches_at:
            self._log_patches_at = time.monotonic() + _LOG_PATCHES_EVERY_SECONDS
            self._log_model()

    def reload_model(self) -> None:
        try:
            if news := self._read("model", self._model):
                self.serve(*news)
                self._accept("model")
        except _REFUSALS as error:
            self._refuse("model", error)

    def serve(self, snapshot: Snapshot, patches: bytes | None = None) -> None:
        when_live = functools.partial(self._note_model, snapshot.info, is_whole=not patches)
        update = self._rollout.put("model", patches or snapshot, when_live)
        self._condition.model_bytes = os.fstat(update.descriptor).st_size

    def _reload_shadow(self) -> None:
        try:
            if self._condition.config.shadow.sample and (
                news := self._read("shadow", self._shadow)
            ):
                name = news.snapshot.info.name
                when_live = functools.partial(self._log.info, "reloaded", what="shadow", model=name)
                self._rollout.put("shadow", news.patches or news.snapshot, when_live)
                self._accept("shadow")
        except _REFUSALS as error:
            self._refuse("shadow", error)

    def _read(self, what: Subject, feed: ModelFeed) -> News | None:
        if what in self._retry_at:
            if not self._is_retry_due(what):
                return None
            feed.start_over()  # What it last gave may never have reached the workers.
        return feed.read()

    def _reload_config(self, is_requested: bool) -> None:
        condition = self._condition
        try:
            edited, dropped = self._watcher.read(is_requested=is_requested)
            config, waiting = keep_fixed_keys(condition.config, edited)
            self._rollout.put("config", config, self._note_config)
        except MaybeUnfinished as doubt:
            self._retry_at.pop("config", None)
            self._log.warning("reload_delayed", what="config", detail=str(doubt))
            return
        except _REFUSALS as error:
            self._refuse("config", error)
            return
        condition.config, condition.needs_restart = config, bool(waiting)
        self._log.settings = config.log
        if dropped:
            self._log.warning("defaults_restored", keys=",".join(dropped))
        if waiting:
            self._log.warning("restart_needed", keys=",".join(waiting))
        self._accept("config")

    def _is_retry_due(self, what: Subject) -> bool:
        return what in self._retry_at and time.monotonic() >= self._retry_at[what]

    def _accept(self, what: Subject) -> None:
        self._retry_at.pop(what, None)
        if what != "shadow":
            self._condition.reload_is_good[what] = True

    def _refuse(self, what: Subject, error: Exception) -> None:
        if isinstance(error, OutdatedSnapshot) and not self._condition.is_serving:
            self._log.info("rebuilding", what=what, detail=str(error))
            return
        was_retry = self._retry_at.pop(what, None) is not None
        if isinstance(error.__cause__ or error, OSError | MemoryError):
            self._retry_at[what] = time.monotonic() + _RETRY_SECONDS
            if was_retry:
                return
        if what != "shadow":
            self._condition.reload_is_good[what] = False
            self._row.count(RELOADS, what, "error")
        detail = f"{str(error) or 'out of memory'}; the last good one serves"
        self._log.error("reload_failed", what=what, detail=detail)

    def _note_config(self) -> None:
        self._row.count(RELOADS, "config", "ok")
        self._log.info("reloaded", what="config", model=self._condition.model.name)

    def _note_model(self, info: ModelInfo, is_whole: bool) -> None:
        # The bare starter has no date, and a zero would look like a model from 1970.
        self._condition.model = dataclasses.replace(info, created=info.created or time.time())
        if not self._condition.is_serving:
            return
        self._row.count(RELOADS, "model", "ok")
        if is_whole:
            self._log_model()
        else:
            self._has_unlogged_patches = True

    def _log_model(self) -> None:
        self._has_unlogged_patches = False
        self._log.info("reloaded", what="model", model=self._condition.model.name)

    def _note_overdue(self) -> None:
        overdue, known = self._rollout.overdue(), self._condition.workers_behind
        self._condition.workers_behind = overdue
        for what in overdue.keys() - known.keys():
            self._log.warning("reload_delayed", what=what, detail=describe_lag(what, overdue[what]))
