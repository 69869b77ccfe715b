"""The parts of carrying out a Verdict that front ends share."""

import asyncio
from collections.abc import Mapping, Sequence

from nbmilter.config.schema import Config
from nbmilter.frontends.disk import write_message
from nbmilter.frontends.service import Service
from nbmilter.mail.editing import replace_verdict
from nbmilter.policy import Envelope, Verdict, verdict_headers
from nbmilter.store.quarantine import Quarantine, StoredEnvelope

TRY_AGAIN = b"451 4.3.0 Temporary failure in the filter, try again later"
_QUARANTINE_SECONDS = 20


def rejection(config: Config) -> bytes:
    return b"550 5.7.1 " + config.policy.reject_text.encode("ascii")


def subject_tag(config: Config, verdict: Verdict) -> str | None:
    """Quarantined mail gets none, so that a false positive is released with DKIM intact."""
    return config.policy.subject_tag if verdict.action == "tag" else None


def stamp(
    config: Config,
    verdict: Verdict,
    raw: bytes,
    newline: bytes = b"\r\n",
    more_fields: Sequence[tuple[str, str]] = (),
) -> bytes:
    fields = [*verdict_headers(verdict), *more_fields]
    return replace_verdict(raw, fields, subject_tag(config, verdict), newline)


async def quarantine(
    service: Service,
    verdict: Verdict,
    raw: bytes,
    envelope: Envelope,
    options: tuple[str, ...],
    recipient_options: Mapping[str, tuple[str, ...]] | None = None,
    received: str | None = None,
    *,
    is_for_mailbox: bool = False,
) -> str | None:
    """The id of the stamped message, once it is on disk. None, and reported, if that failed."""
    config = service.config
    store = Quarantine(config.state_dir)
    options_of = recipient_options or {}
    stored = StoredEnvelope(
        envelope.sender,
        envelope.recipients,
        envelope.client,
        envelope.queue_id,
        verdict.probability,
        options,
        tuple((each, options_of[each]) for each in envelope.recipients if options_of.get(each)),
        received,
        is_for_mailbox,
    )
    seconds = min(_QUARANTINE_SECONDS, config.proxy.relay_timeout)
    try:
        async with asyncio.timeout(seconds):
            return await write_message(
                store.folder, lambda: store.store(stamp(config, verdict, raw), stored)
            )
    except OSError as error:
        problem = str(error) or f"the disk did not answer within {seconds:g} s"
        service.report_error("quarantine", f"cannot write to {store.folder}: {problem}")
        return None
