"""The parts of carrying out a Verdict that front ends share."""

from collections.abc import Sequence

from nbmilter.config.schema import Config
from nbmilter.message.editing import replace_verdict
from nbmilter.policy import Verdict, verdict_headers

TRY_AGAIN = b"451 4.3.0 Temporary failure in the filter, try again later"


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
