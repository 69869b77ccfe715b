"""Postfix's own Received field (RFC 5321 4.4). No sockets.

Postfix hides it from a milter, so we write one for mail that the milter takes into the quarantine.
It shows it to the proxy and to LMTP, for which it is the only word of a SASL login. The field also
tells whether the message has been in the queue, since it has an id only then.
"""

import itertools
import re
import socket
from dataclasses import dataclass
from email.utils import formatdate

from nbmilter.message.header import header_end
from nbmilter.policy import Envelope

_MAX_NAME = 255
_BY_POSTFIX = re.compile(rb"\n\tby \S+ \([^()\n]*\) with (\w+) id (\w+)")
_LOGIN = re.compile(rb"\t\(Authenticated sender: (.{1,320})\)\r?")
_RECEIVED = re.compile(rb"(?mi)^Received:.*(?:\n[ \t].*)*")
_WITHOUT_ID = re.compile(rb"\n\tby \S+ \([^()\n]*\) with \w+(?:;|\r\n\tfor )")
_HOPS_SEARCHED = 3


@dataclass(slots=True)
class Hop:
    """The names on a connection to the MTA. The client chooses the first two."""

    helo: str = ""
    client_name: str = ""
    server_name: str = ""


def received_field(hop: Hop, envelope: Envelope) -> str:
    """In Postfix's layout, so that other programs can read it and we do not learn it."""
    # Postfix names a client that has no host name by its address in brackets.
    name = "unknown" if hop.client_name[:1] in ("", "[") else _word(hop.client_name)
    client = _word(envelope.client or "")
    address = f" [IPv6:{client}]" if ":" in client else f" [{client}]" if client else ""
    protocol = "ESMTPA" if envelope.authenticated else "SMTP"
    queue_id = f" id {_word(envelope.queue_id)}" if envelope.queue_id else ""
    server = _word(hop.server_name or socket.gethostname())
    return (
        f"Received: from {_word(hop.helo) or name} ({name}{address})\r\n"
        f"\tby {server} (Postfix, nbmilter quarantine) with {protocol}{queue_id};\r\n"
        f"\t{formatdate(localtime=True)}\r\n"
    )


def sasl_login(raw: bytes, queue_id: str | None) -> str | None:
    """None unless the field with this queue id tells of a login (RFC 3848).

    It is empty without `smtpd_sasl_authenticated_header`, under which Postfix names it in the line
    before `by`. A sender cannot know the id in time, and any field of theirs is below Postfix's.
    """
    hops = _BY_POSTFIX.finditer(raw, 0, header_end(raw)) if queue_id else ()
    latest = itertools.islice(hops, _HOPS_SEARCHED)
    hop = next((each for each in latest if each[2].decode() == queue_id), None)
    if not (hop and hop[1].endswith((b"SMTPA", b"SMTPSA"))):
        return None
    named = _LOGIN.fullmatch(raw, raw.rfind(b"\n", 0, hop.start()) + 1, hop.start())
    return named[1].decode(errors="replace") if named else ""


def topmost_received(raw: bytes) -> bytes | None:
    found = _RECEIVED.search(raw, 0, header_end(raw))
    return found[0] if found else None


def is_from_before_the_queue(received: bytes) -> bool:
    """Whether Postfix wrote the field for `smtpd_proxy_filter`."""
    return bool(_WITHOUT_ID.search(received))


def was_queued_by(server_name: str, raw: bytes) -> bool:
    """Whether one of the last hops was through this server's queue."""
    hops = itertools.islice(_BY_POSTFIX.finditer(raw, 0, header_end(raw)), _HOPS_SEARCHED)
    return any(hop[0].split()[1] == server_name.encode() for hop in hops)


def _word(text: str) -> str:
    return re.sub(r"(?a)[^\w.:\[\]-]", "?", text[:_MAX_NAME])
