"""How the supervisor hands a child its config and its models, and how the child takes them.

Each travels as a file in shared memory. So workers share one copy of the model, a new worker
gets the last good one, and nothing that happens to the disk can reach them.
"""

import json
import os
import pickle
import signal
import socket
import sys
import time
from typing import Literal, NamedTuple

from nbmilter.config.schema import Config
from nbmilter.daemon.counters import ERRORS, HEARTBEAT, UPDATE_TAKEN, Table
from nbmilter.daemon.logs import Log
from nbmilter.frontends.service import ErrorKind
from nbmilter.store.snapshot import Snapshot, map_snapshot, write_snapshot

Subject = Literal["config", "model", "shadow"]


class Inheritance(NamedTuple):
    """The descriptors that a child starts with."""

    link: int
    table: int
    row: int
    listeners: dict[str, int]


class Update(NamedTuple):
    number: int
    subject: Subject
    descriptor: int

    @classmethod
    def holding(cls, number: int, subject: Subject, content: Config | Snapshot) -> "Update":
        descriptor = os.memfd_create(f"nbmilter-{subject}")
        try:
            with os.fdopen(descriptor, "wb", closefd=False) as file:
                if isinstance(content, Snapshot):
                    write_snapshot(content, file)
                else:
                    pickle.dump(content, file)  # Only our own children ever see it.
        except BaseException:
            os.close(descriptor)
            raise
        return cls(number, subject, descriptor)

    def send(self, link: socket.socket) -> None:
        socket.send_fds(link, [f"{self.number} {self.subject}".encode()], [self.descriptor])


class Parent:
    """The supervisor, as a child sees it."""

    def __init__(self) -> None:
        # A terminal sends these to the whole group, and it is the supervisor that acts on them.
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        inherited = Inheritance(*json.loads(sys.argv[1]))
        self.link = socket.socket(fileno=inherited.link)
        self.listeners = inherited.listeners
        self.row = Table(inherited.table).rows[inherited.row]
        self.snapshots: dict[str, Snapshot] = {}
        self.config = Config()
        self.log = Log(self.config.log)
        self._latest = 0
        if not self.receive():
            sys.exit()

    def receive(self) -> bool:
        """Wait for the next update. False once the supervisor is gone."""
        try:
            text, descriptors, _, _ = socket.recv_fds(self.link, 64, 1)
        except ConnectionError:
            return False
        if not text:
            return False
        number, subject = text.decode().split()
        (descriptor,) = descriptors
        try:
            if subject == "config":
                self.config = pickle.loads(os.pread(descriptor, os.fstat(descriptor).st_size, 0))
                self.log.settings = self.config.log
            else:
                self.snapshots[subject] = map_snapshot(descriptor)
        finally:
            os.close(descriptor)
        self._latest = max(self._latest, int(number))
        return True

    def beat(self) -> None:
        """Say that this process is alive, and that all it has received is in service."""
        self.row[UPDATE_TAKEN] = self._latest
        self.row[HEARTBEAT] = time.monotonic()

    def report_error(self, kind: ErrorKind, detail: str) -> None:
        self.row.count(ERRORS, kind)
        self.log.error("fault", kind=kind, detail=detail)
