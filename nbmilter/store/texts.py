"""What the journal keeps of a message: its document, and who sent it."""

import json
import zlib
from functools import cached_property
from typing import Any

from nbmilter.message.document import Document, Message, Sender
from nbmilter.message.domains import in_ascii, organisation
from nbmilter.message.header import message_header
from nbmilter.message.sender import read_sender

_NOT_KEPT = ("addressees", "answers")


def pack_text(message: Message) -> bytes:
    sender = {
        name: value
        for name, value in message.sender._asdict().items()
        if value and name not in _NOT_KEPT
    }
    fields = message.document._asdict() | {"sender": sender}
    return zlib.compress(json.dumps(fields, ensure_ascii=False).encode(errors="replace"), 1)


class Text:
    def __init__(self, packed: bytes) -> None:
        fields = json.loads(zlib.decompress(packed))
        self._sender, self._of_format_2 = fields.pop("sender", None), fields.pop("origin", None)
        self.document = Document(**fields)

    @cached_property
    def sender(self) -> Sender:
        if self._sender is not None:
            return _sender(self._sender)
        if self._of_format_2 is not None:
            return _without_route(dict(self._of_format_2))
        # Format 1 kept the document alone, which has the header but nothing that proves it.
        return read_sender(message_header(f"{self.document.headers}\n".encode()))


def _sender(stored: dict[str, Any]) -> Sender:
    sender = Sender(**stored)
    return sender._replace(signers=tuple(sender.signers), route=tuple(sender.route))


def _without_route(stored: dict[str, Any]) -> Sender:
    """Format 2 noted no route, so its lessons speak for any, unless others signed for a failure."""
    stored["address"] = in_ascii(stored.pop("author", ""))
    stored["signers"] = list(map(organisation, stored.get("signers", ())))
    if stored.get("proof") == "failed":
        stored["route"] = stored["signers"]
    return _sender(stored)
