"""The quarantine: a Maildir in the state folder, with one file for a message.

A file is one header line that holds the envelope as JSON, then the message exactly as given. One
rename so commits both, and any mail reader can open the folder. The envelope only ever gains
fields, which have defaults, and a reader skips those that it does not know.

The envelope names those for whom the message is still held. When that changes, the file moves to
`cur` and is replaced there. So a file in `new` never changes, and a process reads it only once.
"""

import contextlib
import dataclasses
import functools
import json
import math
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal, cast

from nbmilter.errors import UserError
from nbmilter.store.clock import Clock, Due
from nbmilter.store.files import deliver_to_maildir, give_to_owner, locked, replacing

Folder = Literal["quarantine", "trapped"]

# X-Spam fields are never learned, so the folder can be given to `learn` as it is.
_ENVELOPE_HEADER = b"X-Spam-Envelope: "
_ID = re.compile(r"\d{1,12}\.[0-9a-f]{14}")
# By the Maildir convention, nobody is still writing a draft this old.
_ABANDONED_DRAFT_AGE = 36 * 3600


@dataclass(frozen=True, slots=True)
class StoredEnvelope:
    sender: str
    recipients: tuple[str, ...]
    """Those for whom it is still held."""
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
    author: str = ""
    """The address in From."""
    author_name: str = ""
    subject: str | None = None
    """None in mail that 0.2.0 held, which also lacks the author, `rules` and `is_forgery`."""
    verdict: str = "spam"
    """Only mail for traps has another."""
    rules: tuple[tuple[str, str], ...] = ()
    """The recipients for whom a rule or a block list held it, with that rule."""
    is_forgery: bool | None = None
    """Whether its sender may be false. None if that was not recorded."""
    is_outbound: bool = False
    released: tuple[str, ...] = ()
    """The addresses that have been sent it."""
    in_doubt: tuple[str, ...] = ()
    """Those whose release began, but was never answered. They may have it."""

    def only_for(self, is_kept: Callable[[str], bool]) -> "StoredEnvelope":
        """With no trace of any other address."""
        return dataclasses.replace(
            self,
            recipients=tuple(filter(is_kept, self.recipients)),
            recipient_options=tuple(each for each in self.recipient_options if is_kept(each[0])),
            rules=tuple(each for each in self.rules if is_kept(each[0])),
            released=tuple(filter(is_kept, self.released)),
            in_doubt=tuple(filter(is_kept, self.in_doubt)),
        )

    @property
    def needs_admin(self) -> bool:
        """Whether a user must ask the admin to release it."""
        return bool(self.rules) or self.is_forgery is not False


_FIELDS = [field.name for field in dataclasses.fields(StoredEnvelope)]


@dataclass(frozen=True, slots=True)
class Held:
    """A message in the quarantine."""

    id: str
    path: Path
    time: float
    size: int
    envelope: StoredEnvelope

    @property
    def folder(self) -> Folder:
        return cast(Folder, self.path.parents[1].name)

    def read(self, limit: int = -1) -> bytes:
        with _open(self.path) as file:
            file.readline()
            return file.read(limit)


class NotHeld(UserError):
    pass


class Quarantine:
    """An instance that lives long lists its messages quickly."""

    def __init__(self, state_dir: Path, name: Folder = "quarantine") -> None:
        self.folder = state_dir / name
        self._unchanged: dict[str, Held] = {}

    @classmethod
    def of_traps(cls, state_dir: Path) -> "Quarantine":
        """Mail for traps is kept for a while, in case one of them was a person's address."""
        return cls(state_dir, "trapped")

    def store(self, raw: bytes, envelope: StoredEnvelope) -> str:
        """Returns the message's id once it is on disk."""
        return deliver_to_maildir(self.folder, _line(envelope) + raw)

    def held(self) -> tuple[list[Held], list[Path]]:
        """The messages, oldest first, and the files whose envelope cannot be read."""
        damaged: list[Path] = []

        def load(part: str, known: dict[str, Held]) -> dict[str, Held]:
            found = {}
            for name in self._names(part):
                try:
                    found[name] = known.get(name) or _load(self.folder / part / name)
                except FileNotFoundError:
                    continue
                except UserError:
                    damaged.append(self.folder / part / name)
            return found

        self._unchanged = unchanged = load("new", self._unchanged)
        messages = unchanged | {each.id: each for each in load("cur", {}).values()}
        return [messages[name] for name in sorted(messages)], damaged

    def find(self, name: str) -> Held:
        """The message with this id, or else with this Postfix queue id."""
        return self.with_id(name) if _ID.fullmatch(name) else self.catalogue().find(name)

    def with_id(self, held_id: str) -> Held:
        """As quick in a full quarantine as in an empty one, unless a mail reader has been there."""

        def places() -> Iterator[Path]:
            yield self.folder / "new" / held_id
            yield from (self.folder / "cur").glob(f"{held_id}*")

        for path in places() if _ID.fullmatch(held_id) else ():
            with contextlib.suppress(FileNotFoundError):
                return _load(path)
        raise NotHeld(f"{held_id} is not in {self.folder}; see `nbmilter quarantine list`")

    def catalogue(self) -> "Catalogue":
        """To find many messages with one look at the folder."""
        return Catalogue(self, self._files("new", "cur"))

    def recipient_finder(self) -> Callable[[str], tuple[str, ...] | None]:
        """Tells for whom an id is still held, or None if for all. It lists `cur` only once."""
        changed = functools.cache(lambda: {_id_of(path): path for path in self._files("cur")})

        def recipients(held_id: str) -> tuple[str, ...] | None:
            try:
                if (self.folder / "new" / held_id).exists():
                    return None
                return _load(changed()[held_id]).envelope.recipients
            except (KeyError, FileNotFoundError):
                return ()
            except (UserError, OSError):  # It is there, though it cannot be read.
                return None

        return recipients

    @contextlib.contextmanager
    def changing(self, held: Held) -> Iterator[Held]:
        """Yields the message as it is now, to one caller at a time, who may then `update` it."""
        with locked(self.folder):
            try:
                current = _load(held.path)
            except FileNotFoundError:
                raise NotHeld(f"{held.id} has just been released or deleted") from None
            yield current

    def update(self, held: Held, envelope: StoredEnvelope) -> Held:
        """Durably. A message that is held for nobody any more is deleted."""
        path = _in_cur(held.path)
        if not envelope.recipients:
            for each in (held.path, path):
                each.unlink(missing_ok=True)
            return dataclasses.replace(held, envelope=envelope)
        with contextlib.suppress(FileNotFoundError):
            held.path.rename(path)
        with path.open("rb") as old, replacing(path, drafts=self.folder / "tmp") as new:
            old.readline()
            new.write(_line(envelope))
            shutil.copyfileobj(old, new)
            new.flush()
            os.utime(new.name, (held.time, held.time))  # It is deleted by this date.
            give_to_owner(Path(new.name), self.folder)
        return dataclasses.replace(held, path=path, envelope=envelope)

    def purge(self, clock: Clock, age: float | None, *, is_asked: bool = False) -> Iterator[str]:
        """Delete the messages held for this many seconds, or with None all. Yields their ids."""
        list(_delete(self._files("tmp"), clock.due(_ABANDONED_DRAFT_AGE, is_asked=is_asked)))
        due = Due(math.inf) if age is None else clock.due(age, is_asked=is_asked)
        return _delete(self._files("new", "cur"), due)

    def _names(self, part: str) -> list[str]:
        try:
            return os.listdir(self.folder / part)  # noqa: PTH208 - Paths take most of the time.
        except FileNotFoundError:
            return []

    def _files(self, *parts: str) -> list[Path]:
        files = (self.folder / part / name for part in parts for name in self._names(part))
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
            raise NotHeld(f"{name} is not in {folder}; see `nbmilter quarantine list`") from None

    @functools.cached_property
    def _by_queue_id(self) -> dict[str | None, list[Path]]:
        paths: dict[str | None, list[Path]] = {}
        for held in self._quarantine.held()[0]:
            paths.setdefault(held.envelope.queue_id, []).append(held.path)
        return paths


def _id_of(path: Path) -> str:
    # A mail reader moves what it has shown to `cur`, and appends flags after a colon.
    return path.name.partition(":")[0]


def _in_cur(path: Path) -> Path:
    return path if path.parent.name == "cur" else path.parents[1] / "cur" / f"{path.name}:2,"


def _open(path: Path) -> BinaryIO:
    """It may have moved since it was listed."""
    try:
        return path.open("rb")
    except FileNotFoundError:
        return _in_cur(path).open("rb")


def _load(path: Path) -> Held:
    with _open(path) as file:
        envelope, stat = _read_envelope(file), os.fstat(file.fileno())
        size = stat.st_size - file.tell()
        return Held(_id_of(path), Path(file.name), stat.st_mtime, size, envelope)


def _line(envelope: StoredEnvelope) -> bytes:
    return _ENVELOPE_HEADER + json.dumps(dataclasses.asdict(envelope)).encode() + b"\r\n"


def _read_envelope(file: BinaryIO) -> StoredEnvelope:
    try:
        fields = json.loads(file.readline().removeprefix(_ENVELOPE_HEADER))
        return StoredEnvelope(**{name: _frozen(fields[name]) for name in _FIELDS if name in fields})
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
