"""One connection to an SMTP or LMTP server: send lines, await replies. Any fault is an OSError."""

import asyncio
from collections.abc import Iterable
from typing import Self, cast

from nbmilter.config.values import ListenAddress, UnixAddress
from nbmilter.frontends.smtp_codec import BadReply, Reply, ReplyReader, read_extensions


class SmtpClient(asyncio.Protocol):
    def __init__(self, address: ListenAddress) -> None:
        self.address = address
        self.extensions: dict[bytes, list[bytes]] = {}
        self._reader = ReplyReader()
        self._progress = asyncio.Event()
        self._expect(1)

    @classmethod
    async def connect(cls, address: ListenAddress, hello: bytes = b"EHLO") -> Self:
        loop = asyncio.get_running_loop()
        if isinstance(address, UnixAddress):
            opening = loop.create_unix_connection(lambda: cls(address), str(address.path))
        else:
            opening = loop.create_connection(lambda: cls(address), address.host, address.port)
        _, client = await opening
        try:
            await client._introduce(hello)
        except BaseException:
            client.close()
            raise
        return client

    async def command(self, line: bytes) -> Reply:
        return await self.send([line + b"\r\n"])

    async def commands(self, lines: list[bytes]) -> list[Reply]:
        if b"PIPELINING" not in self.extensions:
            return [await self.command(line) for line in lines]
        await self.send([b"\r\n".join(lines) + b"\r\n"], reply_count=len(lines))
        return self._replies

    async def send(self, data: Iterable[bytes], reply_count: int = 1) -> Reply:
        """Returns the last reply."""
        self.write(data, reply_count)
        return await self._last_reply()

    def write(self, data: Iterable[bytes], reply_count: int) -> None:
        if self._transport.is_closing():
            raise ConnectionError("it closed the connection")
        self._expect(reply_count)
        self._transport.writelines(data)

    async def reply(self, index: int) -> Reply:
        """One of the replies to the last `write`, even if the connection has failed since."""
        while len(self._replies) <= index:
            if self._outcome.done():
                raise ConnectionError(self._outcome.result())
            self._progress.clear()
            await self._progress.wait()
        return self._replies[index]

    def close(self) -> None:
        """With a reply outstanding, drop what is unsent: half a message is never delivered."""
        if not self._transport.is_closing() and len(self._replies) == self._expected:
            self._transport.write(b"QUIT\r\n")
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            replies = self._reader.feed(data)
        except BadReply as error:
            self._fail(str(error))
            return
        for reply in replies:
            # A reply that nobody awaits could later pass for the acceptance of a message.
            if reply.code == 421 or self._outcome.done():
                self._fail(f"it answered {reply}")
                return
            self._replies.append(reply)
            self._progress.set()
            if len(self._replies) == self._expected:
                self._outcome.set_result(None)

    def connection_lost(self, error: Exception | None) -> None:
        self._fail(str(error or "it closed the connection"))

    async def _introduce(self, hello: bytes) -> None:
        reply = await self._last_reply()
        if reply.is_positive:
            reply = await self.command(hello + b" localhost")
            if reply.is_positive:
                self.extensions = read_extensions(reply)
            elif reply.code >= 500 and hello == b"EHLO":
                reply = await self.command(b"HELO localhost")
        if not reply.is_positive:
            raise ConnectionError(f"it greeted us with {reply}")

    def _expect(self, reply_count: int) -> None:
        self._expected = reply_count
        self._replies: list[Reply] = []
        self._outcome: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()

    async def _last_reply(self) -> Reply:
        if problem := await self._outcome:
            raise ConnectionError(problem)
        return self._replies[-1]

    def _fail(self, problem: str) -> None:
        self._transport.abort()
        self._progress.set()
        if not self._outcome.done():
            self._outcome.set_result(problem)
