"""A child process, which is replaced when it dies or hangs."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from nbmilter.daemon.counters import HEARTBEAT, SCANNING, TAKEN_BY_SUBJECT, CounterTable
from nbmilter.daemon.link import Inheritance, Update
from nbmilter.daemon.suspects import Suspects

_LONGEST_LOOK_SECONDS = 1
"""A longer gap between two looks means that we were held up too, as in a paused container."""
_SHORT_SILENCE_SECONDS = 2
_PATIENCE_WITH_STARVED = 6
"""How many times the limit a process may be silent if it is waiting for a CPU."""

Role = Literal["worker", "trainer", "console"]

RESPONSIVE_SECONDS = 4
# The trainer may be waiting for a command that holds the model's lock.
_HUNG_SECONDS = {"worker": 10, "trainer": 600, "console": 120}
_STARTUP_SECONDS = 60
_RESTART_PAUSE_SECONDS = 1
_OFFER_AGAIN_SECONDS = 1
# Left to itself, glibc keeps freed buffers of up to 32 MB, and the memory of a learner creeps up.
_THRIFTY = {"MALLOC_MMAP_THRESHOLD_": str(2**20), "MALLOC_TRIM_THRESHOLD_": str(2**22)}
_ENVIRONMENT = {"worker": {}, "trainer": _THRIFTY, "console": _THRIFTY}
_MODULES = {
    "worker": "nbmilter.daemon.worker",
    "trainer": "nbmilter.daemon.trainer",
    "console": "nbmilter.console.server",
}


class HangDetector:
    """Tells a hung process from one that had no chance to speak. Look several times a second."""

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


class Child:
    def __init__(
        self,
        role: Role,
        table: CounterTable,
        row: int,
        listeners: Mapping[str, socket.socket],
        suspects: Suspects,
    ) -> None:
        self.role = role
        self.row = table.rows[row]
        self._row_number = row
        self._table = table
        self._listeners = listeners
        self._process: subprocess.Popen[bytes] | None = None
        self._link: socket.socket | None = None
        self._started = float("-inf")
        self._suspects = suspects
        self._hang_detector = HangDetector()
        self._last_sent: dict[str, tuple[int, float]] = {}

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def is_responsive(self) -> bool:
        beat = self.row[HEARTBEAT]
        return self.is_running and beat > 0 and time.monotonic() - beat < RESPONSIVE_SECONDS

    @property
    def may_start(self) -> bool:
        return self._process is None and time.monotonic() - self._started > _RESTART_PAUSE_SECONDS

    def start(self, updates: Iterable[Update]) -> None:
        self._started = time.monotonic()
        self._hang_detector = HangDetector()
        for series in (HEARTBEAT, SCANNING, *TAKEN_BY_SUBJECT.values()):
            self.row[series] = 0
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        listeners = {name: listener.fileno() for name, listener in self._listeners.items()}
        inherited = Inheritance(
            theirs.fileno(), self._table.descriptor, self._row_number, listeners
        )
        # -P keeps the working directory out of the module path.
        command = [sys.executable, "-P", "-m", _MODULES[self.role], json.dumps(inherited)]
        with theirs:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                env={**_ENVIRONMENT[self.role], **os.environ},
                pass_fds=[inherited.link, inherited.table, *listeners.values()],
            )
        self._link = ours
        ours.setblocking(False)
        for update in updates:
            self.send(update)

    def offer(self, update: Update) -> None:
        """Send it, unless the child has it or has had no time to read it."""
        if self.has_taken(update):
            return
        number, sent_at = self._last_sent.get(update.subject, (0, 0.0))
        if number < update.number or self.row[HEARTBEAT] > sent_at + _OFFER_AGAIN_SECONDS:
            self.send(update)

    def send(self, update: Update) -> None:
        self._last_sent[update.subject] = update.number, time.monotonic()
        with contextlib.suppress(OSError):  # It is dead, or too busy to read. It is offered again.
            if self._link:
                update.send(self._link)

    def has_taken(self, update: Update) -> bool:
        return self.row[TAKEN_BY_SUBJECT[update.subject]] >= update.number

    def reap_if_failed(self) -> str | None:
        """If the process has died or hung, clear it away and say what happened."""
        if self._process is None or self._link is None:
            return None
        pid, beat = self._process.pid, self.row[HEARTBEAT]
        if not self.is_running:
            fate = f"ended with status {self._process.returncode}"
            may_be_chance = self._process.returncode == -signal.SIGKILL
        elif self._hang_detector.is_hung(
            pid, beat, _HUNG_SECONDS[self.role] if beat else _STARTUP_SECONDS
        ):
            fate = "stopped responding"
            may_be_chance = self._hang_detector.is_suspended
            self.kill()
        else:
            return None
        if message := int(self.row[SCANNING]):
            fate += " while it scored a message"
            self._suspects.accuse(message, may_be_chance=may_be_chance)
        self._link.close()
        self._process = self._link = None
        return f"{self.role} {pid} {fate}"

    def terminate(self) -> None:
        if self._process:
            self._process.terminate()

    def kill(self) -> None:
        if self._process:
            self._process.kill()
