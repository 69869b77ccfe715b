"""One message through the proxy: each step returns the reply for the client.

250 to the message means that the next hop or the quarantine has it. A 5xx is the next hop's own,
or the reject action. Every fault and limit of ours is a 4xx.
"""

import asyncio
from collections.abc import Awaitable, Mapping

from nbmilter.frontends import actions
from nbmilter.frontends.relay import Relay, queue_id_in
from nbmilter.frontends.service import Service
from nbmilter.frontends.smtp_codec import Mailbox, Reply, bare_ip_address, forwarded_value
from nbmilter.policy import Envelope

_NEXT_HOP_FAILED = Reply(451, b"451 4.4.1 The filter's next hop is not available, try again later")


class ProxyTransaction:
    def __init__(
        self, service: Service, relay: Relay, sender: Mailbox, xforward: Mapping[bytes, bytes]
    ) -> None:
        self.recipients: list[str] = []
        """Those that the next hop has accepted."""
        self.has_failed = False
        """The next hop is lost, so no further step may be taken."""
        self._service = service
        self._sender = sender
        self._xforward = xforward
        self._address = service.config.proxy.relay
        self._next_hop = relay.begin(self._address)

    async def mail(self, command: bytes) -> Reply:
        return await self._ask(self._next_hop.mail(command, self._xforward))

    async def rcpt(self, command: bytes, recipient: Mailbox) -> Reply:
        reply = await self._ask(self._next_hop.rcpt(command))
        if reply.is_positive:
            self.recipients.append(recipient.address)
        return reply

    async def data(self, raw: bytes) -> bytes:
        service, envelope = self._service, self._envelope()
        scan = service.scan(raw, envelope)
        verdict = scan.verdict
        if verdict.action == "reject":
            service.record("proxy", scan, envelope)
            return actions.rejection(service.config)
        if verdict.action == "quarantine":
            self._next_hop.close()
            options = self._sender.parameters
            stored_as = await actions.quarantine(service, verdict, raw, envelope, options)
            if stored_as is None:
                return actions.TRY_AGAIN
            service.record("proxy", scan, envelope, stored_as)
            # The reply may reach the sender, who is not told that the message looks like spam.
            return b"250 2.0.0 Ok: queued as " + stored_as.encode()
        reply = await self._ask(self._next_hop.data(actions.stamp(service.config, verdict, raw)))
        if reply.is_positive:
            service.record("proxy", scan, envelope, queue_id_in(reply))
        elif not self.has_failed:
            self._report(f"it refused the message with {reply}")
        return reply.text

    def close(self) -> None:
        self._next_hop.close()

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
