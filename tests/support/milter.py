"""The MTA's side of the milter protocol, as Postfix speaks it. It shares no code with ours."""

import contextlib
import re
import struct
from dataclasses import dataclass

from tests.support.smtp import connect

_NO_REPLY_FLAGS = {b"C": 0x1000, b"M": 0x4000, b"R": 0x8000, b"T": 0x10000, b"L": 0x80}
_NO_REPLY_FLAGS |= {b"N": 0x40000, b"B": 0x80000}
_NO_END_OF_HEADER, _LEADING_SPACE = 0x40, 0x100000
_EDITS = (b"h", b"i", b"m", b"q", b"-")


def packet(command, payload=b""):
    return struct.pack("!I", len(payload) + 1) + command + payload


def strings(*values):
    return b"".join((v.encode() if isinstance(v, str) else v) + b"\0" for v in values)


@dataclass
class Outcome:
    edits: list
    """The command and payload of each packet before the final one."""
    final: bytes
    """c or a (accept), d (discard), t (try again), r (reject) or y (see `reply`)."""
    reply: bytes

    @property
    def added(self):
        """Inserted header fields by name, as text."""
        fields = (payload[4:].split(b"\0") for command, payload in self.edits if command == b"i")
        return {name.decode(): value.decode().strip() for name, value, _ in fields}


class MilterClient:
    """A closed connection raises OSError."""

    def __init__(self, address, client="192.0.2.1", offer=(6, 0x1FF, 0x1FFFFF), source=None):
        self.socket = connect(address, source)
        self._input = self.socket.makefile("rb")
        self._unsent = [packet(b"O", struct.pack("!III", *offer))]
        self.version, self.actions, self.flags = struct.unpack("!III", self.read()[1][:12])
        family = b"6" if ":" in client else b"4"
        self.event(b"C", strings("client.example.net") + family + b"\x30\x39" + strings(client))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(OSError):
            self.write(b"Q")
            self.flush()
        self.close()

    def close(self):
        self._input.close()
        self.socket.close()

    def write(self, command, payload=b""):
        self._unsent.append(packet(command, payload))

    def flush(self):
        unsent, self._unsent = self._unsent, []
        self.socket.sendall(b"".join(unsent))

    def read(self):
        self.flush()
        length = self._input.read(4)
        if len(length) < 4:
            raise ConnectionError("the milter closed the connection")
        content = self._input.read(struct.unpack("!I", length)[0])
        return content[:1], content[1:]

    def event(self, command, payload=b""):
        """None to go on, or the Outcome that ends the message."""
        self.write(command, payload)
        if self.flags & _NO_REPLY_FLAGS[command]:
            return None
        final, reply = self.read()
        return None if final == b"c" else Outcome([], final, reply.rstrip(b"\0"))

    def begin(self, sender="<sender@example.net>", recipients=("<user@example.org>",), login=None):
        self.write(b"D", b"M" + (strings("{auth_authen}", login) if login else b""))
        events = [
            (b"M", strings(*sender.split())),
            *[(b"R", strings(*r.split())) for r in recipients],
        ]
        return self._events([*events, (b"T", b"")])

    def finish(self, message, queue_id="4AbCdE"):
        """The content of a CRLF message, and its end."""
        header, _, body = message.partition(b"\r\n\r\n")
        events = []
        for field in re.split(rb"\r\n(?![ \t])", header.removesuffix(b"\r\n")):
            name, _, value = field.replace(b"\r\n", b"\n").partition(b":")
            value = value if self.flags & _LEADING_SPACE else value.removeprefix(b" ")
            events.append((b"L", strings(name.rstrip(), value)))
        events += [] if self.flags & _NO_END_OF_HEADER else [(b"N", b"")]
        events += [(b"B", body[at : at + 65535]) for at in range(0, len(body), 65535)]
        if refusal := self._events(events):
            return refusal
        self.write(b"D", b"E" + strings("i", queue_id))
        self.write(b"E")
        edits = []
        while (answer := self.read())[0] in _EDITS:
            edits.append(answer)
        return Outcome(edits, answer[0], answer[1].rstrip(b"\0"))

    def send(self, message, *envelope, queue_id="4AbCdE", **named_envelope):
        outcome = self.begin(*envelope, **named_envelope) or self.finish(message, queue_id)
        self.write(b"A")
        self.write(b"A")
        return outcome

    def _events(self, events):
        return next(filter(None, (self.event(*event) for event in events)), None)
