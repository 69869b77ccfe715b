"""A sink that keeps no mail, only the ledger, and that can be told to misbehave."""

import contextlib
import functools
import re
import threading
from collections import deque
from dataclasses import dataclass

from tests.support.smtp import HANG_UP, STALL, Sink

_ADDRESS = re.compile(rb"<(.*?)>")


@dataclass(frozen=True)
class Misbehaviour:
    """At a stage of the dialogue, give this reply, or HANG_UP, or STALL until the fault ends.

    Stages: CONNECT, MAIL, RCPT, DATA, BODY (content has begun to arrive), END (all of it has), and
    STORED (the message is kept, and only the 250 remains to be sent). Bounces are let through.
    """

    stage: str
    reply: object
    only_recipient: str | None = None


class _Envelope(threading.local):
    """The sink gives each connection a thread."""

    sender = None
    recipients = ()


class NextHop(Sink):
    def __init__(self, ledger):
        super().__init__()
        self.ledger = ledger
        self.deliveries = self.commands = deque(maxlen=0)
        self.script = {"MAIL": self._mail, "RCPT": self._rcpt, "DATA": self._data, "END": self._end}
        self.script |= {stage: functools.partial(self._at, stage) for stage in ("CONNECT", "BODY")}
        self._misbehaviour = None
        self._behaving = threading.Event()
        self._envelope = _Envelope()

    @contextlib.contextmanager
    def misbehaving(self, misbehaviour):
        self._behaving.clear()
        self._misbehaviour = misbehaviour
        try:
            yield
        finally:
            self._misbehaviour = None
            self._behaving.set()

    def _at(self, stage, _line):
        return self._unusual_reply(stage, ())

    def _unusual_reply(self, stage, recipients):
        fault = self._misbehaviour
        if fault is None or fault.stage != stage or self._envelope.sender == "":
            return None
        if fault.only_recipient and fault.only_recipient not in recipients:
            return None
        if fault.reply is STALL:
            self._behaving.wait()
            return HANG_UP
        if recipients and isinstance(fault.reply, bytes) and fault.reply.startswith(b"5"):
            self.ledger.note_refusal(self._envelope.sender, recipients)
        return fault.reply

    def _mail(self, line):
        if self._misbehaviour and self._misbehaviour.stage == "CONNECT":
            return HANG_UP  # Or connections that are kept open would escape the fault.
        envelope = self._envelope
        envelope.sender, envelope.recipients = _ADDRESS.search(line)[1].decode(), []
        letter = self.ledger.find(envelope.sender)
        if reply := self._unusual_reply("MAIL", letter.recipients if letter else ()):
            envelope.sender = None
        return reply

    def _rcpt(self, line):
        if self._envelope.sender is None:
            return b"503 5.5.1 Need MAIL"
        address = _ADDRESS.search(line)[1].decode()
        if not (reply := self._unusual_reply("RCPT", [address])):
            self._envelope.recipients.append(address)
        return reply

    def _data(self, _line):
        if not self._envelope.recipients:
            return b"554 5.5.1 No valid recipients"
        return self._unusual_reply("DATA", self._envelope.recipients)

    def _end(self, content):
        envelope = self._envelope
        recipients = envelope.recipients
        if answered_over_lmtp := self.current.rcpts:
            recipients = [_ADDRESS.search(answered_over_lmtp[0])[1].decode()]
        if reply := self._unusual_reply("END", recipients):
            return reply
        self.ledger.note_arrival(envelope.sender, recipients, content)
        return self._unusual_reply("STORED", ())
