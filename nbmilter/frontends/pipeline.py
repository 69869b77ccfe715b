"""The one path of every message: scan it, act on the verdict, record it.

A front end says how its protocol delivers, and turns the Outcome into its reply. A message is
recorded once, and only when it is dealt with: never if the client is told to try again.
LMTP has an outcome for each recipient, and so takes these steps itself.
"""

import dataclasses
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from nbmilter.config.schema import Config
from nbmilter.frontends import actions
from nbmilter.frontends.service import FrontendName, Service
from nbmilter.policy import Envelope, Verdict, trapped
from nbmilter.scanner import Scan


@dataclass(frozen=True, slots=True)
class Arrival:
    """A message, and all that it needs to be released from the quarantine as it came."""

    raw: bytes
    envelope: Envelope
    mail_options: tuple[str, ...] = ()
    recipient_options: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    received: Callable[[], str] | None = None
    """Makes the Received field that the MTA has not shown us."""


@dataclass(frozen=True, slots=True)
class Outcome:
    fate: Literal["delivered", "withheld", "rejected", "failed"]
    """`withheld` mail is accepted and goes no further. `failed` mail stays with the client."""
    reply: bytes
    """An SMTP reply, unless the front end's own `deliver` made it."""
    queue_id: str | None = None
    """The id under which the next hop, or the quarantine, has the message."""


Deliver = Callable[[Verdict], Awaitable[Outcome]]
"""Passes a message on, with its verdict, to every recipient but the `silenced` ones."""
Later = Callable[[], Awaitable[Outcome]]
"""The rest of the work, which has to wait for something."""


def silenced(config: Config, envelope: Envelope) -> frozenset[str]:
    """The recipients that get no copy: the traps, unless this is a dry run."""
    return frozenset(() if config.policy.dry_run else trapped(config, envelope))


async def filter_message(
    service: Service,
    frontend: FrontendName,
    arrival: Arrival,
    deliver: Deliver,
    *,
    client_acts: bool = False,
) -> Outcome:
    """If the client carries out the action for itself, every message goes to `deliver`."""
    outcome = start_filtering(
        service, frontend, arrival, lambda each: partial(deliver, each), client_acts=client_acts
    )
    return outcome if isinstance(outcome, Outcome) else await outcome()


def start_filtering(
    service: Service,
    frontend: FrontendName,
    arrival: Arrival,
    deliver: Callable[[Verdict], Outcome | Later],
    *,
    client_acts: bool = False,
    client_holds: bool = False,
) -> Outcome | Later:
    """Goes as far as it can without waiting, which spares most of a milter's mail a task.

    If the client has a hold queue, mail for the quarantine goes to `deliver`.
    """
    scan, envelope = service.scan(arrival.raw, arrival.envelope), arrival.envelope

    def recorded(outcome: Outcome) -> Outcome:
        if outcome.fate != "failed":
            service.record(frontend, scan, envelope, outcome.queue_id)
        return outcome

    if client_acts:
        scan = _tag_at_most(scan)
        acted = deliver(scan.verdict)
    elif stopped := stopped_outright(service.config, envelope, scan.verdict):
        acted = stopped
    elif scan.verdict.action == "quarantine" and not client_holds:
        acted = partial(quarantined, service, arrival, scan.verdict)
    else:
        acted = deliver(scan.verdict)
    return recorded(acted) if isinstance(acted, Outcome) else partial(_then, acted, recorded)


async def _then(first: Later, second: Callable[[Outcome], Outcome]) -> Outcome:
    return second(await first())


def stopped_outright(config: Config, envelope: Envelope, verdict: Verdict) -> Outcome | None:
    """The outcome of a message that is for traps alone, or is rejected."""
    traps = silenced(config, envelope)
    if traps and traps.issuperset(envelope.recipients):
        return Outcome("withheld", b"250 2.0.0 Ok")
    return Outcome("rejected", actions.rejection(config)) if verdict.action == "reject" else None


async def quarantined(service: Service, arrival: Arrival, verdict: Verdict) -> Outcome:
    traps = silenced(service.config, arrival.envelope)
    people = tuple(each for each in arrival.envelope.recipients if each not in traps)
    stored_as = await actions.quarantine(
        service,
        verdict,
        arrival.raw,
        dataclasses.replace(arrival.envelope, recipients=people),
        arrival.mail_options,
        arrival.recipient_options,
        arrival.received() if arrival.received else None,
    )
    if stored_as is None:
        return Outcome("failed", actions.TRY_AGAIN)
    # The reply may reach the sender, who is not told that the message looks like spam.
    return Outcome("withheld", b"250 2.0.0 Ok: queued as " + stored_as.encode(), stored_as)


def _tag_at_most(scan: Scan) -> Scan:
    """So that the log and the metrics claim no action that was not taken."""
    verdict = scan.verdict
    if verdict.category != "spam":
        return scan
    tagged = dataclasses.replace(verdict, action="tag", withheld=None)
    return dataclasses.replace(scan, verdict=tagged)
