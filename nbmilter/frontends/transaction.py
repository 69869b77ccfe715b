"""What the proxy and LMTP share of one message: MAIL and RCPT go to the next hop as they come."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Mapping
from typing import ClassVar

from nbmilter.config.schema import LmtpSettings, ProxySettings
from nbmilter.frontends.pipeline import silenced
from nbmilter.frontends.received import was_sent_with_sasl
from nbmilter.frontends.relay import Transaction
from nbmilter.frontends.service import FrontendName, Service
from nbmilter.frontends.smtp_codec import Mailbox, Reply, bare_ip_address, forwarded_value
from nbmilter.policy import Envelope

NEXT_HOP_FAILED = Reply(451, b"451 4.4.1 The filter's next hop is not available, try again later")
# Worded as Postfix words it, so that nothing marks the address as a trap.
_TRAP_ACCEPTED = Reply(250, b"250 2.1.5 Ok")


class RelayedTransaction:
    name: ClassVar[FrontendName]
    _next_hop: Transaction

    def __init__(self, service: Service, sender: Mailbox, xforward: Mapping[bytes, bytes]) -> None:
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

    async def rcpt(self, command: bytes, recipient: Mailbox) -> Reply:
        alone = dataclasses.replace(self._origin, recipients=(recipient.address,))
        if silenced(self._service.config, alone):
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
    def _settings(self) -> ProxySettings | LmtpSettings:
        settings: ProxySettings | LmtpSettings = getattr(self._service.config, self.name)
        return settings

    @property
    def _looks_for_logins(self) -> bool:
        return True

    def _envelope(self, raw: bytes) -> Envelope:
        # A login that shows only now must not turn a trap, which RCPT has settled, into a person.
        may_have_login = self._looks_for_logins and not self._traps
        is_authenticated = may_have_login and was_sent_with_sasl(raw, self._origin.queue_id)
        return dataclasses.replace(
            self._origin, recipients=tuple(self.recipients), authenticated=is_authenticated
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
