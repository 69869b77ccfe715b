"""The SMTP proxy, for Postfix's `content_filter` and `smtpd_proxy_filter`.

250 to a message means that the next hop has it, or that it is on our disk. Every fault and limit
of ours is a 4xx. A 5xx is the reject action or the next hop's own, and is given only while the
sender is still waiting: once Postfix has queued a message, a 5xx would make it bounce.
"""

import asyncio
import dataclasses
import functools
import math
from collections.abc import Mapping

from nbmilter.frontends import handoff
from nbmilter.frontends.listener import Connection, LimitReached
from nbmilter.frontends.pipeline import (
    TRY_AGAIN,
    Arrival,
    Outcome,
    filter_message,
    trap_recipients,
    with_verdict,
)
from nbmilter.frontends.received import (
    is_from_before_the_queue,
    sasl_login,
    topmost_received,
)
from nbmilter.frontends.relay import Relay, queue_id_in
from nbmilter.frontends.relay_session import (
    RelayedTransaction,
    RelayFrontend,
    RelaySession,
    hello_reply,
)
from nbmilter.frontends.service import FilterService
from nbmilter.frontends.smtp_codec import Reply, SmtpPath
from nbmilter.policy import Envelope, Verdict, is_left_alone

# Without DSN, Postfix reports success early. Without SMTPUTF8, or given a SIZE limit, it bounces.
_EHLO_REPLY = hello_reply(b"PIPELINING", b"SIZE", b"8BITMIME", b"SMTPUTF8", b"DSN")


class ProxyTransaction(RelayedTransaction):
    name = "proxy"

    def __init__(
        self,
        service: FilterService,
        relay: Relay,
        sender: SmtpPath,
        xforward: Mapping[bytes, bytes],
        *,
        said_helo: bool = False,
    ) -> None:
        super().__init__(service, sender, xforward)
        self._said_helo = said_helo
        self._next_hop = relay.begin(service.config.proxy.relay)

    async def mail(self, command: bytes) -> Reply:
        return self._softened(await super().mail(command))

    async def rcpt(self, command: bytes, recipient: SmtpPath) -> Reply:
        return self._softened(await super().rcpt(command, recipient))

    async def data(self, raw: bytes, *, is_queued: bool) -> bytes:
        service, login = self._service, sasl_login(raw, self._origin.queue_id)
        envelope = dataclasses.replace(self._envelope(login), is_queued=is_queued)
        envelope = handoff.at_the_door(service.config, raw, envelope)
        if trap_recipients(service.config, envelope) != self._traps:
            # A reload has changed who gets the message, and RCPT cannot be taken back.
            return TRY_AGAIN
        arrival = Arrival(
            raw,
            envelope,
            self._sender.parameters,
            self._recipient_options,
            is_submitted=login is not None,
        )
        outcome = await filter_message(
            service, "proxy", arrival, lambda verdict: self._relay(raw, envelope, verdict)
        )
        return outcome.reply

    @property
    def comes_from_a_queue(self) -> bool:
        """Postfix names the queue id of mail from a client. Of any mail, it states the size.

        After HELO it can do neither. Before the queue it says EHLO, and names the client.
        """
        if self._origin.client or self._origin.queue_id:
            return self._origin.queue_id is not None
        return self._said_helo or any(each.startswith("SIZE=") for each in self._sender.parameters)

    def is_queued(self, raw: bytes) -> bool:
        return self.comes_from_a_queue or not self._is_sender_waiting(raw)

    def _is_sender_waiting(self, raw: bytes) -> bool:
        """Only two cases show that. All else counts as queued, which at worst costs a rejection."""
        if received := topmost_received(raw):
            return bool(self._xforward) and is_from_before_the_queue(received)
        return True  # It has passed no server.

    @property
    def _looks_for_logins(self) -> bool:
        """Sites with `skip_authenticated` alone count on the proxy to score all that it gets."""
        config = self._service.config
        return config.policy.leave_outbound or bool(config.authentication.own_domains)

    async def _relay(self, raw: bytes, envelope: Envelope, verdict: Verdict) -> Outcome:
        config = self._service.config
        if not is_left_alone(config, envelope):
            seal = handoff.seal_for_lmtp(config, verdict, raw, envelope)
            raw = with_verdict(config, verdict, raw, more_fields=seal)
        reply = await self._ask(self._next_hop.data(raw))
        if reply.is_positive:
            return Outcome("delivered", reply.text, queue_id_in(reply))
        if not self.has_failed:
            self._report(f"it refused the message with {reply}")
        return Outcome("failed", (reply.as_temporary() if envelope.is_queued else reply).text)

    def _softened(self, reply: Reply) -> Reply:
        if reply.code < 500 or not self.comes_from_a_queue:
            return reply
        self._report(f"it answered {reply}; the message stays in Postfix's queue")
        return reply.as_temporary()


class ProxyFrontend(RelayFrontend):
    name = "proxy"

    def open_session(self, connection: Connection) -> asyncio.Protocol:
        return _Session(self, connection, "ESMTP nbmilter", ProxyTransaction)


class _Session(RelaySession[ProxyTransaction]):
    commands = ("HELO", "EHLO", *RelaySession.commands)

    async def smtp_HELO(self, hostname: str | None) -> None:
        self._begin = functools.partial(ProxyTransaction, said_helo=True)
        await self.greet(b"250 localhost")

    async def smtp_EHLO(self, hostname: str | None) -> None:
        self._begin = ProxyTransaction
        await self.greet(_EHLO_REPLY)

    async def take_message(self, transaction: ProxyTransaction) -> None:
        reply = await self._data(transaction)
        self.reset()
        await self.push(reply)
        self.flush()

    async def _data(self, transaction: ProxyTransaction) -> bytes:
        try:
            raw = await self.read_message()
            is_queued = transaction.is_queued(raw)
            self._frontend.capacity.check_size(len(raw), is_queued=is_queued)
        except LimitReached as limit:
            return self.refusal(limit)
        self.connection.expect_silence(math.inf)
        return await transaction.data(raw, is_queued=is_queued)
