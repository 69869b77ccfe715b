"""The Received field (RFC 5321 4.4) that Postfix hides from a milter. No sockets.

A message that the milter takes into the quarantine would otherwise lose the record of its origin.
"""

import re
import socket
from dataclasses import dataclass
from email.utils import formatdate

from nbmilter.policy import Envelope

_MAX_NAME = 255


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


def _word(text: str) -> str:
    return re.sub(r"(?a)[^\w.:\[\]-]", "?", text[:_MAX_NAME])
