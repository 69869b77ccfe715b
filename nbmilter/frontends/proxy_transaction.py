"""One message through the proxy: each step returns the reply for the client.

250 to the message means that the next hop or the quarantine has it, or that it was for traps
alone. A 5xx is the next hop's own, or the reject action.
Every fault and limit of ours is a 4xx.
"""

from collections.abc import Mapping

from nbmilter.frontends import actions, handoff
from nbmilter.frontends.pipeline import Arrival, Outcome, filter_message, silenced
from nbmilter.frontends.relay import Relay, queue_id_in
from nbmilter.frontends.service import Service
from nbmilter.frontends.smtp_codec import Mailbox
from nbmilter.frontends.transaction import RelayedTransaction
from nbmilter.policy import Envelope, Verdict, is_left_alone


class ProxyTransaction(RelayedTransaction):
    name = "proxy"

    def __init__(
        self, service: Service, relay: Relay, sender: Mailbox, xforward: Mapping[bytes, bytes]
    ) -> None:
        super().__init__(service, sender, xforward)
        self._next_hop = relay.begin(service.config.proxy.relay)

    async def data(self, raw: bytes) -> bytes:
        service = self._service
        envelope = handoff.at_the_door(service.config, raw, self._envelope(raw))
        if silenced(service.config, envelope) != self._traps:
            # A reload has changed who gets the message, and RCPT cannot be taken back.
            return actions.TRY_AGAIN
        arrival = Arrival(raw, envelope, self._sender.parameters, self._recipient_options)
        outcome = await filter_message(
            service, "proxy", arrival, lambda verdict: self._relay(raw, envelope, verdict)
        )
        return outcome.reply

    @property
    def _looks_for_logins(self) -> bool:
        """Sites with `skip_authenticated` alone count on the proxy to score all that it gets."""
        config = self._service.config
        return config.policy.leave_outbound or bool(config.authentication.own_domains)

    async def _relay(self, raw: bytes, envelope: Envelope, verdict: Verdict) -> Outcome:
        config = self._service.config
        if not is_left_alone(config, envelope):
            seal = handoff.seal_for_lmtp(config, verdict, raw, envelope)
            raw = actions.stamp(config, verdict, raw, more_fields=seal)
        reply = await self._ask(self._next_hop.data(raw))
        if reply.is_positive:
            return Outcome("delivered", reply.text, queue_id_in(reply))
        if not self.has_failed:
            self._report(f"it refused the message with {reply}")
        return Outcome("failed", reply.text)
