"""The quarantine: a Maildir in the state folder.

A file is one header line that holds the envelope as JSON, then the message exactly as given. One
rename so commits both, and any mail reader can open the folder. The envelope only ever gains
fields, which have defaults, and a reader skips those that it does not know.
"""

import contextlib
import dataclasses
import fcntl
import functools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from nbmilter.errors import UserError
from nbmilter.store.clock import Clock, Due
from nbmilter.store.files import deliver_to_maildir

# X-Spam fields are never learned, so the folder can be given to `learn` as it is.
_ENVELOPE_HEADER = b"X-Spam-Envelope: "
# By the Maildir convention, nobody is still writing a draft this old.
_ABANDONED_DRAFT_AGE = 36 * 3600


@dataclass(frozen=True)
class StoredEnvelope:
    sender: str
    recipients: tuple[str, ...]
    client: str | None
    queue_id: str | None
    probability: float
    mail_options: tuple[str, ...] = ()
    """The parameters of MAIL FROM, such as `BODY=8BITMIME`."""
    recipient_options: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """The recipients whose RCPT TO had parameters, such as `NOTIFY=NEVER`, with those."""
    received: str | None = None
    """A Received field that the message lacks, and gets on release."""
    is_for_mailbox: bool = False
    """LMTP held it, after aliases were expanded, so it is released straight to Dovecot."""


@dataclass(frozen=True)
class Held:
    """A message in the quarantine."""

    id: str
    path: Path
    time: float
    size: int
    envelope: StoredEnvelope

    def read(self, limit: int = -1) -> bytes:
        with self.path.open("rb") as file:
            file.readline()
            return file.read(limit)


class Quarantine:
    def __init__(self, state_dir: Path, name: str = "quarantine") -> None:
        self.folder = state_dir / name

    @classmethod
    def of_traps(cls, state_dir: Path) -> "Quarantine":
        """Mail for traps is kept for a while, in case one of them was a person's address."""
        return cls(state_dir, "trapped")

    def store(self, raw: bytes, envelope: StoredEnvelope) -> str:
        """Returns the message's id once it is on disk."""
        line = _ENVELOPE_HEADER + json.dumps(vars(envelope)).encode()
        return deliver_to_maildir(self.folder, line + b"\r\n" + raw)

    def held(self) -> tuple[list[Held], list[Path]]:
        """The messages, oldest first, and the files whose envelope cannot be read."""
        messages, damaged = [], []
        for path in self._files("new", "cur"):
            try:
                messages.append(_load(path))
            except FileNotFoundError:
                continue
            except UserError:
                damaged.append(path)
        return messages, damaged

    def find(self, name: str) -> Held:
        """The message with this id, or else with this Postfix queue id."""
        return self.catalogue().find(name)

    def catalogue(self) -> "Catalogue":
        """To find many messages with one look at the folder."""
        return Catalogue(self, self._files("new", "cur"))

    @contextlib.contextmanager
    def taking(self, held: Held) -> Iterator[bytes]:
        """Yields the message to one taker at a time, and deletes it if the block succeeds."""
        with held.path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not held.path.exists():
                raise UserError(f"{held.id} has just been released or purged by someone else")
            yield held.read()
            held.path.unlink(missing_ok=True)

    def purge(self, clock: Clock, age: float | None, *, is_asked: bool = False) -> Iterator[str]:
        """Delete the messages held for this many seconds, or with None all. Yields their ids."""
        list(_delete(self._files("tmp"), clock.due(_ABANDONED_DRAFT_AGE, is_asked=is_asked)))
        due = Due(math.inf) if age is None else clock.due(age, is_asked=is_asked)
        return _delete(self._files("new", "cur"), due)

    def _files(self, *parts: str) -> list[Path]:
        files: list[Path] = []
        for part in parts:
            with contextlib.suppress(FileNotFoundError):
                files += (self.folder / part).iterdir()
        return sorted(files, key=_id_of)


class Catalogue:
    def __init__(self, quarantine: Quarantine, files: list[Path]) -> None:
        self._quarantine = quarantine
        self._by_id = {_id_of(path): path for path in files}

    def find(self, name: str) -> Held:
        """The message with this id, or else with this Postfix queue id."""
        paths = [self._by_id[name]] if name in self._by_id else self._by_queue_id.get(name, [])
        if len(paths) > 1:
            ids = ", ".join(map(_id_of, paths))
            raise UserError(f"several messages have the queue id {name}; choose from {ids}")
        try:
            return _load(paths[0])
        except (IndexError, FileNotFoundError):
            folder = self._quarantine.folder
            raise UserError(f"{name} is not in {folder}; see `nbmilter quarantine list`") from None

    @functools.cached_property
    def _by_queue_id(self) -> dict[str | None, list[Path]]:
        paths: dict[str | None, list[Path]] = {}
        for held in self._quarantine.held()[0]:
            paths.setdefault(held.envelope.queue_id, []).append(held.path)
        return paths


def _id_of(path: Path) -> str:
    # A mail reader moves what it has shown to `cur`, and appends flags after a colon.
    return path.name.partition(":")[0]


def _load(path: Path) -> Held:
    with path.open("rb") as file:
        envelope, stat = _read_envelope(file), path.stat()
        return Held(_id_of(path), path, stat.st_mtime, stat.st_size - file.tell(), envelope)


def _read_envelope(file: BinaryIO) -> StoredEnvelope:
    try:
        fields = json.loads(file.readline().removeprefix(_ENVELOPE_HEADER))
        known = [field.name for field in dataclasses.fields(StoredEnvelope)]
        return StoredEnvelope(**{name: _frozen(fields[name]) for name in known if name in fields})
    except (ValueError, TypeError):
        raise UserError(f"{file.name} does not start with a readable envelope") from None


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _delete(files: list[Path], due: Due) -> Iterator[str]:
    for path in files:
        with contextlib.suppress(FileNotFoundError):
            if due.covers(path.stat().st_mtime):
                path.unlink()
                yield _id_of(path)
