"""One message through the proxy: each step returns the reply for the client.

250 to the message means that the next hop or the quarantine has it, or that it was for traps
alone. A 5xx is the next hop's own, or the reject action.
Every fault and limit of ours is a 4xx.
"""

import asyncio
from collections.abc import Awaitable, Mapping

from nbmilter.frontends import actions
from nbmilter.frontends.pipeline import Arrival, Outcome, filter_message, silenced
from nbmilter.frontends.relay import Relay, queue_id_in
from nbmilter.frontends.service import Service
from nbmilter.frontends.smtp_codec import Mailbox, Reply, bare_ip_address, forwarded_value
from nbmilter.policy import Envelope, Verdict

_NEXT_HOP_FAILED = Reply(451, b"451 4.4.1 The filter's next hop is not available, try again later")
# Worded as Postfix words it, so that nothing marks the address as a trap.
_TRAP_ACCEPTED = Reply(250, b"250 2.1.5 Ok")


class ProxyTransaction:
    def __init__(
        self, service: Service, relay: Relay, sender: Mailbox, xforward: Mapping[bytes, bytes]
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
        self._address = service.config.proxy.relay
        self._next_hop = relay.begin(self._address)

    async def mail(self, command: bytes) -> Reply:
        return await self._ask(self._next_hop.mail(command, self._xforward))

    async def rcpt(self, command: bytes, recipient: Mailbox) -> Reply:
        if silenced(self._service.config, Envelope(recipients=(recipient.address,))):
            self._traps.add(recipient.address)
            reply = _TRAP_ACCEPTED
        else:
            reply = await self._ask(self._next_hop.rcpt(command))
        if reply.is_positive:
            self.recipients.append(recipient.address)
            self._recipient_options[recipient.address] = recipient.parameters
        return reply

    async def data(self, raw: bytes) -> bytes:
        service, envelope = self._service, self._envelope()
        if silenced(service.config, envelope) != self._traps:
            # A reload has changed who gets the message, and RCPT cannot be taken back.
            return actions.TRY_AGAIN
        arrival = Arrival(raw, envelope, self._sender.parameters, self._recipient_options)
        outcome = await filter_message(
            service, "proxy", arrival, lambda verdict: self._relay(raw, verdict)
        )
        return outcome.reply

    def close(self) -> None:
        self._next_hop.close()

    async def _relay(self, raw: bytes, verdict: Verdict) -> Outcome:
        config = self._service.config
        reply = await self._ask(self._next_hop.data(actions.stamp(config, verdict, raw)))
        if reply.is_positive:
            return Outcome("delivered", reply.text, queue_id_in(reply))
        if not self.has_failed:
            self._report(f"it refused the message with {reply}")
        return Outcome("failed", reply.text)

    def _envelope(self) -> Envelope:
        # XFORWARD says nothing of SASL, and a header that does could be forged.
        client = forwarded_value(self._xforward, b"ADDR")
        return Envelope(
            self._sender.address,
            tuple(self.recipients),
            client and bare_ip_address(client),
            queue_id=forwarded_value(self._xforward, b"IDENT"),
        )

    async def _ask(self, step: Awaitable[Reply]) -> Reply:
        seconds = self._service.config.proxy.relay_timeout
        try:
            async with asyncio.timeout(seconds):
                return await step
        except OSError as error:
            self.has_failed = True
            self._next_hop.close()
            self._report(str(error) or f"no answer within proxy.relay_timeout ({seconds:g} s)")
            return _NEXT_HOP_FAILED

    def _report(self, problem: str) -> None:
        queue_id = forwarded_value(self._xforward, b"IDENT") or "NOQUEUE"
        self._service.report_error("relay", f"{queue_id}: next hop {self._address}: {problem}")
