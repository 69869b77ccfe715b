"""The LMTP server (RFC 2033), between Postfix and Dovecot.

A message is read and scored once, and each recipient gets a copy. 250 for a recipient means that
Dovecot has their copy, or that it is on our disk. A 5xx is Dovecot's own. Every fault and limit of
ours is a 4xx.
"""

import asyncio
import dataclasses
import math
import socket
from collections.abc import Mapping
from functools import partial

from nbmilter.frontends import handoff
from nbmilter.frontends.listener import Connection, LimitReached
from nbmilter.frontends.pipeline import Arrival, Outcome, Outcomes, Places, outcomes, with_verdict
from nbmilter.frontends.received import sasl_login
from nbmilter.frontends.relay import LmtpDelivery, Relay
from nbmilter.frontends.relay_session import (
    NEXT_HOP_FAILED,
    RelayedTransaction,
    RelayFrontend,
    RelaySession,
    hello_reply,
)
from nbmilter.frontends.service import FilterService
from nbmilter.frontends.smtp_codec import Reply, SmtpPath
from nbmilter.policy import Verdict, is_left_alone

# No DSN: Dovecot sends no notices, so Postfix must go on sending them itself.
_LHLO_REPLY = hello_reply(b"PIPELINING", b"SIZE", b"8BITMIME", b"SMTPUTF8")


class LmtpTransaction(RelayedTransaction):
    name = "lmtp"
    _next_hop: LmtpDelivery

    def __init__(
        self,
        service: FilterService,
        relay: Relay,
        sender: SmtpPath,
        xforward: Mapping[bytes, bytes],
    ) -> None:
        super().__init__(service, sender, xforward)
        self._next_hop = LmtpDelivery(relay, service.config.lmtp.relay)
        self._mail_command = b""
        self._rcpt_commands: list[bytes] = []

    async def mail(self, command: bytes) -> Reply:
        self._mail_command = command
        return await super().mail(command)

    async def rcpt(self, command: bytes, recipient: SmtpPath) -> Reply:
        reply = await super().rcpt(command, recipient)
        if reply.is_positive:
            self._rcpt_commands.append(command)
        return reply

    def data(self, raw: bytes) -> Outcomes:
        login = sasl_login(raw, self._origin.queue_id)
        envelope = dataclasses.replace(self._envelope(login), is_queued=True)
        arrival = Arrival(raw, envelope, self._sender.parameters, is_for_mailboxes=True)
        arrival = handoff.at_delivery(self._service.config, arrival)
        return outcomes(self._service, "lmtp", arrival, partial(self._deliver, arrival))

    async def _deliver(self, arrival: Arrival, verdict: Verdict, places: Places) -> Outcomes:
        config, copy = self._service.config, arrival.raw
        if not is_left_alone(config, arrival.envelope):
            copy = with_verdict(config, verdict, copy)
        announced = [n for n, each in enumerate(self.recipients) if each not in self._traps]
        refusals = {} if places == announced else await self._announce(places)
        for place, refusal in refusals.items():
            yield [place], _outcome(refusal)
        accepted = [place for place in places if place not in refusals]
        if not accepted:
            return
        invitation = await self._ask(self._next_hop.send(copy, len(accepted)))
        for place in accepted:
            if invitation.code != 354:
                yield [place], _outcome(invitation)
            elif self.has_failed:
                yield [place], _outcome(NEXT_HOP_FAILED)
            else:
                yield [place], _outcome(await self._ask(self._next_hop.next_reply()))

    async def _announce(self, places: Places) -> dict[int, Reply]:
        """Begin again with only these recipients. Returns the replies to those that are refused."""
        self._next_hop.close()
        reply = NEXT_HOP_FAILED if self.has_failed else await self.mail(self._mail_command)
        if not reply.is_positive:
            return dict.fromkeys(places, reply)
        refusals: dict[int, Reply] = {}
        for place in places:
            reply = await self._ask(self._next_hop.rcpt(self._rcpt_commands[place]))
            if self.has_failed:
                return dict.fromkeys(places, reply) | refusals
            if not reply.is_positive:
                refusals[place] = reply
        return refusals


def _outcome(reply: Reply) -> Outcome:
    return Outcome("delivered" if reply.is_positive else "failed", reply.text)


class LmtpFrontend(RelayFrontend):
    name = "lmtp"

    async def start(self, listener: socket.socket) -> None:
        try:
            handoff.make_seal_key(self.service.config)
        except OSError as error:
            detail = f"no seal key, so LMTP cannot tell what the milter has seen: {error}"
            self.service.report_error("store", detail)
        await super().start(listener)

    def open_session(self, connection: Connection) -> asyncio.Protocol:
        return _Session(self, connection, "LMTP nbmilter", LmtpTransaction)


class _Session(RelaySession[LmtpTransaction]):
    commands = ("LHLO", *RelaySession.commands)
    _owes_replies = False

    async def smtp_LHLO(self, hostname: str | None) -> None:
        await self.greet(_LHLO_REPLY)

    @property
    def is_out_of_step(self) -> bool:
        """One 451 would leave the client waiting for the other recipients' replies."""
        return self._owes_replies

    async def take_message(self, transaction: LmtpTransaction) -> None:
        """Each reply goes as soon as those before it have, so that a crash repeats few copies."""
        self._owes_replies = True
        try:
            raw = await self.read_message()
        except LimitReached as limit:
            self.send_now([self.refusal(limit)] * len(transaction.recipients))
        else:
            self.connection.expect_silence(math.inf)
            waiting: dict[int, bytes] = {}
            answered = 0
            async for places, outcome in transaction.data(raw):
                waiting |= dict.fromkeys(places, outcome.reply)
                while answered in waiting:
                    self.send_now([waiting.pop(answered)])
                    answered += 1
        self._owes_replies = False
        self.reset()
