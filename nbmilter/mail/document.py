"""What is kept of a message for scoring and learning."""

import json
import zlib
from dataclasses import dataclass
from typing import NamedTuple, Self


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
        return cls(**json.loads(zlib.decompress(packed)))


@dataclass(frozen=True, slots=True)
class Message:
    document: Document
    identity: bytes
    """16 bytes, the same for the copy on the wire and the delivered one."""
    message_id: str
    is_gtube: bool


@dataclass(frozen=True, slots=True)
class Site:
    """What this site adds to mail, and the reader therefore ignores."""

    own_hosts: tuple[str, ...] = ()
    subject_tag: str | None = None


class Example(NamedTuple):
    document: Document
    is_spam: bool
