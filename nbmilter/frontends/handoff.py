"""What the milter, the proxy and `quarantine release` tell a later front end, in a seal."""

import dataclasses
from typing import NamedTuple

from nbmilter.config.schema import Config
from nbmilter.frontends import actions
from nbmilter.mail import editing
from nbmilter.mail.seal import Seal
from nbmilter.policy import Envelope, Verdict, is_left_alone
from nbmilter.store.seal_key import seal_fields, seal_key

_SCORED = "scored"


class Handed(NamedTuple):
    """A message as LMTP takes it over."""

    raw: bytes
    envelope: Envelope
    is_recorded: bool
    """It has been counted, and offered for self-teaching, already."""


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
    return seal_fields(config, raw, rule or _SCORED, envelope.recipients, is_tagged)


def at_the_door(config: Config, raw: bytes, envelope: Envelope) -> Envelope:
    """Only a release counts here, and only to the recipients that it was released to."""
    seal = Seal.claimed_by(raw)
    key = seal_key(config) if seal and seal.rule == "released" else None
    if seal and key and seal.is_for(key, envelope.recipients) and seal.fits(key, raw):
        return dataclasses.replace(envelope, passed_as=seal.rule)
    return envelope


def at_delivery(config: Config, raw: bytes, envelope: Envelope) -> Handed:
    """The door's subject tag comes off, since it may not be this recipient's verdict."""
    seal, key = Seal.claimed_by(raw), seal_key(config)
    if seal and key:
        tag = config.policy.subject_tag if seal.has_subject_tag else None
        as_sent = editing.without_subject_tag(raw, tag) if tag else raw
        if seal.fits(key, as_sent):
            rule = None if seal.rule == _SCORED else seal.rule
            return Handed(as_sent, dataclasses.replace(envelope, passed_as=rule), True)
    # The milter puts no seal on mail that it must leave alone.
    return Handed(raw, envelope, bool(config.milter.listen) and is_left_alone(config, envelope))
