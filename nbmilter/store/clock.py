"""Decides what is old enough to delete, without believing any one reading of the clock.

Things are dated by the wall clock, which can be wrong when they are stored or when they are
judged. The machine's uptime cannot be set. So `clock.json` counts the uptime that passes between
readings, and records which times the wall clock showed meanwhile. A date has reached an age when

- the clock has not shown that time within the last so much counted time, and
- it is that old by the clock now, and also by an earlier reading carried forward.

The first rule protects all that was stored since the record began, whatever the clock does. The
second protects older dates and those of other servers. Time while the machine is off is not
counted, and a record that is lost begins anew: both only make things last longer.
"""

import contextlib
import json
import math
import time
from pathlib import Path
from typing import NamedTuple

from nbmilter.store.files import replacing_state

FILE_NAME = "clock.json"
READ_EVERY_SECONDS = 300
"""The daemon's pace. A stretch may have gone on for this long after its last reading."""
JUMP_SECONDS = 2
"""The clock has been set, if it parts from the uptime by more."""
_PROBATION_SECONDS = 7 * 86400
"""A clock that nobody has corrected for this long is believed."""
_MOST_STRETCHES = 1000


class _Stretch(NamedTuple):
    """The wall clock ran evenly from `start` to `end`."""

    start: float
    end: float
    counted: float
    """The seconds counted, from the record's beginning to this stretch's end."""

    def shown_at(self, counted: float) -> float:
        return self.end + counted - self.counted


class Due(NamedTuple):
    """The dates that have reached some age."""

    before: float = -math.inf
    spared: tuple[tuple[float, float], ...] = ()

    def covers(self, date: float) -> bool:
        return date < self.before and not any(low <= date <= high for low, high in self.spared)


class Clock(NamedTuple):
    """The record, up to the moment of a reading."""

    stretches: list[_Stretch]

    @classmethod
    def read(cls, state_dir: Path) -> "Clock":
        """Take a reading, and add it to the record if the disk allows."""
        path = state_dir / FILE_NAME
        (boot, uptime), now = _uptime(), time.time()
        try:
            record = json.loads(path.read_bytes())
            stretches = [_Stretch(*map(float, each)) for each in record["stretches"]]
            passed = max(uptime - record["uptime"], 0) if record["boot"] == boot else 0
            last = stretches.pop()
        except (OSError, ValueError, LookupError, TypeError):
            stretches, last, passed = [], _Stretch(now, now, 0), 0
        counted = last.counted + passed
        if abs(now - last.shown_at(counted)) <= JUMP_SECONDS:
            stretches.append(_Stretch(last.start, now, counted))
        else:
            # It was set at some moment since the last reading, so either time may have been shown.
            stretches.append(_Stretch(last.start, last.shown_at(counted), counted))
            stretches.append(_Stretch(now - passed, now, counted))
        stretches = stretches[-_MOST_STRETCHES:]
        # On a full disk the reading must still serve, since deleting frees room.
        with contextlib.suppress(OSError), replacing_state(path) as file:
            file.write(
                json.dumps({"boot": boot, "uptime": uptime, "stretches": stretches}).encode()
            )
        return cls(stretches)

    def due(self, age: float, *, is_asked: bool = False) -> Due:
        """If the admin has asked, a record that is still short holds nothing back by itself."""
        _, now, counted = self.stretches[-1]
        probation_began = counted - min(age, _PROBATION_SECONDS)
        if probation_began < 0 and not is_asked:
            return Due()
        earlier = next(each for each in self.stretches if each.counted >= probation_began)
        before = min(now, earlier.shown_at(counted)) - age
        recent = (
            (max(each.start, each.shown_at(counted - age)), each.end + READ_EVERY_SECONDS)
            for each in self.stretches
            if each.counted > counted - age
        )
        return Due(before, tuple((low, high) for low, high in recent if low < before))


def _uptime() -> tuple[str, float]:
    """Which boot this is, and the seconds since."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return boot, float(Path("/proc/uptime").read_text().split()[0])
