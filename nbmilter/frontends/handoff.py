"""What the milter, the proxy and `quarantine release` tell a later front end, in a seal."""

import dataclasses

from nbmilter.config.schema import Config
from nbmilter.frontends import actions
from nbmilter.frontends.pipeline import Arrival
from nbmilter.message import editing
from nbmilter.message.seal import Seal
from nbmilter.policy import Envelope, Verdict, is_left_alone
from nbmilter.store.seal_key import seal_fields, seal_key

_SCORED = "scored"


def seal_for_lmtp(
    config: Config, verdict: Verdict, raw: bytes, envelope: Envelope
) -> list[tuple[str, str]]:
    """The field to add at the door; none at a site without LMTP."""
    if not (config.lmtp.listen or config.lmtp.secret):
        return []
    if verdict.action == "quarantine":
        # Only the admin takes mail out of Postfix's hold queue. It is for no door again.
        return seal_fields(config, raw, "released", ())
    rule = verdict.rule if verdict.category == "skipped" else None
    tag = actions.subject_tag(config, verdict)
    is_tagged = tag is not None and not editing.has_subject_tag(raw, tag)
    policy = config.policy
    # LMTP sees the mailboxes behind an alias, and needs its name to apply its policy.
    names_aliases = bool(config.recipients or policy.allow.recipients or policy.block.recipients)
    return seal_fields(
        config, raw, rule or _SCORED, envelope.recipients, is_tagged, names_aliases and not rule
    )


def at_the_door(config: Config, raw: bytes, envelope: Envelope) -> Envelope:
    """Only a release counts here, and only to the recipients that it was released to."""
    seal = Seal.claimed_by(raw)
    key = seal_key(config) if seal and seal.rule == "released" else None
    if seal and key and seal.is_for(key, envelope.recipients) and seal.fits(key, raw):
        return dataclasses.replace(envelope, passed_as=seal.rule)
    return envelope


def at_delivery(config: Config, arrival: Arrival) -> Arrival:
    """The door's subject tag comes off, since it may not be this recipient's verdict."""
    raw, envelope = arrival.raw, arrival.envelope
    seal, key = Seal.claimed_by(raw), seal_key(config)
    if seal and key:
        tag = config.policy.subject_tag if seal.has_subject_tag else None
        as_sent = editing.without_subject_tag(raw, tag) if tag else raw
        if seal.fits(key, as_sent):
            rule = None if seal.rule == _SCORED else seal.rule
            return dataclasses.replace(
                arrival,
                raw=as_sent,
                envelope=dataclasses.replace(envelope, passed_as=rule),
                addressed_to=seal.recipients_in(key, raw),
                is_recorded=True,
            )
    # The milter puts no seal on mail that it must leave alone.
    is_recorded = bool(config.milter.listen) and is_left_alone(config, envelope)
    return dataclasses.replace(arrival, is_recorded=is_recorded)
