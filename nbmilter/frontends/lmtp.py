"""The LMTP server (RFC 2033), between Postfix and Dovecot."""

import asyncio
import math
import socket

from nbmilter.frontends.capacity import LimitReached
from nbmilter.frontends.listener import Connection
from nbmilter.frontends.lmtp_transaction import LmtpTransaction
from nbmilter.frontends.relay_session import RelayFrontend, RelaySession, hello_reply
from nbmilter.store.seal_key import make_seal_key

# No DSN: Dovecot sends no notices, so Postfix must go on sending them itself.
_LHLO_REPLY = hello_reply(b"PIPELINING", b"SIZE", b"8BITMIME", b"SMTPUTF8")


class LmtpFrontend(RelayFrontend):
    name = "lmtp"

    async def start(self, listener: socket.socket) -> None:
        try:
            make_seal_key(self.service.config)
        except OSError as error:
            detail = f"no seal key, so LMTP cannot tell what the milter has seen: {error}"
            self.service.report_error("store", detail)
        await super().start(listener)

    def open_session(self, connection: Connection) -> asyncio.Protocol:
        return _Session(self, connection, "LMTP nbmilter", LmtpTransaction)


class _Session(RelaySession[LmtpTransaction]):
    commands = ("LHLO", *RelaySession.commands)
    _owes_replies = False

    async def smtp_LHLO(self, hostname: str | None) -> None:
        await self.greet(_LHLO_REPLY)

    @property
    def is_out_of_step(self) -> bool:
        """One 451 would leave the client waiting for the other recipients' replies."""
        return self._owes_replies

    async def take_message(self, transaction: LmtpTransaction) -> None:
        """Each reply goes as soon as those before it have, so that a crash repeats few copies."""
        self._owes_replies = True
        try:
            raw = await self.read_message()
        except LimitReached as limit:
            self.send_now([self.refusal(limit)] * len(transaction.recipients))
        else:
            self.connection.expect_silence(math.inf)
            waiting, answered = {}, 0
            async for place, reply in transaction.data(raw):
                waiting[place] = reply.text
                while answered in waiting:
                    self.send_now([waiting.pop(answered)])
                    answered += 1
        self._owes_replies = False
        self.reset()
