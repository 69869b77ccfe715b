"""What the journal keeps of a message: its document, and who sent it."""

import json
import zlib
from functools import cached_property

from nbmilter.mail.document import Document, Message, Origin
from nbmilter.mail.header import message_header
from nbmilter.mail.origin import read_origin

_NOT_KEPT = ("recipients", "answers")


def pack_text(message: Message) -> bytes:
    origin = {
        name: value
        for name, value in message.origin._asdict().items()
        if value and name not in _NOT_KEPT
    }
    fields = message.document._asdict() | {"origin": origin}
    return zlib.compress(json.dumps(fields, ensure_ascii=False).encode(errors="replace"), 1)


def origin_in(document: Document) -> Origin:
    return read_origin(message_header(f"{document.headers}\n".encode()))


class Text:
    def __init__(self, packed: bytes) -> None:
        fields = json.loads(zlib.decompress(packed))
        self._origin = fields.pop("origin", None)
        self.document = Document(**fields)

    @cached_property
    def origin(self) -> Origin:
        """A document that was stored alone still has its header, but nothing that proves it."""
        if self._origin is None:
            return origin_in(self.document)
        return Origin(**self._origin | {"signers": tuple(self._origin.get("signers", ()))})
