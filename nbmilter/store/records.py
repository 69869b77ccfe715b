"""The journal's records, and the JSON form in which backups and the cluster carry them."""

import base64
import hashlib
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from nbmilter.classifiers.protocol import Weight

VersionKind = Literal["learn", "forget", "undo", "rollback", "rebuild", "import", "expire"]


class Weighing(NamedTuple):
    """What one model made of one lesson."""

    log_odds_before: float
    weight: Weight
    generation_size: int
    """How many lessons were re-weighted together, or 0 for a lesson weighed on its own."""


class Entry(NamedTuple):
    """All that is known of one message. A newer entry for the same identity replaces it whole."""

    identity: bytes
    is_spam: bool | None
    """None is a tombstone: the message was forgotten, or it expired."""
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
    """Orders lessons across servers: a logical clock, then a tie-breaker."""
    revision: str
    """Orders the weighings of one lesson, so that a re-weighting never beats a correction."""
    expired: bool = False
    version: int = 0
    """The local number of the version that wrote it."""

    def written_by(self, version: "Version") -> "Entry":
        """The same content, as a newer word on the message than any before."""
        return self._replace(stamp=version.id, revision=version.id, version=version.number)

    def tombstone(self, version: "Version") -> "Entry":
        return self.written_by(version)._replace(
            is_spam=None,
            document=None,
            taught=version.time,
            user=version.user,
            batch=version.id,
            weighings={},
            expired=version.kind == "expire",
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


def document_digest(packed: bytes) -> bytes:
    return hashlib.sha256(packed).digest()[:16]


def weighings_from_json(stored: Mapping[str, Any]) -> dict[str, Weighing]:
    return {
        scheme: Weighing(float(before), tuple(map(int, weight)), int(size))
        for scheme, (before, weight, size) in stored.items()
    }


def entry_to_json(entry: Entry, packed: bytes | None) -> dict[str, Any]:
    record = entry._asdict()
    del record["version"]
    return record | {
        "identity": entry.identity.hex(),
        "document": entry.document and entry.document.hex(),
        "text": packed and base64.b64encode(packed).decode(),
    }


def entry_from_json(record: Mapping[str, Any]) -> tuple[Entry, bytes | None]:
    """The entry and its packed text, if that came with it. Raises ValueError if malformed."""
    try:
        is_lesson = record["is_spam"] is not None
        entry = Entry(
            identity=bytes.fromhex(record["identity"]),
            is_spam=bool(record["is_spam"]) if is_lesson else None,
            document=bytes.fromhex(record["document"]) if is_lesson else None,
            arrived=float(record["arrived"]),
            taught=float(record["taught"]),
            user=record["user"] and str(record["user"]),
            batch=str(record["batch"]),
            weighings=weighings_from_json(record["weighings"]),
            stamp=str(record["stamp"]),
            revision=str(record["revision"]),
            expired=bool(record["expired"]),
        )
        packed = record["text"] and base64.b64decode(record["text"])
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"a lesson is malformed: {error!r}") from error
    if packed is not None and document_digest(packed) != entry.document:
        raise ValueError("a lesson's text does not match its digest")
    return entry, packed
