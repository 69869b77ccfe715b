"""The SMTP proxy, for Postfix's `content_filter` and `smtpd_proxy_filter`."""

import asyncio
import math

from nbmilter.frontends import smtp_codec
from nbmilter.frontends.capacity import Capacity, LimitReached
from nbmilter.frontends.listener import Connection, Listener
from nbmilter.frontends.proxy_transaction import ProxyTransaction
from nbmilter.frontends.relay import Relay
from nbmilter.frontends.service import Service
from nbmilter.frontends.smtp_server import SmtpSession, as_typed

# Without DSN, Postfix reports success early. Without SMTPUTF8, or given a SIZE limit, it bounces.
_EHLO_REPLY = (
    b"250-localhost\r\n250-PIPELINING\r\n250-SIZE\r\n250-8BITMIME\r\n250-SMTPUTF8\r\n250-DSN\r\n"
    b"250-ENHANCEDSTATUSCODES\r\n250 XFORWARD " + b" ".join(smtp_codec.XFORWARD_ATTRIBUTES)
)
_OK = b"250 2.0.0 Ok"


class ProxyFrontend(Listener):
    name = "proxy"
    # Even this refusal is temporary: the client may be a Postfix that we were not told about.
    denied = b"421 4.7.0 This client may not use the filter\r\n"
    busy = b"421 4.3.2 Too many connections, try again later\r\n"
    farewell = b"421 4.4.2 Closing the connection, try again later\r\n"

    def __init__(self, service: Service, capacity: Capacity) -> None:
        super().__init__(service, capacity)
        self.relay = Relay()

    def open_session(self, connection: Connection) -> asyncio.Protocol:
        return _Session(self, connection)

    async def drain(self, seconds: float) -> None:
        await super().drain(seconds)
        self.relay.close()


class _Session(SmtpSession):
    commands = ("HELO", "EHLO", "XFORWARD", "MAIL", "RCPT", "DATA", "RSET", "NOOP", "QUIT")

    def __init__(self, frontend: ProxyFrontend, connection: Connection) -> None:
        super().__init__(frontend, connection, "ESMTP nbmilter")
        self._frontend = frontend
        self._xforward: dict[bytes, bytes] = {}
        self._transaction: ProxyTransaction | None = None

    def reset(self) -> None:
        self._end_transaction()
        self._xforward = {}
        super().reset()

    async def smtp_HELO(self, hostname: str | None) -> None:
        await self._greet(b"250 localhost")

    async def smtp_EHLO(self, hostname: str | None) -> None:
        await self._greet(_EHLO_REPLY)

    async def smtp_XFORWARD(self, arg: str | None) -> None:
        if self._transaction is not None:
            return await self.push(b"503 5.5.1 XFORWARD comes before MAIL")
        self._xforward |= smtp_codec.read_xforward(as_typed(arg))
        return await self.push(_OK)

    async def smtp_MAIL(self, arg: str | None) -> None:
        argument = as_typed(arg)
        if self._transaction is not None:
            await self.push(b"503 5.5.1 Nested MAIL command")
        elif argument[:5].upper() != b"FROM:":
            await self.push(b"501 5.5.4 Syntax: MAIL FROM:<address>")
        elif self.connection.begin_message():
            await self._answer(await self._mail(argument))

    async def smtp_RCPT(self, arg: str | None) -> None:
        argument = as_typed(arg)
        if self._transaction is None or self._transaction.has_failed:
            await self.push(self.setback or b"503 5.5.1 Send MAIL first")
        elif argument[:3].upper() != b"TO:":
            await self.push(b"501 5.5.4 Syntax: RCPT TO:<address>")
        else:
            await self._answer(await self._rcpt(self._transaction, argument))

    async def smtp_DATA(self, arg: str | None) -> None:
        transaction = self._transaction
        if transaction is None or transaction.has_failed or not transaction.recipients:
            return await self.push(self.setback or b"503 5.5.1 No recipient was accepted")
        reply = await self._data(transaction)
        self.reset()
        await self.push(reply)
        return self.flush()

    async def smtp_RSET(self, arg: str | None) -> None:
        self.reset()
        await self.push(_OK)

    async def smtp_NOOP(self, arg: str | None) -> None:
        await self.push(_OK)

    async def smtp_QUIT(self, arg: str | None) -> None:
        self.close_with(b"221 2.0.0 Bye")

    async def _greet(self, reply: bytes) -> None:
        self.reset()
        await self.push(reply)

    async def _mail(self, argument: bytes) -> bytes:
        frontend, sender = self._frontend, smtp_codec.read_mailbox(argument[5:])
        self.setback = None
        try:
            frontend.capacity.check_size(sender.declared_size)
        except LimitReached as limit:
            self._end_transaction()
            return self._refusal(limit)
        self._transaction = ProxyTransaction(
            frontend.service, frontend.relay, sender, self._xforward
        )
        self.connection.expect_silence(math.inf)
        reply = await self._transaction.mail(b"MAIL " + argument)
        if not reply.is_positive:
            self._end_transaction()
        return reply.text

    async def _rcpt(self, transaction: ProxyTransaction, argument: bytes) -> bytes:
        try:
            self._frontend.capacity.check_recipients(len(transaction.recipients) + 1)
            self.connection.hold(len(argument))
        except LimitReached as limit:
            return self._refusal(limit)
        self.connection.expect_silence(math.inf)
        reply = await transaction.rcpt(b"RCPT " + argument, smtp_codec.read_mailbox(argument[3:]))
        return reply.text

    async def _data(self, transaction: ProxyTransaction) -> bytes:
        try:
            raw = await self.read_message()
        except LimitReached as limit:
            return self._refusal(limit)
        self.connection.expect_silence(math.inf)
        return await transaction.data(raw)

    async def _answer(self, reply: bytes) -> None:
        if reply.startswith(b"4"):
            self.setback = reply
        await self.push(reply)

    def _refusal(self, limit: LimitReached) -> bytes:
        self._frontend.service.report_error("limit", f"proxy: {limit}")
        return limit.reply

    def _end_transaction(self) -> None:
        if self._transaction is not None:
            self._transaction.close()
            self._transaction = None
        self.connection.end_message()
