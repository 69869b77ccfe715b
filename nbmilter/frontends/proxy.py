"""The SMTP proxy, for Postfix's `content_filter` and `smtpd_proxy_filter`.

aiosmtpd supplies the command loop. The commands are ours, because its own refuse or rewrite
ordinary mail: long lines, DSN parameters, unusual addresses.
"""

import asyncio
import logging
import math
from collections.abc import Iterable

from aiosmtpd.smtp import SMTP

from nbmilter.frontends import actions, smtp_codec
from nbmilter.frontends.capacity import Capacity, LimitReached
from nbmilter.frontends.listener import Connection, Listener
from nbmilter.frontends.proxy_transaction import ProxyTransaction
from nbmilter.frontends.relay import Relay
from nbmilter.frontends.service import Service

_COMMANDS = ("HELO", "EHLO", "XFORWARD", "MAIL", "RCPT", "DATA", "RSET", "NOOP", "QUIT")
# Without DSN, Postfix reports success early. Without SMTPUTF8, or given a SIZE limit, it bounces.
_EHLO_REPLY = (
    b"250-localhost\r\n250-PIPELINING\r\n250-SIZE\r\n250-8BITMIME\r\n250-SMTPUTF8\r\n250-DSN\r\n"
    b"250-ENHANCEDSTATUSCODES\r\n250 XFORWARD " + b" ".join(smtp_codec.XFORWARD_ATTRIBUTES)
)
_OK = b"250 2.0.0 Ok"
_MAX_UNSENT_REPLIES = 16
_WHOLE_BUFFER = 2**30

# aiosmtpd would log every command.
logging.getLogger("mail.log").setLevel(logging.ERROR)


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


class _Session(SMTP):
    command_size_limit = line_length_limit = smtp_codec.MAX_COMMAND

    def __init__(self, frontend: ProxyFrontend, connection: Connection) -> None:
        super().__init__(
            handler=self,
            hostname="localhost",
            ident="ESMTP nbmilter",
            enable_SMTPUTF8=True,
            loop=asyncio.get_running_loop(),
        )
        self.command_size_limits = dict.fromkeys(_COMMANDS, smtp_codec.MAX_COMMAND)
        self._frontend = frontend
        self._connection = connection
        self._xforward: dict[bytes, bytes] = {}
        self._transaction: ProxyTransaction | None = None
        self._setback: bytes | None = None
        """The last 4xx. Commands pipelined behind it get it too, rather than a 503."""
        self._is_reading_data = False
        self._unsent: list[bytes] = []

    def __dir__(self) -> Iterable[str]:
        """aiosmtpd finds its commands by dir(). This leaves out AUTH and VRFY, and is quick."""
        return [f"smtp_{command}" for command in _COMMANDS]

    def _reset_timeout(self, duration: float | None = None) -> None:
        """aiosmtpd's timer would run through DATA. The Listener's idle time applies instead."""
        if self._timeout_handle is None:
            super()._reset_timeout(math.inf)

    def data_received(self, data: bytes) -> None:
        self._connection.heard()
        super().data_received(data)

    def eof_received(self) -> bool:
        return False  # aiosmtpd would keep the socket of a client that leaves before the greeting.

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._reset()
        self._connection.closed()

    async def push(self, status: str | bytes) -> None:
        """Replies to pipelined commands go out together (RFC 2920 3.2)."""
        if isinstance(status, str):  # aiosmtpd's own, which may quote the client.
            status = smtp_codec.one_line(status.encode())
        self._unsent.append(status + b"\r\n")
        self._connection.heard()
        is_last_command = b"\n" not in self._reader._buffer  # type: ignore[attr-defined]
        if is_last_command or len(self._unsent) > _MAX_UNSENT_REPLIES:
            self._flush()
            await self._writer.drain()

    async def handle_exception(self, error: Exception) -> str:
        self._frontend.service.report_error("internal", f"proxy: {error!r}")
        self._reset()
        self._setback = actions.TRY_AGAIN
        if self._is_reading_data:
            # The rest of the message must not be taken for commands.
            self._close_with(actions.TRY_AGAIN)
        return actions.TRY_AGAIN.decode()

    async def smtp_HELO(self, hostname: str | None) -> None:
        await self._greet(b"250 localhost")

    async def smtp_EHLO(self, hostname: str | None) -> None:
        await self._greet(_EHLO_REPLY)

    async def smtp_XFORWARD(self, arg: str | None) -> None:
        if self._transaction is not None:
            return await self.push(b"503 5.5.1 XFORWARD comes before MAIL")
        self._xforward |= smtp_codec.read_xforward(_as_typed(arg))
        return await self.push(_OK)

    async def smtp_MAIL(self, arg: str | None) -> None:
        argument = _as_typed(arg)
        if self._transaction is not None:
            await self.push(b"503 5.5.1 Nested MAIL command")
        elif argument[:5].upper() != b"FROM:":
            await self.push(b"501 5.5.4 Syntax: MAIL FROM:<address>")
        elif self._connection.begin_message():
            await self._answer(await self._mail(argument))

    async def smtp_RCPT(self, arg: str | None) -> None:
        argument = _as_typed(arg)
        if self._transaction is None or self._transaction.has_failed:
            await self.push(self._setback or b"503 5.5.1 Send MAIL first")
        elif argument[:3].upper() != b"TO:":
            await self.push(b"501 5.5.4 Syntax: RCPT TO:<address>")
        else:
            await self._answer(await self._rcpt(self._transaction, argument))

    async def smtp_DATA(self, arg: str | None) -> None:
        transaction = self._transaction
        if transaction is None or transaction.has_failed or not transaction.recipients:
            return await self.push(self._setback or b"503 5.5.1 No recipient was accepted")
        await self.push(b"354 End data with <CR><LF>.<CR><LF>")
        self._flush()
        try:
            raw = await self._read_message()
        except LimitReached as limit:
            reply = self._refusal(limit)
        else:
            self._connection.expect_silence(math.inf)
            reply = await transaction.data(raw)
        self._reset()
        await self.push(reply)
        return self._flush()

    async def smtp_RSET(self, arg: str | None) -> None:
        self._reset()
        await self.push(_OK)

    async def smtp_NOOP(self, arg: str | None) -> None:
        await self.push(_OK)

    async def smtp_QUIT(self, arg: str | None) -> None:
        self._close_with(b"221 2.0.0 Bye")

    async def _greet(self, reply: bytes) -> None:
        self._reset()
        await self.push(reply)

    async def _mail(self, argument: bytes) -> bytes:
        frontend, sender = self._frontend, smtp_codec.read_mailbox(argument[5:])
        self._setback = None
        try:
            frontend.capacity.check_size(sender.declared_size)
        except LimitReached as limit:
            self._end_transaction()
            return self._refusal(limit)
        self._transaction = ProxyTransaction(
            frontend.service, frontend.relay, sender, self._xforward
        )
        self._connection.expect_silence(math.inf)
        reply = await self._transaction.mail(b"MAIL " + argument)
        if not reply.is_positive:
            self._end_transaction()
        return reply.text

    async def _rcpt(self, transaction: ProxyTransaction, argument: bytes) -> bytes:
        try:
            self._frontend.capacity.check_recipients(len(transaction.recipients) + 1)
            self._connection.hold(len(argument))
        except LimitReached as limit:
            return self._refusal(limit)
        self._connection.expect_silence(math.inf)
        reply = await transaction.rcpt(b"RCPT " + argument, smtp_codec.read_mailbox(argument[3:]))
        return reply.text

    async def _read_message(self) -> bytes:
        """Reads to the end of the message even if a limit refuses it, as SMTP requires."""
        reader, refusal, rest = smtp_codec.DataReader(), None, None
        self._is_reading_data = True
        while rest is None:
            chunk = await self._reader.read(_WHOLE_BUFFER)
            if not chunk:
                raise ConnectionResetError
            rest = reader.feed(chunk)
            if refusal is None:
                try:
                    self._frontend.capacity.check_size(reader.size)
                    self._connection.hold(len(chunk))
                except LimitReached as limit:
                    refusal = limit
                    reader.discard()
                    self._connection.release()
        # The buffer is empty, so pipelined commands go back in order.
        self._reader.feed_data(rest)
        self._is_reading_data = False
        if refusal is not None:
            raise refusal
        return reader.take_message()

    async def _answer(self, reply: bytes) -> None:
        if reply.startswith(b"4"):
            self._setback = reply
        await self.push(reply)

    def _refusal(self, limit: LimitReached) -> bytes:
        self._frontend.service.report_error("limit", f"proxy: {limit}")
        return limit.reply

    def _end_transaction(self) -> None:
        if self._transaction is not None:
            self._transaction.close()
            self._transaction = None
        self._connection.end_message()

    def _reset(self) -> None:
        self._end_transaction()
        self._xforward, self._setback = {}, None

    def _flush(self) -> None:
        if self._unsent:
            self._connection.send(b"".join(self._unsent))
            self._unsent.clear()

    def _close_with(self, reply: bytes) -> None:
        self._unsent.append(reply + b"\r\n")
        self._flush()
        self._connection.transport.close()
        self.transport = None  # Ends aiosmtpd's loop before it reads another command.


def _as_typed(argument: str | None) -> bytes:
    return (argument or "").encode(errors="surrogateescape")
