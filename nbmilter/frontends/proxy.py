"""The SMTP proxy, for Postfix's `content_filter` and `smtpd_proxy_filter`."""

import asyncio
import math

from nbmilter.frontends.capacity import LimitReached
from nbmilter.frontends.listener import Connection, Listener
from nbmilter.frontends.proxy_transaction import ProxyTransaction
from nbmilter.frontends.relay_session import RelayFrontend, RelaySession, hello_reply

# Without DSN, Postfix reports success early. Without SMTPUTF8, or given a SIZE limit, it bounces.
_EHLO_REPLY = hello_reply(b"PIPELINING", b"SIZE", b"8BITMIME", b"SMTPUTF8", b"DSN")


class ProxyFrontend(RelayFrontend, Listener):  # Listener was released as a direct base.
    name = "proxy"

    def open_session(self, connection: Connection) -> asyncio.Protocol:
        return _Session(self, connection, "ESMTP nbmilter", ProxyTransaction)


class _Session(RelaySession[ProxyTransaction]):
    commands = ("HELO", "EHLO", *RelaySession.commands)

    async def smtp_HELO(self, hostname: str | None) -> None:
        await self.greet(b"250 localhost")

    async def smtp_EHLO(self, hostname: str | None) -> None:
        await self.greet(_EHLO_REPLY)

    async def take_message(self, transaction: ProxyTransaction) -> None:
        reply = await self._data(transaction)
        self.reset()
        await self.push(reply)
        self.flush()

    async def _data(self, transaction: ProxyTransaction) -> bytes:
        try:
            raw = await self.read_message()
        except LimitReached as limit:
            return self.refusal(limit)
        self.connection.expect_silence(math.inf)
        return await transaction.data(raw)
