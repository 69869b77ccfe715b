"""Puts each new config and model in service once it is checked, and says truly how that went."""

import dataclasses
import os
import time

from nbmilter.daemon.config_watcher import ConfigWatcher, MaybeUnfinished, keep_fixed_keys
from nbmilter.daemon.counters import RELOADS, Row
from nbmilter.daemon.link import Subject
from nbmilter.daemon.logs import Log
from nbmilter.daemon.model_feed import ModelFeed
from nbmilter.daemon.monitoring import Condition, describe_lag
from nbmilter.daemon.rollout import Rollout
from nbmilter.errors import UserError
from nbmilter.store.patches import Patch
from nbmilter.store.snapshot import SHADOW_NAME, SNAPSHOT_NAME, ModelInfo, Snapshot

_RETRY_SECONDS = 1
_LOG_PATCHES_EVERY_SECONDS = 60
_REFUSALS = (UserError, OSError, MemoryError)


class Reloader:
    def __init__(
        self, watcher: ConfigWatcher, rollout: Rollout, condition: Condition, row: Row, log: Log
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
        may_retry = self._is_retry_due("config") and not self._watcher.is_settling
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
                self.serve(news)
                self._accept("model")
        except _REFUSALS as error:
            self._refuse("model", error)

    def serve(self, news: Snapshot | list[Patch]) -> None:
        is_whole = isinstance(news, Snapshot)
        info = _info_after(news)
        update = self._rollout.put("model", news, lambda: self._note_model(info, is_whole))
        self._condition.model_bytes = os.fstat(update.descriptor).st_size

    def _reload_shadow(self) -> None:
        try:
            if self._condition.config.shadow.sample and (
                news := self._read("shadow", self._shadow)
            ):
                name = _info_after(news).name
                self._rollout.put(
                    "shadow", news, lambda: self._log.info("reloaded", what="shadow", model=name)
                )
                self._accept("shadow")
        except _REFUSALS as error:
            self._refuse("shadow", error)

    def _read(self, what: Subject, feed: ModelFeed) -> Snapshot | list[Patch]:
        if what in self._retry_at:
            if not self._is_retry_due(what):
                return []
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


def _info_after(news: Snapshot | list[Patch]) -> ModelInfo:
    return news.info if isinstance(news, Snapshot) else news[-1].info
