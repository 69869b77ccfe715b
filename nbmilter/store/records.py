"""The journal's records, and the JSON form in which backups and the cluster carry them."""

import base64
import contextlib
import hashlib
import json
import zlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from nbmilter.message.document import Document, Message, Sender
from nbmilter.message.header import message_header
from nbmilter.message.sender import read_sender
from nbmilter.store.migrations import format_2

if TYPE_CHECKING:  # It loads NumPy, without which `search` starts much sooner.
    from nbmilter.classifiers.protocol import Weight

VersionKind = Literal["learn", "forget", "undo", "rollback", "rebuild", "import", "expire", "auto"]
Teacher = Literal["admin", "user", "trap", "auto"]
"""In order of precedence. All who run commands without `--user` are the one admin."""
TEACHERS: tuple[Teacher, ...] = get_args(Teacher)
PEOPLE: tuple[Teacher, ...] = ("admin", "user")
NOT_ITSELF: tuple[Teacher, ...] = (*PEOPLE, "trap")
CHOICE_PREFIX = b"choice of sender "
"""With an address, a domain or a List-Id, it stands for a message's identity, which is shorter."""

_NOT_KEPT = ("addressees", "answers")


class Weighing(NamedTuple):
    """What one model made of one lesson."""

    log_odds_before: float
    weight: "Weight"
    generation_size: int
    """How many people's lessons were re-weighted together, or 0 for one weighed on its own."""
    belief: float = 1.0
    """The share of its weight that doubt left it."""
    is_report: bool = False
    """Whether it also speaks for copies of its message."""

    @property
    def is_doubted(self) -> bool:
        return self.belief < 0.5


class Vote(NamedTuple):
    """One teacher's word on one message. That teacher's next vote on it replaces this one."""

    identity: bytes
    teacher: Teacher
    name: str
    """Tells users apart. Empty for the other teachers."""
    is_spam: bool | None
    """None once it is withdrawn."""
    document: bytes | None
    arrived: float
    taught: float
    user: str | None
    """Who cast or withdrew it, as they were named."""
    batch: str
    """The id of the version in which it was cast."""
    is_single: bool
    """Cast on its own, as a correction is, and not with a whole mailbox."""
    stamp: str
    """Orders one teacher's votes on a message across servers."""
    expired: bool = False
    is_format_1: bool = False
    version: int = 0
    is_move: bool = False
    """A user's own filing, which also counts for the message's sender, for that user."""

    @property
    def is_choice(self) -> bool:
        """Whether it allows or blocks a sender, and is on no message."""
        return self.identity.startswith(CHOICE_PREFIX)

    @property
    def key(self) -> tuple[bytes, Teacher, str]:
        return self.identity, self.teacher, self.name

    def written_by(self, version: "Version") -> "Vote":
        """The same content, as a newer word than any before."""
        return self._replace(stamp=version.id, is_format_1=False, version=version.number)

    def withdrawn(self, version: "Version") -> "Vote":
        return self.written_by(version)._replace(
            is_spam=None,
            document=None,
            taught=version.time,
            user=version.user,
            batch=version.id,
            expired=version.kind in ("expire", "auto"),
        )


class Lesson(NamedTuple):
    """The site's lesson on one message, as its votes decide. A newer one replaces it whole."""

    identity: bytes
    is_spam: bool | None
    """None is a tombstone: no vote is left, or users disagree."""
    document: bytes | None
    """The digest of the stored text."""
    arrived: float
    taught: float
    user: str | None
    batch: str
    """The id of the version in which it was taught."""
    weighings: Mapping[str, Weighing]
    """By scheme. Those of other schemes are kept, so that going back to one is exact."""
    stamp: str
    """That of the deciding vote: a logical clock, then a tie-breaker."""
    revision: str
    """Orders the weighings of one lesson, so that a re-weighting never beats a correction."""
    expired: bool = False
    version: int = 0
    """The local number of the version that wrote it."""
    teacher: Teacher = "admin"
    backers: tuple[str, ...] = ()
    """The names of the first few users who agree on it."""
    is_single: bool = False
    is_move: bool = False

    def is_same_lesson(self, other: "Lesson") -> bool:
        """Whether the weights of one are right for the other."""
        names = ("is_spam", "document", "batch", "teacher", "backers")
        return all(getattr(self, name) == getattr(other, name) for name in names)

    def as_vote(self) -> Vote:
        shared = {name: getattr(self, name) for name in Vote._fields if name in self._fields}
        return Vote(name=voter_name(self.teacher, self.user), **shared)

    def written_by(self, version: "Version") -> "Lesson":
        """The same content, as a newer word on the message than any before."""
        return self._replace(stamp=version.id, revision=version.id, version=version.number)

    def tombstone(self, version: "Version") -> "Lesson":
        return self.written_by(version)._replace(
            is_spam=None,
            document=None,
            taught=version.time,
            user=version.user,
            batch=version.id,
            weighings={},
            expired=version.kind in ("expire", "auto"),
        )


class Version(NamedTuple):
    """One change to the model. Each server numbers them itself; the id is the same on all."""

    number: int
    id: str
    time: float
    kind: VersionKind
    origin: str
    host: str
    user: str | None
    restores: str | None = None
    """For a rollback, the id of the version returned to; empty for the start."""
    is_remote: bool = False
    spam: int = 0
    ham: int = 0
    forgotten: int = 0


def voter_name(teacher: Teacher, user: str | None) -> str:
    return (user or "").casefold() if teacher == "user" else ""


def document_digest(packed: bytes) -> bytes:
    return hashlib.sha256(packed).digest()[:16]


def weighings_from_json(stored: Mapping[str, Any]) -> dict[str, Weighing]:
    return {scheme: _weighing(*values) for scheme, values in stored.items()}


def _weighing(before: Any, weight: Any, size: Any, belief: Any = 1, is_report: Any = 0) -> Weighing:
    return Weighing(
        float(before), tuple(map(int, weight)), int(size), float(belief), bool(is_report)
    )


def record_to_json(record: Lesson | Vote, packed: bytes | None) -> dict[str, Any]:
    fields = record._asdict()
    del fields["version"]
    return fields | {
        "identity": record.identity.hex(),
        "document": record.document and record.document.hex(),
        "text": packed and base64.b64encode(packed).decode(),
    }


def lesson_from_json(record: Mapping[str, Any]) -> tuple[Lesson, bytes | None]:
    """The lesson and its packed text, if that came with it. Raises ValueError if malformed."""
    with _refusing_malformed():
        lesson = Lesson(
            weighings=weighings_from_json(record["weighings"]),
            revision=_stamp(record["revision"]),
            backers=tuple(map(str, record.get("backers", ()))),
            **_shared_fields(record),
        )
        return lesson, _text(record, lesson.document)


def vote_from_json(record: Mapping[str, Any]) -> tuple[Vote, bytes | None]:
    """As `lesson_from_json`."""
    with _refusing_malformed():
        name, is_format_1 = str(record["name"]), bool(record["is_format_1"])
        vote = Vote(name=name, is_format_1=is_format_1, **_shared_fields(record))
        return vote, _text(record, vote.document)


def _shared_fields(record: Mapping[str, Any]) -> dict[str, Any]:
    has_label = record["is_spam"] is not None
    return {
        "identity": bytes.fromhex(record["identity"]),
        "is_spam": bool(record["is_spam"]) if has_label else None,
        "document": bytes.fromhex(record["document"]) if has_label else None,
        "arrived": float(record["arrived"]),
        "taught": float(record["taught"]),
        "user": record["user"] and str(record["user"]),
        "batch": str(record["batch"]),
        "stamp": _stamp(record["stamp"]),
        "expired": bool(record["expired"]),
        "teacher": TEACHERS[TEACHERS.index(record.get("teacher", "admin"))],
        "is_single": bool(record.get("is_single")),
        "is_move": bool(record.get("is_move")),
    }


def _stamp(text: str) -> str:
    int(text, 16)
    return text


def _text(record: Mapping[str, Any], digest: bytes | None) -> bytes | None:
    packed = base64.b64decode(record["text"]) if record["text"] else None
    if packed is not None and document_digest(packed) != digest:
        raise ValueError("a lesson's text does not match its digest")
    return packed


@contextlib.contextmanager
def _refusing_malformed() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"a lesson is malformed: {error!r}") from error


def pack_text(message: Message) -> bytes:
    sender = {
        name: value
        for name, value in message.sender._asdict().items()
        if value and name not in _NOT_KEPT
    }
    fields = message.document._asdict() | {"sender": sender}
    return zlib.compress(json.dumps(fields, ensure_ascii=False).encode(errors="replace"), 1)


class Text:
    """What the journal keeps of a message: its document, and who sent it."""

    def __init__(self, packed: bytes) -> None:
        fields = json.loads(zlib.decompress(packed))
        self._sender, self._of_format_2 = fields.pop("sender", None), fields.pop("origin", None)
        self.document = Document(**fields)

    @cached_property
    def sender(self) -> Sender:
        if self._sender is not None:
            return _sender(self._sender)
        if self._of_format_2 is not None:
            return _sender(format_2.sender_fields(self._of_format_2))
        # Format 1 kept the document alone, which has the header but nothing that proves it.
        return read_sender(message_header(f"{self.document.headers}\n".encode()))


def _sender(stored: dict[str, Any]) -> Sender:
    sender = Sender(**stored)
    return sender._replace(signers=tuple(sender.signers), route=tuple(sender.route))
