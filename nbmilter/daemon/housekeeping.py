"""Deletes what has outlived its time, and logs each deletion. It runs in the trainer."""

import threading
import time

from nbmilter.daemon.link import Parent
from nbmilter.errors import UserError
from nbmilter.learning.ageing import apply_retention, describe_waiting
from nbmilter.learning.builder import ModelBuilder
from nbmilter.store.clock import JUMP_SECONDS, READ_EVERY_SECONDS, Clock
from nbmilter.store.correspondents import Correspondents
from nbmilter.store.lookback import Lookback
from nbmilter.store.model_info import stored_health
from nbmilter.store.quarantine import Quarantine

_SECONDS_TO_NOTICE_A_SLIP = 7 * 86400
"""For what one wrong line of the config would otherwise destroy at once."""


class Housekeeper:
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
        if not config.lookback.messages and (config.state_dir / Lookback.FILE_NAME).exists():
            Lookback.delete(config.state_dir)
            self._parent.log.info("deleted", what="lookback")
        try:
            self._expire_correspondents(clock)
        except UserError as error:  # A fault in their file does not hold up the lessons.
            self._parent.report_error("store", str(error))
        if builder.journal.head().version:
            apply_retention(builder, report=self._report)
            if waiting := stored_health(builder.journal).expiry_waiting:
                self._parent.log.warning("expiry_waiting", detail=describe_waiting(waiting))

    def _purge(self, quarantine: Quarantine, clock: Clock, age: float) -> None:
        for name in quarantine.purge(clock, age):
            self._parent.log.info("deleted", what=quarantine.folder.name, id=name)

    def _expire_correspondents(self, clock: Clock) -> None:
        state_dir, settings = self._parent.config.state_dir, self._parent.config.authentication
        if not (state_dir / Correspondents.FILE_NAME).exists():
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
