"""The quarantine: a Maildir in the state folder.

A file is one header line that holds the envelope as JSON, then the message exactly as given. One
rename so commits both, and any mail reader can open the folder.
"""

import contextlib
import dataclasses
import fcntl
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from nbmilter.errors import UserError
from nbmilter.mail import maildir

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
    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / "quarantine"

    def store(self, raw: bytes, envelope: StoredEnvelope) -> str:
        """Returns the message's id once it is on disk."""
        line = _ENVELOPE_HEADER + json.dumps(dataclasses.asdict(envelope)).encode()
        return maildir.deliver(self.folder, line + b"\r\n" + raw)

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
        for path in self._files("new", "cur"):
            if _id_of(path) == name:
                return _load(path)
        matches = [held for held in self.held()[0] if held.envelope.queue_id == name]
        if not matches:
            raise UserError(f"{name} is not in {self.folder}; see `nbmilter quarantine list`")
        if len(matches) > 1:
            ids = ", ".join(held.id for held in matches)
            raise UserError(f"several messages have the queue id {name}; choose from {ids}")
        return matches[0]

    @contextlib.contextmanager
    def taking(self, held: Held) -> Iterator[bytes]:
        """Yields the message to one taker at a time, and deletes it if the block succeeds."""
        with held.path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not held.path.exists():
                raise UserError(f"{held.id} has just been released or purged by someone else")
            yield held.read()
            held.path.unlink(missing_ok=True)

    def purge(self, older_than: float) -> int:
        """Delete the messages held for this many seconds or more. Returns how many."""
        _delete_older(self._files("tmp"), _ABANDONED_DRAFT_AGE)
        return _delete_older(self._files("new", "cur"), older_than)

    def _files(self, *parts: str) -> list[Path]:
        files: list[Path] = []
        for part in parts:
            with contextlib.suppress(FileNotFoundError):
                files += (self.folder / part).iterdir()
        return sorted(files, key=_id_of)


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
        lists = {name: tuple(fields[name]) for name in ("recipients", "mail_options")}
        return StoredEnvelope(**fields | lists)
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{file.name} does not start with a readable envelope") from None


def _delete_older(files: list[Path], age: float) -> int:
    deleted, cutoff = 0, time.time() - age
    for path in files:
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_mtime <= cutoff:
                path.unlink()
                deleted += 1
    return deleted
