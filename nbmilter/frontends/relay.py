"""The next hop: an SMTP server or a Maildir for the proxy, and Dovecot for LMTP.

A Transaction carries one message, a step at a time, so that the client gets the next hop's own
answer to each. A step that gets no usable answer raises OSError. Only MAIL is ever tried twice,
so no message can go out twice.
"""

import asyncio
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from nbmilter.config.values import ListenAddress, MaildirAddress, RelayAddress
from nbmilter.frontends.disk import write_message
from nbmilter.frontends.smtp_client import SmtpClient
from nbmilter.frontends.smtp_codec import (
    Reply,
    encode_data,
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
