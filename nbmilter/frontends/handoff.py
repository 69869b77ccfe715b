"""What the milter, the proxy and `quarantine release` tell a later front end, in a seal.

The seal's key is `lmtp.secret`, or else a random one in the state folder.
"""

import dataclasses
import functools
import secrets
from pathlib import Path

from nbmilter.config.schema import Config
from nbmilter.frontends.aliases import minds_aliases
from nbmilter.frontends.pipeline import Arrival, subject_tag
from nbmilter.message import editing
from nbmilter.message.seal import Seal
from nbmilter.policy import Envelope, Verdict, is_left_alone
from nbmilter.store.files import locked, replacing_state

KEY_NAME = "seal.key"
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
    rule = verdict.rule if verdict.category == "skipped" else envelope.passed_as
    tag = subject_tag(config, verdict)
    is_tagged = tag is not None and not editing.has_subject_tag(raw, tag)
    names_aliases = minds_aliases(config) and not rule
    return seal_fields(config, raw, rule or _SCORED, envelope.recipients, is_tagged, names_aliases)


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


def seal_key(config: Config) -> bytes | None:
    """None until one is made."""
    if config.lmtp.secret:
        return config.lmtp.secret.encode()
    try:
        return _stored(config.state_dir / KEY_NAME)
    except OSError:
        return None


def make_seal_key(config: Config) -> None:
    """Unless there is one. Raises OSError."""
    if seal_key(config):
        return
    path = config.state_dir / KEY_NAME
    with locked(path.with_suffix(".lock")):
        if not seal_key(config):
            with replacing_state(path) as file:
                file.write(secrets.token_hex().encode())


def seal_fields(
    config: Config,
    raw: bytes,
    rule: str,
    recipients: tuple[str, ...],
    is_tagged: bool = False,
    names_recipients: bool = False,
) -> list[tuple[str, str]]:
    """The seal as header fields; none without a key."""
    if not (key := seal_key(config)):
        return []
    seal = Seal.make(key, raw, rule, recipients, has_subject_tag=is_tagged)
    return [seal.field, *(seal.recipient_fields(key, recipients) if names_recipients else ())]


@functools.cache  # So that mail does not wait for the disk. A failure is not cached.
def _stored(path: Path) -> bytes:
    if key := path.read_bytes().strip():
        return key
    raise OSError(f"{path} is empty")
