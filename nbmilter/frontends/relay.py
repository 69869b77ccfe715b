"""The next hop: an SMTP server or a Maildir for the proxy, and Dovecot for LMTP.

A Transaction carries one message, a step at a time, so that the client gets the next hop's own
answer to each. A step that gets no usable answer raises OSError. Only MAIL is ever tried twice,
so no message can go out twice.
"""

import asyncio
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Protocol, Self, cast

from nbmilter.config.values import ListenAddress, MaildirAddress, RelayAddress, UnixAddress
from nbmilter.frontends.disk import write_message
from nbmilter.frontends.smtp_codec import (
    BadReply,
    Reply,
    ReplyReader,
    encode_data,
    read_extensions,
    with_offered_parameters,
    xforward_commands,
)
from nbmilter.store.files import deliver_to_maildir

# An idle connection occupies one of Postfix's smtpd processes.
_KEEP_OPEN_SECONDS = 2.0
_OK = Reply(250, b"250 2.0.0 Ok")
_QUEUE_ID = re.compile(rb"queued as ([\w.-]+)")


class Transaction(Protocol):
    async def mail(self, command: bytes, xforward: Mapping[bytes, bytes]) -> Reply: ...

    async def rcpt(self, command: bytes) -> Reply: ...

    async def data(self, message: bytes) -> Reply:
        """Positive only if the next hop has taken responsibility for the message."""

    def close(self) -> None:
        """Abandons the message, unless it is delivered."""


def queue_id_in(reply: Reply) -> str | None:
    found = _QUEUE_ID.search(reply.text)
    return found[1].decode() if found else None


class SmtpClient(asyncio.Protocol):
    """One connection to an SMTP or LMTP server. Any fault is an OSError."""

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


class Relay:
    """Starts transactions, and keeps connections open between them."""

    def __init__(self) -> None:
        self._idle: dict[SmtpClient, asyncio.TimerHandle] = {}

    def begin(self, address: RelayAddress | ListenAddress) -> Transaction:
        if isinstance(address, MaildirAddress):
            return _MaildirTransaction(address.path)
        return _SmtpTransaction(self, address)

    def keep(self, client: SmtpClient) -> None:
        loop = asyncio.get_running_loop()
        self._idle[client] = loop.call_later(_KEEP_OPEN_SECONDS, self._expire, client)

    def reuse(self, address: ListenAddress) -> SmtpClient | None:
        """The connection used last, so that the others expire when traffic falls."""
        client = next((c for c in reversed(self._idle) if c.address == address), None)
        if client is not None:
            self._idle.pop(client).cancel()
        return client

    def close(self) -> None:
        for client in list(self._idle):
            self._expire(client)

    def _expire(self, client: SmtpClient) -> None:
        self._idle.pop(client).cancel()
        client.close()


class _SmtpTransaction:
    _hello = b"EHLO"

    def __init__(self, relay: Relay, address: ListenAddress) -> None:
        self._relay = relay
        self._address = address
        self._client: SmtpClient | None = None

    async def mail(self, command: bytes, xforward: Mapping[bytes, bytes]) -> Reply:
        self._client = self._relay.reuse(self._address)
        if self._client is not None:
            # The next hop may have dropped or tired of this connection. Only a new one can refuse.
            try:
                if (reply := await self._start(self._client, command, xforward)).is_positive:
                    return reply
            except ConnectionError:
                pass
            self.close()
        self._client = await SmtpClient.connect(self._address, self._hello)
        return await self._start(self._client, command, xforward)

    async def rcpt(self, command: bytes) -> Reply:
        assert self._client is not None
        return _final(await self._client.command(self._suited_to(self._client, command)))

    async def data(self, message: bytes) -> Reply:
        assert self._client is not None
        reply = await _invitation(self._client)
        if reply.code == 354:
            reply = await self._client.send(encode_data(message))
        if reply.is_positive:
            # Only now is the next hop's state known, XFORWARD's included.
            self._relay.keep(self._client)
            self._client = None
        return _final(reply)

    def close(self) -> None:
        if self._client is not None:
            self._client.close()
            self._client = None

    async def _start(
        self, client: SmtpClient, command: bytes, xforward: Mapping[bytes, bytes]
    ) -> Reply:
        """Like Postfix's own client, go on if XFORWARD is refused."""
        introduction = xforward_commands(xforward, client.extensions.get(b"XFORWARD", ()))
        replies = await client.commands([*introduction, self._suited_to(client, command)])
        return _final(replies[-1])

    @staticmethod
    def _suited_to(client: SmtpClient, command: bytes) -> bytes:
        """We offer extensions before we know the next hop, whose 555 would be of our making."""
        return with_offered_parameters(command, client.extensions)


class LmtpDelivery(_SmtpTransaction):
    """In place of `data`: `send`, then `next_reply` for each recipient. It may begin again."""

    _hello = b"LHLO"

    async def send(self, message: bytes, recipient_count: int) -> Reply:
        """The reply to DATA. Unless it is 354, nothing is sent and no more replies follow."""
        assert self._client is not None
        reply = await _invitation(self._client)
        if reply.code != 354:
            return _final(reply)
        self._client.write(encode_data(message), recipient_count)
        self._answered, self._recipient_count = 0, recipient_count
        return reply

    async def next_reply(self) -> Reply:
        assert self._client is not None
        reply = _final(await self._client.reply(self._answered))
        self._answered += 1
        if self._answered == self._recipient_count:
            self._relay.keep(self._client)
            self._client = None
        return reply


async def _invitation(client: SmtpClient) -> Reply:
    reply = await client.command(b"DATA")
    if reply.is_positive:
        raise ConnectionError(f"it answered DATA with {reply}")
    return reply


def _final(reply: Reply) -> Reply:
    if reply.code // 100 == 3:
        raise ConnectionError(f"it answered out of turn with {reply}")
    return reply


class _MaildirTransaction:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def mail(self, command: bytes, xforward: Mapping[bytes, bytes]) -> Reply:
        return _OK

    async def rcpt(self, command: bytes) -> Reply:
        return _OK

    async def data(self, message: bytes) -> Reply:
        name = await write_message(self._folder, lambda: deliver_to_maildir(self._folder, message))
        return Reply(250, b"250 2.0.0 Ok: queued as " + name.encode())

    def close(self) -> None:
        pass
