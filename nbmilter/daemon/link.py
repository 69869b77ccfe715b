"""How the supervisor hands a child its config and its models, and how the child takes them.

Each travels as a file in shared memory. So workers share one copy of the model, a new worker
gets the last good one, and nothing that happens to the disk can reach them. Patches are appended
to the model's file. A child says which number of each subject it has in service, and is offered the
latest until that is the one.
"""

import contextlib
import json
import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from nbmilter.config.schema import Config
from nbmilter.daemon.counters import (
    HEARTBEAT,
    TAKEN_BY_SUBJECT,
    CounterTable,
    create_memory_file,
)
from nbmilter.daemon.logs import Log
from nbmilter.message.document import Message
from nbmilter.scoring.model import ServedModel
from nbmilter.scoring.score import Score
from nbmilter.store.snapshot import (
    Snapshot,
    SnapshotError,
    read_patches,
    read_whole,
    write_snapshot,
)

Subject = Literal["config", "model", "shadow", "suspects"]
Content = Config | Snapshot | frozenset[int]

_SPARE_DESCRIPTORS = 2
"""One for the file that arrives, and one for its mapping."""


class LiveModel(ServedModel):
    """A worker's model, which follows the patches that the supervisor appends.

    Any thread may score with it, and meets each change whole or not at all. It is mapped
    copy-on-write, so workers share every page that no patch has touched.
    """

    def __init__(self, descriptor: int) -> None:
        self._turn = threading.RLock()
        self._snapshot, self._bookmark = read_whole(descriptor, private_copy=False)
        super().__init__(self._snapshot)

    def follow(self, descriptor: int) -> bool:
        """Take the new patches. False if that is another model. SnapshotError spoils this one."""
        if not self._bookmark.is_in(descriptor):
            return False
        patches, self._bookmark = read_patches(descriptor, self._bookmark)
        with self._turn:
            try:
                self._snapshot = self._snapshot.patched(patches)
                super().__init__(self._snapshot)
            except MemoryError as error:
                raise SnapshotError("no memory to finish a change to the model") from error
        return True

    def site_score(self, message: Message) -> Score:
        with self._turn:
            return super().site_score(message)


class Inheritance(NamedTuple):
    """The descriptors that a child starts with."""

    link: int
    table: int
    row: int
    listeners: dict[str, int]
    """By label: a front end's name, then a space and the address."""


class Update(NamedTuple):
    number: int
    subject: Subject
    descriptor: int

    @classmethod
    def holding(cls, number: int, subject: Subject, content: Content) -> "Update":
        descriptor = create_memory_file(subject)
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

    def extended(self, number: int, patches: bytes) -> "Update":
        with os.fdopen(self.descriptor, "ab", closefd=False) as file:
            file.write(patches)
        return self._replace(number=number)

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
        self.table = CounterTable(inherited.table)
        self.row = self.table.rows[inherited.row]
        self.config = Config()
        self.models: dict[str, LiveModel] = {}
        self.harmful_messages: frozenset[int] = frozenset()
        """Fingerprints of the messages that must not be scored."""
        self.log = Log(self.config.log, self.row)
        self._taken: dict[str, int] = {}
        self._failing: set[str] = set()
        self._spares: list[int] = []
        if not self.wait_for("config"):
            sys.exit()

    def wait_for(self, subject: Subject) -> bool:
        """Receive until there is one of these. False once the supervisor is gone."""
        while subject not in self._taken:
            if not self.receive():
                return False
        return True

    def receive(self) -> bool:
        """Wait for the next update. False once the supervisor is gone.

        One that cannot be taken now changes nothing, and will be offered again.
        """
        with self._spares_freed():
            try:
                text, descriptors, _, _ = socket.recv_fds(self.link, 64, 1)
            except ConnectionError:
                return False
            if not text:
                return False
            number, subject = text.decode().split()
            try:
                if int(number) > self._taken.get(subject, 0):
                    self._take(subject, descriptors)
                    self._taken[subject] = int(number)
                    self._failing.discard(subject)
            except (OSError, MemoryError) as error:
                if subject not in self._failing:
                    self.log.warning("reload_delayed", what=subject, detail=repr(error))
                self._failing.add(subject)
            finally:
                for descriptor in descriptors:
                    os.close(descriptor)
        return True

    def _take(self, subject: str, descriptors: list[int]) -> None:
        if not descriptors:  # The kernel drops one that it has no number for.
            raise OSError(f"process {os.getpid()} has too many open files")
        (descriptor,) = descriptors
        if subject == "config":
            self.config = _unpickled(descriptor)
            self.log.settings = self.config.log
        elif subject == "suspects":
            self.harmful_messages = _unpickled(descriptor)
        elif not (subject in self.models and self.models[subject].follow(descriptor)):
            self.models[subject] = LiveModel(descriptor)

    @contextlib.contextmanager
    def _spares_freed(self) -> Iterator[None]:
        """Descriptors are kept in reserve, so that clients cannot take the last ones."""
        while self._spares:
            os.close(self._spares.pop())
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                while len(self._spares) < _SPARE_DESCRIPTORS:
                    self._spares.append(os.open(os.devnull, os.O_RDONLY))

    def beat(self) -> None:
        """Say that this process is alive, and that all it has taken is in service."""
        for subject, number in self._taken.items():
            self.row[TAKEN_BY_SUBJECT[subject]] = number
        self.row[HEARTBEAT] = time.monotonic()


def _unpickled(descriptor: int) -> Any:
    return pickle.loads(os.pread(descriptor, os.fstat(descriptor).st_size, 0))
