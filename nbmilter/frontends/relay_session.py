"""What the proxy and LMTP share: the whole dialogue but for the greeting and the replies to DATA.

MAIL and RCPT go to the next hop as they come, so that the client gets its answers.
"""

import asyncio
import dataclasses
import math
from collections.abc import Awaitable, Callable, Mapping
from typing import ClassVar, Generic, TypeVar

from nbmilter.config.schema import LmtpSettings, ProxySettings
from nbmilter.frontends.listener import Capacity, Connection, LimitReached, Listener
from nbmilter.frontends.pipeline import trap_recipients
from nbmilter.frontends.relay import Relay, Transaction
from nbmilter.frontends.service import FilterService, FrontendName
from nbmilter.frontends.smtp_codec import (
    XFORWARD_ATTRIBUTES,
    Reply,
    SmtpPath,
    bare_ip_address,
    forwarded_value,
    read_path,
    read_xforward,
)
from nbmilter.frontends.smtp_server import SmtpSession, as_typed
from nbmilter.policy import Envelope

NEXT_HOP_FAILED = Reply(451, b"451 4.4.1 The filter's next hop is not available, try again later")
_OK = b"250 2.0.0 Ok"
# Worded as Postfix words it, so that nothing marks the address as a trap.
_TRAP_ACCEPTED = Reply(250, b"250 2.1.5 Ok")


class RelayedTransaction:
    name: ClassVar[FrontendName]
    _next_hop: Transaction

    def __init__(
        self, service: FilterService, sender: SmtpPath, xforward: Mapping[bytes, bytes]
    ) -> None:
        self.recipients: list[str] = []
        """Those that the next hop has accepted, and the traps, of which it is not told."""
        self.has_failed = False
        """The next hop is lost, so no further step may be taken."""
        self._service = service
        self._sender = sender
        self._xforward = xforward
        self._traps: set[str] = set()
        self._recipient_options: dict[str, tuple[str, ...]] = {}
        self._address = self._settings.relay
        client = forwarded_value(xforward, b"ADDR")
        self._origin = Envelope(
            sender.address,
            client=client and bare_ip_address(client),
            queue_id=forwarded_value(xforward, b"IDENT"),
        )

    async def mail(self, command: bytes) -> Reply:
        return await self._ask(self._next_hop.mail(command, self._xforward))

    async def rcpt(self, command: bytes, recipient: SmtpPath) -> Reply:
        alone = dataclasses.replace(self._origin, recipients=(recipient.address,))
        if trap_recipients(self._service.config, alone):
            self._traps.add(recipient.address)
            reply = _TRAP_ACCEPTED
        else:
            reply = await self._ask(self._next_hop.rcpt(command))
        if reply.is_positive:
            self.recipients.append(recipient.address)
            self._recipient_options[recipient.address] = recipient.parameters
        return reply

    def close(self) -> None:
        self._next_hop.close()

    @property
    def comes_from_a_queue(self) -> bool:
        """Then a refusal ends in a bounce: at once if it is permanent, or else after some days."""
        return True

    @property
    def _settings(self) -> ProxySettings | LmtpSettings:
        settings: ProxySettings | LmtpSettings = getattr(self._service.config, self.name)
        return settings

    @property
    def _looks_for_logins(self) -> bool:
        return True

    def _envelope(self, login: str | None) -> Envelope:
        """`login` is as `sasl_login` gives it."""
        # A login that shows only now must not turn a trap, which RCPT has settled, into a person.
        may_have_login = self._looks_for_logins and not self._traps
        return dataclasses.replace(
            self._origin,
            recipients=tuple(self.recipients),
            authenticated=may_have_login and login is not None,
            reported_login=login or None,
        )

    async def _ask(self, step: Awaitable[Reply]) -> Reply:
        seconds = self._settings.relay_timeout
        try:
            async with asyncio.timeout(seconds):
                return await step
        except OSError as error:
            self.has_failed = True
            self._next_hop.close()
            self._report(
                str(error) or f"no answer within {self.name}.relay_timeout ({seconds:g} s)"
            )
            return NEXT_HOP_FAILED

    def _report(self, problem: str) -> None:
        queue_id = self._origin.queue_id or "NOQUEUE"
        self._service.report_error("relay", f"{queue_id}: next hop {self._address}: {problem}")


T = TypeVar("T", bound=RelayedTransaction)


def hello_reply(*extensions: bytes) -> bytes:
    lines = [b"250-%s\r\n" % line for line in (b"localhost", *extensions, b"ENHANCEDSTATUSCODES")]
    return b"".join(lines) + b"250 XFORWARD " + b" ".join(XFORWARD_ATTRIBUTES)


class RelayFrontend(Listener):
    # Even this refusal is temporary: the client may be a Postfix that we were not told about.
    denied = b"421 4.7.0 This client may not use the filter\r\n"
    busy = b"421 4.3.2 Too many connections, try again later\r\n"
    farewell = b"421 4.4.2 Closing the connection, try again later\r\n"

    def __init__(self, service: FilterService, capacity: Capacity) -> None:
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
        begin: Callable[[FilterService, Relay, SmtpPath, Mapping[bytes, bytes]], T],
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
        self._xforward |= read_xforward(as_typed(arg))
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
        frontend, sender = self._frontend, read_path(argument[5:])
        self.setback = None
        self._transaction = self._begin(frontend.service, frontend.relay, sender, self._xforward)
        try:
            is_queued = self._transaction.comes_from_a_queue
            frontend.capacity.check_size(sender.declared_size, is_queued=is_queued)
        except LimitReached as limit:
            self._end_transaction()
            return self.refusal(limit)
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
        reply = await transaction.rcpt(b"RCPT " + argument, read_path(argument[3:]))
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
