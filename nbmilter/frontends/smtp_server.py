"""The adapter to aiosmtpd, and the only module that knows its private attributes.

aiosmtpd supplies the command loop. The commands are a subclass's, because its own refuse or
rewrite ordinary mail: long lines, DSN parameters, unusual addresses.
"""

import asyncio
import contextlib
import logging
import math
import traceback
from collections.abc import Iterable
from typing import ClassVar

from aiosmtpd.smtp import SMTP

from nbmilter.frontends import smtp_codec
from nbmilter.frontends.listener import Connection, LimitReached, Listener
from nbmilter.frontends.pipeline import TRY_AGAIN

_MAX_UNSENT_REPLIES = 16
_WHOLE_BUFFER = 2**30

# aiosmtpd would log every command.
logging.getLogger("mail.log").setLevel(logging.ERROR)


class SmtpSession(SMTP):
    """One client of an SMTP or LMTP front end. A subclass has `smtp_VERB` for each command."""

    commands: ClassVar[tuple[str, ...]]
    command_size_limit = line_length_limit = smtp_codec.MAX_COMMAND

    def __init__(self, listener: Listener, connection: Connection, greeting: str) -> None:
        super().__init__(
            handler=self,
            hostname="localhost",
            ident=greeting,
            enable_SMTPUTF8=True,
            loop=asyncio.get_running_loop(),
        )
        self.command_size_limits = dict.fromkeys(self.commands, smtp_codec.MAX_COMMAND)
        self.connection = connection
        self.setback: bytes | None = None
        """The last 4xx. Commands pipelined behind it get it too, rather than a 503."""
        self._listener = listener
        self._is_reading_data = False
        self._unsent: list[bytes] = []

    def reset(self) -> None:
        """Abandon the message in progress. Also called after a fault, and when the client goes."""
        self.setback = None
        self.connection.end_message()

    @property
    def is_out_of_step(self) -> bool:
        """Whether a fault now must end the session, lest content be taken for commands."""
        return self._is_reading_data

    async def push(self, status: str | bytes) -> None:
        """Replies to pipelined commands go out together (RFC 2920 3.2)."""
        if isinstance(status, str):  # aiosmtpd's own, which may quote the client.
            status = smtp_codec.one_line(status.encode())
        self._unsent.append(status + b"\r\n")
        self.connection.heard()
        if b"\n" not in self._unread or len(self._unsent) > _MAX_UNSENT_REPLIES:
            self.flush()
            await self._writer.drain()

    def flush(self) -> None:
        if self._unsent:
            self.connection.send(b"".join(self._unsent))
            self._unsent.clear()

    def send_now(self, replies: list[bytes]) -> None:
        self._unsent += (reply + b"\r\n" for reply in replies)
        self.flush()

    def close_with(self, reply: bytes) -> None:
        self.transport = None  # Ends aiosmtpd's loop before it reads another command.
        self.send_now([reply])
        self.connection.transport.close()

    async def read_message(self) -> bytes:
        """Invites the content. Raises LimitReached only once it has ended, as SMTP requires."""
        await self.push(b"354 End data with <CR><LF>.<CR><LF>")
        self.flush()
        reader, rest = smtp_codec.DataReader(), None
        self._is_reading_data = True
        try:
            while rest is None:
                chunk = await self._read_chunk()
                rest = reader.feed(chunk)
                # Perhaps only its header will show that it was queued.
                self._listener.capacity.check_size(reader.size, is_queued=True)
                self.connection.hold(len(chunk))
        except LimitReached:
            reader.discard()
            self.connection.release()
            while rest is None:
                rest = reader.feed(await self._read_chunk())
            self._end_data(rest)
            raise
        self._end_data(rest)
        return reader.take_message()

    async def _read_chunk(self) -> bytes:
        if chunk := await self._reader.read(_WHOLE_BUFFER):
            return chunk
        raise ConnectionResetError

    def _end_data(self, rest: bytes) -> None:
        # The buffer is empty, so pipelined commands go back in order.
        self._reader.feed_data(rest)
        self._is_reading_data = False

    @property
    def _unread(self) -> bytearray:
        return self._reader._buffer  # type: ignore[attr-defined,no-any-return]

    def __dir__(self) -> Iterable[str]:
        """aiosmtpd finds its commands by dir(). This leaves out AUTH and VRFY, and is quick."""
        return [f"smtp_{command}" for command in self.commands]

    def _reset_timeout(self, duration: float | None = None) -> None:
        """aiosmtpd's timer would run through DATA. The Listener's idle time applies instead."""
        if self._timeout_handle is None:
            super()._reset_timeout(math.inf)

    def data_received(self, data: bytes) -> None:
        self.connection.heard()
        super().data_received(data)

    def eof_received(self) -> bool:
        return False  # aiosmtpd would keep the socket of a client that leaves before the greeting.

    def connection_lost(self, error: Exception | None) -> None:
        # A session refers to itself, so it lasts until a garbage collection, which may be far off.
        # It must not keep the error or its cancelled task, whose tracebacks hold the message.
        super().connection_lost(None)
        self._handler_coroutine = None
        self._unread.clear()
        self.reset()
        self.connection.closed()

    async def handle_exception(self, error: Exception) -> str:
        """Must not raise: aiosmtpd would answer 500, and Postfix would bounce the message."""
        traceback.clear_frames(error.__traceback__)  # Frees the message, should memory be short.
        with contextlib.suppress(Exception):
            self._listener.service.report_error("internal", f"{self._listener.name}: {error!r}")
        try:
            self.reset()
            self.setback = TRY_AGAIN
            if self.is_out_of_step:
                self.close_with(TRY_AGAIN)
        except Exception:
            self.transport = None
            self.connection.transport.abort()
        return TRY_AGAIN.decode()


def as_typed(argument: str | None) -> bytes:
    """The bytes of a command's argument, which aiosmtpd has decoded."""
    return (argument or "").encode(errors="surrogateescape")
