"""A child process, which is replaced when it dies or hangs."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from typing import Literal

from nbmilter.daemon.counters import HEARTBEAT, UPDATE_TAKEN, Table
from nbmilter.daemon.link import Inheritance, Update

Role = Literal["worker", "trainer"]

_RESPONSIVE_SECONDS = 4
# The trainer may be waiting for a command that holds the model's lock.
_HUNG_SECONDS = {"worker": 10, "trainer": 600}
_STARTUP_SECONDS = 60
_RESTART_PAUSE_SECONDS = 1


class Child:
    def __init__(
        self, role: Role, table: Table, row: int, listeners: Mapping[str, socket.socket]
    ) -> None:
        self.role = role
        self.row = table.rows[row]
        self._row_number = row
        self._table = table
        self._listeners = listeners
        self._process: subprocess.Popen[bytes] | None = None
        self._link: socket.socket | None = None
        self._started = float("-inf")

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def is_responsive(self) -> bool:
        beat = self.row[HEARTBEAT]
        return self.is_running and beat > 0 and time.monotonic() - beat < _RESPONSIVE_SECONDS

    @property
    def may_start(self) -> bool:
        return self._process is None and time.monotonic() - self._started > _RESTART_PAUSE_SECONDS

    def start(self, updates: Iterable[Update]) -> None:
        self._started = time.monotonic()
        self.row[HEARTBEAT] = self.row[UPDATE_TAKEN] = 0
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        listeners = {name: listener.fileno() for name, listener in self._listeners.items()}
        inherited = Inheritance(
            theirs.fileno(), self._table.descriptor, self._row_number, listeners
        )
        # -P keeps the working directory out of the module path.
        command = [
            sys.executable,
            "-P",
            "-m",
            f"nbmilter.daemon.{self.role}",
            json.dumps(inherited),
        ]
        with theirs:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                pass_fds=[inherited.link, inherited.table, *listeners.values()],
            )
        self._link = ours
        ours.setblocking(False)
        for update in updates:
            self.send(update)

    def send(self, update: Update) -> None:
        try:
            if self._link:
                update.send(self._link)
        except OSError:
            self.kill()  # It is dead or not reading. Its replacement gets the update.

    def has_taken(self, update: Update) -> bool:
        return self.row[UPDATE_TAKEN] >= update.number

    def reap_if_failed(self) -> str | None:
        """If the process has died or hung, clear it away and say what happened."""
        if self._process is None or self._link is None:
            return None
        beat, now = self.row[HEARTBEAT], time.monotonic()
        deadline = beat + _HUNG_SECONDS[self.role] if beat else self._started + _STARTUP_SECONDS
        if not self.is_running:
            fate = f"ended with status {self._process.returncode}"
        elif now > deadline:
            fate = "stopped responding"
            self.kill()
        else:
            return None
        description = f"{self.role} {self._process.pid} {fate}"
        self._link.close()
        self._process = self._link = None
        return description

    def terminate(self) -> None:
        if self._process:
            self._process.terminate()

    def kill(self) -> None:
        if self._process:
            self._process.kill()
