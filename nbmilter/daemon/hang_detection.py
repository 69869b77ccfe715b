"""Tells a child that is hung from one that has only had no chance to speak."""

import os
import time
from pathlib import Path

_LONGEST_LOOK_SECONDS = 1
"""A longer gap between two looks means that we were held up too, as in a paused container."""
_SHORT_SILENCE_SECONDS = 2
_PATIENCE_WITH_STARVED = 6
"""How many times the limit a process may be silent if it is waiting for a CPU."""


class HangDetector:
    """The time since a process's last heartbeat. Look several times a second."""

    def __init__(self) -> None:
        self.is_suspended = False
        self._beat = self._seconds = 0.0
        self._looked_at = time.monotonic()
        self._cpu_before: float | None = None

    def is_hung(self, pid: int, beat: float, limit: float) -> bool:
        before, self._looked_at = self._looked_at, time.monotonic()
        if beat != self._beat:
            self._beat, self._seconds, self._cpu_before = beat, 0.0, None
        self._seconds += min(self._looked_at - before, _LONGEST_LOOK_SECONDS)
        if self._seconds < _SHORT_SILENCE_SECONDS:
            return False
        if self._cpu_before is None:
            _, self._cpu_before = _activity(pid)
        if self._seconds <= limit:
            return False
        state, cpu = _activity(pid)
        self.is_suspended = state in ("T", "t")
        is_starved = state == "R" and cpu - self._cpu_before < limit / 2
        return not is_starved or self._seconds > limit * _PATIENCE_WITH_STARVED


def _activity(pid: int) -> tuple[str, float]:
    """A process's state letter and seconds of CPU: see proc_pid_stat(5)."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return "", 0.0
    return fields[0], (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
