"""One message between Postfix and Dovecot: read and scored once, and a copy for each recipient.

250 for a recipient means that Dovecot or the quarantine has their copy, or that they are a trap.
A 5xx is Dovecot's own. Every fault and limit of ours is a 4xx.
"""

import dataclasses
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping

from nbmilter.frontends import actions, handoff
from nbmilter.frontends.relay import LmtpDelivery, Relay
from nbmilter.frontends.service import Service
from nbmilter.frontends.smtp_codec import Mailbox, Reply
from nbmilter.frontends.transaction import NEXT_HOP_FAILED, RelayedTransaction
from nbmilter.policy import Envelope, Verdict, is_left_alone
from nbmilter.scanner import Scan

Answers = AsyncIterator[tuple[int, Reply]]
"""Replies as they become known, each with the place of its recipient in `recipients`."""

_TRAPPED = Reply(250, b"250 2.0.0 Ok")


class LmtpTransaction(RelayedTransaction):
    name = "lmtp"
    _next_hop: LmtpDelivery

    def __init__(
        self, service: Service, relay: Relay, sender: Mailbox, xforward: Mapping[bytes, bytes]
    ) -> None:
        super().__init__(service, sender, xforward)
        self._next_hop = LmtpDelivery(relay, service.config.lmtp.relay)
        self._mail_command = b""
        self._rcpt_commands: list[bytes] = []

    async def mail(self, command: bytes) -> Reply:
        self._mail_command = command
        return await super().mail(command)

    async def rcpt(self, command: bytes, recipient: Mailbox) -> Reply:
        reply = await super().rcpt(command, recipient)
        if reply.is_positive:
            self._rcpt_commands.append(command)
        return reply

    async def data(self, raw: bytes) -> Answers:
        service = self._service
        raw, envelope, is_recorded = handoff.at_delivery(service.config, raw, self._envelope(raw))
        envelope = dataclasses.replace(envelope, is_queued=True)
        scan = service.scan(raw, envelope)
        verdicts = {
            recipient: self._own_verdict(scan, envelope, recipient)
            for recipient in self.recipients
            if recipient not in self._traps
        }
        async for place, reply in self._hand_out(raw, envelope, verdicts):
            recipient = self.recipients[place]
            if reply.is_positive and not is_recorded:
                service.record("lmtp", _as_treated(scan, verdicts), envelope)
                is_recorded = True
            if reply.is_positive and recipient in verdicts:
                service.record_copy(scan, envelope, recipient, verdicts[recipient])
            yield place, reply

    def _own_verdict(self, scan: Scan, envelope: Envelope, recipient: str) -> Verdict:
        return self._service.verdict_for(scan, envelope, recipient)

    async def _hand_out(
        self, raw: bytes, envelope: Envelope, verdicts: Mapping[str, Verdict]
    ) -> Answers:
        """Recipients with the same verdict share one delivery."""
        config = self._service.config
        groups: defaultdict[Verdict, list[int]] = defaultdict(list)
        for place, recipient in enumerate(self.recipients):
            if recipient in verdicts:
                groups[verdicts[recipient]].append(place)
            else:
                yield place, _TRAPPED
        for verdict, places in groups.items():
            if verdict.action == "quarantine":
                answers = self._hold(raw, envelope, verdict, places)
            else:
                copy = (
                    raw if is_left_alone(config, envelope) else actions.stamp(config, verdict, raw)
                )
                answers = self._deliver(copy, places, is_announced=len(groups) == 1)
            async for answer in answers:
                yield answer

    async def _hold(
        self, raw: bytes, envelope: Envelope, verdict: Verdict, places: list[int]
    ) -> Answers:
        """A file for each, since Dovecot may take a release for one and refuse it for another."""
        has_failed = False
        for place in places:
            alone = dataclasses.replace(envelope, recipients=(self.recipients[place],))
            name = (
                None
                if has_failed
                else await actions.quarantine(
                    self._service, verdict, raw, alone, self._sender.parameters, is_for_mailbox=True
                )
            )
            if name:
                yield place, Reply(250, b"250 2.0.0 Ok: queued as " + name.encode())
            else:
                has_failed = True
                yield place, Reply(451, actions.TRY_AGAIN)

    async def _deliver(self, copy: bytes, places: list[int], *, is_announced: bool) -> Answers:
        """`is_announced` if these are just the recipients that Dovecot has been told of."""
        refusals = {} if is_announced else await self._announce(places)
        for refusal in refusals.items():
            yield refusal
        accepted = [place for place in places if place not in refusals]
        if not accepted:
            return
        invitation = await self._ask(self._next_hop.send(copy, len(accepted)))
        for place in accepted:
            if invitation.code != 354:
                yield place, invitation
            elif self.has_failed:
                yield place, NEXT_HOP_FAILED
            else:
                yield place, await self._ask(self._next_hop.next_reply())

    async def _announce(self, places: list[int]) -> dict[int, Reply]:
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


def _as_treated(scan: Scan, verdicts: Mapping[str, Verdict]) -> Scan:
    """So that the log and the metrics claim no action that was not taken."""
    if scan.verdict.category != "spam":
        return scan
    is_held = {verdict.action for verdict in verdicts.values()} == {"quarantine"}
    would_be_held = {verdict.withheld for verdict in verdicts.values()} == {"quarantine"}
    verdict = dataclasses.replace(
        scan.verdict,
        action="quarantine" if is_held else "tag",
        withheld="quarantine" if would_be_held else None,
    )
    return dataclasses.replace(scan, verdict=verdict)
