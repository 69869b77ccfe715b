"""What is kept of a message for scoring and learning."""

import json
import zlib
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

Proof = Literal["unknown", "passed", "unproven", "failed"]
"""Of the From address. `failed` is DMARC's word, and `unproven` any other check without a pass."""


class Document(NamedTuple):
    """Decoded, normalised and capped fields. The journal stores these, so fields are only added."""

    headers: str = ""
    """A line for each header field other than Received and Subject, with its name."""
    received: str = ""
    """A line for each of the oldest Received fields, newest first."""
    subject: str = ""
    text: str = ""
    """What a reader sees: a line for each text part."""
    html: str = ""
    """The tags of the HTML parts, after a little of any text that they hide."""
    links: str = ""
    """Each web address once, without its scheme."""
    parts: str = ""
    """The type and name of each MIME part, attachments included."""

    def pack(self) -> bytes:
        return zlib.compress(json.dumps(self._asdict(), ensure_ascii=False).encode(), 1)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Also from a lesson's text, which holds more."""
        stored = json.loads(zlib.decompress(packed))
        return cls(*(stored.get(name, "") for name in cls._fields))


class Origin(NamedTuple):
    """Who is writing. Addresses are in lower case. Lessons store it, so fields are only added."""

    author: str = ""
    """The From address."""
    name: str = ""
    proof: Proof = "unknown"
    signers: tuple[str, ...] = ()
    reply_to: str = ""
    list_id: str = ""
    list_address: str = ""
    """Where members post. A newsletter has none."""
    is_bulk: bool = False
    is_forwarded: bool = False
    is_automatic: bool = False
    """A bounce, a vacation reply or the like."""
    recipients: tuple[str, ...] = ()
    """The first few in To."""
    answers: tuple[str, ...] = ()
    """The Message-IDs that it refers to, the nearest first."""

    @property
    def domain(self) -> str:
        return self.author.rpartition("@")[2]


_NOBODY = Origin()


@dataclass(frozen=True, slots=True)
class Message:
    document: Document
    identity: bytes
    """16 bytes, the same for the copy on the wire and the delivered one."""
    message_id: str
    is_gtube: bool
    origin: Origin = _NOBODY
    is_mail: bool = True
    """Anything can be scored, but only mail is learned."""


@dataclass(frozen=True, slots=True)
class Site:
    """What this site adds to mail, and the reader therefore ignores."""

    own_hosts: tuple[str, ...] = ()
    subject_tag: str | None = None
    trusted: tuple[str, ...] = ()
    """The ids under which its verifiers write Authentication-Results."""


class Example(NamedTuple):
    document: Document
    is_spam: bool
