"""The one path of every message: scan it, sort its recipients into copies, act on each, record it.

A front end says how its protocol delivers a copy, and turns the outcomes into its replies. LMTP
has a copy for each distinct verdict. The other protocols have one copy and one reply for everyone.
A message is recorded once, and only when it is dealt with: never if the client is to try again.
"""

import asyncio
import dataclasses
import functools
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from nbmilter.config.schema import Config
from nbmilter.frontends.aliases import mailbox_verdicts
from nbmilter.frontends.disk import write_message
from nbmilter.frontends.service import FilterService, FrontendName, Treatment
from nbmilter.message.editing import replace_verdict
from nbmilter.policy import Envelope, Verdict, is_outbound, trapped, verdict_headers
from nbmilter.scanner import Scan
from nbmilter.store.message_log.record import Fate
from nbmilter.store.quarantine import Quarantine, StoredEnvelope

TRY_AGAIN = b"451 4.3.0 Temporary failure in the filter, try again later"
_DISK_SECONDS = 20


@dataclass(frozen=True, slots=True)
class Arrival:
    """A message, and all that it needs to be released from the quarantine as it came."""

    raw: bytes
    envelope: Envelope
    mail_options: tuple[str, ...] = ()
    recipient_options: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    received: Callable[[], str] | None = None
    """Makes the Received field that the MTA has not shown us."""
    is_for_mailboxes: bool = False
    """Aliases are expanded, and each recipient can be given a copy and a reply of their own."""
    addressed_to: tuple[str, ...] = ()
    """The recipients that our milter or proxy saw, before that."""
    is_recorded: bool = False
    """They have counted it, and offered it for self-teaching, already."""
    is_submitted: bool = False
    """A user who logged in has sent it, so it counts for their account."""


@dataclass(frozen=True, slots=True)
class Outcome:
    kind: Literal["delivered", "withheld", "rejected", "failed"]
    """`withheld` mail is accepted and goes no further. `failed` mail stays with the client."""
    reply: bytes
    """An SMTP reply, unless the front end's own `deliver` made it."""
    queue_id: str | None = None
    """The id under which the next hop, or the quarantine, has the message."""


Places = Sequence[int]
"""Recipients, by their places in the envelope, where one address may stand twice."""
Outcomes = AsyncIterator[tuple[Places, Outcome]]
Deliver = Callable[[Verdict, Places], Outcomes]

_FAILED = Outcome("failed", TRY_AGAIN)
_STOPPED = Outcome("failed", b"451 4.7.1 Sending from this account is paused, ask your postmaster")


class _Copy(NamedTuple):
    verdict: Verdict
    places: Places
    is_for_traps: bool = False


def trap_recipients(config: Config, envelope: Envelope) -> frozenset[str]:
    """The recipients that get no copy: the traps, unless this is a dry run."""
    return frozenset(() if config.policy.dry_run else trapped(config, envelope))


async def outcomes(
    service: FilterService,
    frontend: FrontendName,
    arrival: Arrival,
    deliver: Deliver,
    *,
    client_acts: bool = False,
    client_holds: bool = False,
) -> Outcomes:
    """Yields each outcome as it becomes known.

    If the client carries out the action for itself, every message goes to `deliver`. If it has a
    hold queue, so does mail for the quarantine.
    """
    config, envelope, is_recorded = service.config, arrival.envelope, arrival.is_recorded
    scan = service.scan(arrival.raw, envelope)
    is_watched = arrival.is_submitted and config.outbound.protect != "off"
    if is_watched and await service.watch_account(scan, envelope):
        yield range(len(envelope.recipients)), _STOPPED
        return
    if client_acts:
        scan = _as_treated(scan, [])
        copies = [_Copy(scan.verdict, ())]
    else:
        copies = _copies(service, arrival, scan)
    if arrival.is_for_mailboxes:
        scan = _as_treated(scan, [copy.verdict for copy in copies if not copy.is_for_traps])
    stored: dict[bool, Outcome] = {}

    async def carry_out(copy: _Copy) -> Outcomes:
        if copy.is_for_traps or (copy.verdict.action == "quarantine" and not client_holds):
            if _FAILED in stored.values():  # The disk is not waited for twice.
                stored.setdefault(copy.is_for_traps, _FAILED)
            elif copy.is_for_traps not in stored:
                together = [copy] if copy.is_for_traps else _for_quarantine(copies)
                stored[copy.is_for_traps] = await _hold(service, arrival, scan, together)
            yield copy.places, stored[copy.is_for_traps]
        elif copy.verdict.action == "reject":
            reply = b"550 5.7.1 " + config.policy.reject_text.encode("ascii")
            yield copy.places, Outcome("rejected", reply)
        else:
            async for each in deliver(copy.verdict, copy.places):
                yield each

    treatments: list[Treatment] = []
    try:
        for copy in copies:
            async for places, outcome in carry_out(copy):
                if outcome.kind != "failed":
                    if not is_recorded:
                        service.record(frontend, scan, envelope, outcome.queue_id)
                        is_recorded = True
                    treated = _treatments(arrival, copy, places, outcome, client_acts)
                    treatments += treated
                    if arrival.is_for_mailboxes and not copy.is_for_traps:
                        for each in treated:
                            service.record_copy(scan, envelope, each.recipient, copy.verdict)
                yield places, outcome
            if not arrival.is_for_mailboxes and outcome.kind in ("failed", "rejected"):
                return  # The one reply refuses it for the traps too.
    finally:
        if treatments:
            service.remember(frontend, scan, envelope, treatments, arrival.is_recorded)


def _treatments(
    arrival: Arrival, copy: _Copy, places: Places, outcome: Outcome, client_acts: bool
) -> list[Treatment]:
    envelope = arrival.envelope
    recipients = [envelope.recipients[place] for place in places] or [envelope.user or ""]
    fate: Fate = "delivered" if arrival.is_for_mailboxes else "passed"
    if client_acts:
        fate = "scanned"
    elif outcome.kind == "rejected":
        fate, recipients = "rejected", list(envelope.recipients) or recipients
    elif copy.is_for_traps:
        fate = "trapped"
    elif copy.verdict.action == "quarantine":
        fate = "held"
    return [Treatment(each, copy.verdict, fate, outcome.queue_id) for each in recipients]


async def filter_message(
    service: FilterService,
    frontend: FrontendName,
    arrival: Arrival,
    deliver: Callable[[Verdict], Awaitable[Outcome]],
    *,
    client_acts: bool = False,
    client_holds: bool = False,
) -> Outcome:
    """For a protocol with one reply. `deliver` must leave out the `trap_recipients`."""

    async def deliver_to_all(verdict: Verdict, places: Places) -> Outcomes:
        yield places, await deliver(verdict)

    each = outcomes(
        service,
        frontend,
        arrival,
        deliver_to_all,
        client_acts=client_acts,
        client_holds=client_holds,
    )
    first, *_ = [outcome async for _, outcome in each]
    return first


def _copies(service: FilterService, arrival: Arrival, scan: Scan) -> list[_Copy]:
    """People's copies come before that of the traps."""
    recipients, traps = (
        arrival.envelope.recipients,
        trap_recipients(service.config, arrival.envelope),
    )
    people = [place for place, each in enumerate(recipients) if each not in traps]
    others = [place for place, each in enumerate(recipients) if each in traps]
    for_traps = [_Copy(scan.verdict, others, True)] if others else []
    if not arrival.is_for_mailboxes:
        return ([_Copy(scan.verdict, people)] if people or not others else []) + for_traps
    mailboxes = {recipients[place] for place in people}
    judge = functools.partial(service.verdict_for, scan, arrival.envelope)
    verdicts = mailbox_verdicts(service.config, judge, recipients, mailboxes, arrival.addressed_to)
    groups: defaultdict[Verdict, list[int]] = defaultdict(list)
    for place in people:
        groups[verdicts[recipients[place]]].append(place)
    return [_Copy(verdict, places) for verdict, places in groups.items()] + for_traps


def _for_quarantine(copies: Sequence[_Copy]) -> list[_Copy]:
    return [
        each for each in copies if each.verdict.action == "quarantine" and not each.is_for_traps
    ]


async def _hold(
    service: FilterService, arrival: Arrival, scan: Scan, copies: Sequence[_Copy]
) -> Outcome:
    """Store the message once for all of these copies, with its envelope and the mildest verdict."""
    await asyncio.sleep(0)  # The milter starts the pipeline outside a task, and now makes one.
    config, envelope, options = service.config, arrival.envelope, arrival.recipient_options
    copy = min(copies, key=lambda each: each.verdict.log_odds)
    store = (Quarantine.of_traps if copy.is_for_traps else Quarantine)(config.state_dir)
    rules = {envelope.recipients[at]: each.verdict.order for each in copies for at in each.places}
    findings = scan.score.findings if scan.score else ()
    stored = StoredEnvelope(
        envelope.sender,
        tuple(rules),
        envelope.client,
        envelope.queue_id,
        copy.verdict.probability,
        arrival.mail_options,
        tuple((each, options[each]) for each in rules if options.get(each)),
        arrival.received() if arrival.received else None,
        arrival.is_for_mailboxes,
        author=scan.message.sender.address if scan.message else "",
        author_name=scan.message.sender.name if scan.message else "",
        subject=scan.message.document.subject if scan.message else "",
        verdict=copy.verdict.category,
        rules=tuple((recipient, rule) for recipient, rule in rules.items() if rule),
        is_forgery=any(each.is_warning or each.name == "name" for each in findings),
        is_outbound=is_outbound(config, envelope),
    )
    # Its subject is left alone, so that it can be released with DKIM intact.
    verdict = dataclasses.replace(copy.verdict, action="quarantine")
    seconds = min(_DISK_SECONDS, config.proxy.relay_timeout)
    try:
        async with asyncio.timeout(seconds):
            name = await write_message(
                store.folder,
                lambda: store.store(with_verdict(config, verdict, arrival.raw), stored),
            )
    except OSError as error:
        problem = str(error) or f"the disk did not answer within {seconds:g} s"
        service.report_error("quarantine", f"cannot write to {store.folder}: {problem}")
        return _FAILED
    # The reply may reach the sender, who is not told that the message looks like spam.
    return Outcome("withheld", b"250 2.0.0 Ok: queued as " + name.encode(), name)


def _as_treated(scan: Scan, verdicts: Sequence[Verdict]) -> Scan:
    """So that the log and the metrics claim no action that was not taken for every copy."""
    if scan.verdict.category != "spam":
        return scan
    is_held = {verdict.action for verdict in verdicts} == {"quarantine"}
    would_be_held = {verdict.withheld for verdict in verdicts} == {"quarantine"}
    verdict = dataclasses.replace(
        scan.verdict,
        action="quarantine" if is_held else "tag",
        withheld="quarantine" if would_be_held else None,
    )
    return dataclasses.replace(scan, verdict=verdict)


def subject_tag(config: Config, verdict: Verdict) -> str | None:
    """Quarantined mail gets none, so that a false positive is released with DKIM intact."""
    return config.policy.subject_tag if verdict.action == "tag" else None


def with_verdict(
    config: Config,
    verdict: Verdict,
    raw: bytes,
    newline: bytes = b"\r\n",
    more_fields: Sequence[tuple[str, str]] = (),
) -> bytes:
    fields = [*verdict_headers(verdict), *more_fields]
    return replace_verdict(raw, fields, subject_tag(config, verdict), newline)
