"""The dialogue that the proxy and LMTP share: all but the greeting and the replies to DATA."""

import math
from collections.abc import Callable, Mapping
from typing import ClassVar, Generic, TypeVar

from nbmilter.frontends import smtp_codec
from nbmilter.frontends.capacity import Capacity, LimitReached
from nbmilter.frontends.listener import Connection, Listener
from nbmilter.frontends.relay import Relay
from nbmilter.frontends.service import Service
from nbmilter.frontends.smtp_server import SmtpSession, as_typed
from nbmilter.frontends.transaction import RelayedTransaction

T = TypeVar("T", bound=RelayedTransaction)
_OK = b"250 2.0.0 Ok"


def hello_reply(*extensions: bytes) -> bytes:
    lines = [b"250-%s\r\n" % line for line in (b"localhost", *extensions, b"ENHANCEDSTATUSCODES")]
    return b"".join(lines) + b"250 XFORWARD " + b" ".join(smtp_codec.XFORWARD_ATTRIBUTES)


class RelayFrontend(Listener):
    # Even this refusal is temporary: the client may be a Postfix that we were not told about.
    denied = b"421 4.7.0 This client may not use the filter\r\n"
    busy = b"421 4.3.2 Too many connections, try again later\r\n"
    farewell = b"421 4.4.2 Closing the connection, try again later\r\n"

    def __init__(self, service: Service, capacity: Capacity) -> None:
        super().__init__(service, capacity)
        self.relay = Relay()

    async def drain(self, seconds: float) -> None:
        await super().drain(seconds)
        self.relay.close()


class RelaySession(SmtpSession, Generic[T]):
    commands: ClassVar[tuple[str, ...]] = (
        "XFORWARD",
        "MAIL",
        "RCPT",
        "DATA",
        "RSET",
        "NOOP",
        "QUIT",
    )

    def __init__(
        self,
        frontend: RelayFrontend,
        connection: Connection,
        greeting: str,
        begin: Callable[[Service, Relay, smtp_codec.Mailbox, Mapping[bytes, bytes]], T],
    ) -> None:
        super().__init__(frontend, connection, greeting)
        self._frontend = frontend
        self._begin = begin
        self._xforward: dict[bytes, bytes] = {}
        self._transaction: T | None = None

    async def take_message(self, transaction: T) -> None:
        """Read the content, answer it, and `reset`."""
        raise NotImplementedError

    def reset(self) -> None:
        self._end_transaction()
        self._xforward = {}
        super().reset()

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
        return await self.take_message(transaction)

    async def smtp_RSET(self, arg: str | None) -> None:
        self.reset()
        await self.push(_OK)

    async def smtp_NOOP(self, arg: str | None) -> None:
        await self.push(_OK)

    async def smtp_QUIT(self, arg: str | None) -> None:
        self.close_with(b"221 2.0.0 Bye")

    async def greet(self, reply: bytes) -> None:
        self.reset()
        await self.push(reply)

    async def _mail(self, argument: bytes) -> bytes:
        frontend, sender = self._frontend, smtp_codec.read_mailbox(argument[5:])
        self.setback = None
        try:
            frontend.capacity.check_size(sender.declared_size)
        except LimitReached as limit:
            self._end_transaction()
            return self.refusal(limit)
        self._transaction = self._begin(frontend.service, frontend.relay, sender, self._xforward)
        self.connection.expect_silence(math.inf)
        reply = await self._transaction.mail(b"MAIL " + argument)
        if not reply.is_positive:
            self._end_transaction()
        return reply.text

    async def _rcpt(self, transaction: T, argument: bytes) -> bytes:
        try:
            self._frontend.capacity.check_recipients(len(transaction.recipients) + 1)
            self.connection.hold(len(argument))
        except LimitReached as limit:
            return self.refusal(limit)
        self.connection.expect_silence(math.inf)
        reply = await transaction.rcpt(b"RCPT " + argument, smtp_codec.read_mailbox(argument[3:]))
        return reply.text

    async def _answer(self, reply: bytes) -> None:
        if reply.startswith(b"4"):
            self.setback = reply
        await self.push(reply)

    def refusal(self, limit: LimitReached) -> bytes:
        self._frontend.service.report_error("limit", f"{self._frontend.name}: {limit}")
        return limit.reply

    def _end_transaction(self) -> None:
        if self._transaction is not None:
            self._transaction.close()
            self._transaction = None
        self.connection.end_message()
