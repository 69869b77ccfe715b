"""Take out the messages that someone has forwarded as attachments.

Each is cut from the covering mail's bytes, so it is the same message as the one first delivered.
"""

from nbmilter.message.decoding import decode_transfer
from nbmilter.message.filter_traces import unwrap_report
from nbmilter.message.header import message_header
from nbmilter.reading.mime import MESSAGE_TYPES, Part, find_parts
from nbmilter.sources.mbox import without_mbox_framing

_MESSAGE_TYPES = (*MESSAGE_TYPES, b"application/vnd.ms-outlook")


def attached_messages(raw: bytes) -> list[bytes]:
    """What is attached to those messages in turn stays part of them."""
    raw = unwrap_report(raw)
    messages = []
    bounce = None
    for part in find_parts(raw, message_header(raw), opens_messages=False):
        if bounce and part.depth > bounce.depth:
            continue  # A bounce returns the user's own mail.
        is_bounce = part.parameters.get(b"report-type", b"").lower() == b"delivery-status"
        bounce = part if is_bounce else None
        if part.media_type in _MESSAGE_TYPES or part.name.lower().endswith((".eml", ".msg")):
            messages.append(_message_in(raw, part))
    return messages


def _message_in(raw: bytes, part: Part) -> bytes:
    # RFC 2046 5.1.1: the line end before a boundary belongs to the boundary.
    content = raw[part.start : part.end].removesuffix(b"\r")
    if part.encoding in (b"base64", b"quoted-printable"):
        content = decode_transfer(content.replace(b"\r\n", b"\n"), part.encoding)
    return without_mbox_framing(content.lstrip(b"\r\n"))
