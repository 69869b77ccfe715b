"""A score and an envelope become a Verdict.

Each recipient's policy chooses a treatment. A message cannot be split, so it is withheld only if
all of them withhold it, and otherwise tagged if any of them tags it. Traps have no say.
"""

from nbmilter.config.schema import Config, Thresholds
from nbmilter.policy.envelope import Envelope, is_left_alone
from nbmilter.policy.lists import (
    FromAddress,
    is_postmaster,
    rules_by_recipient,
    thresholds_for,
    trapped,
)
from nbmilter.policy.users import user_key
from nbmilter.policy.verdict import CERTAIN_LOG_ODDS, Action, Verdict, probability_of

_MILDEST_FIRST: tuple[Action, ...] = ("pass", "tag", "quarantine", "reject")
_EXEMPTIONS = ("allowed", "authenticated", "outbound", "released")


def exemption(
    config: Config, envelope: Envelope, *, author: str = "", is_author_authenticated: bool = False
) -> str | None:
    """The rule under which no recipient wants this message scored, if there is one."""
    rules = [
        rule for _, rule in _rules(config, envelope, FromAddress(author, is_author_authenticated))
    ]
    return rules[0] if all(rule in _EXEMPTIONS for rule in rules) else None


def decide(
    config: Config,
    envelope: Envelope,
    log_odds: float | None,
    model: str,
    *,
    is_gtube: bool = False,
    author: str = "",
    is_author_authenticated: bool = False,
    content_log_odds: float | None = None,
    on_starter: bool | None = None,
) -> Verdict:
    """`log_odds` is None for a message that has an exemption, and so was not scored.

    `author` is the From address. `content_log_odds` is the score without evidence of identity or
    personal taste. Those can tag, but quarantine and reject need both scores. The starter never
    withholds; a caller that does not say whether it serves is taken at the model's name.
    """
    on_starter = model == "starter" if on_starter is None else on_starter
    is_gtube = is_gtube and not is_left_alone(config, envelope) and envelope.passed_as != "released"
    is_for_traps_alone = bool(envelope.recipients) and not _without_traps(config, envelope)
    rules = _rules(config, envelope, FromAddress(author, is_author_authenticated))
    filtered = [
        (recipient, rule, thresholds_for(config, recipient))
        for recipient, rule in rules
        if rule not in _EXEMPTIONS
    ]
    tag_threshold = min((limits.tag for _, _, limits in filtered), default=config.thresholds.tag)
    if not is_gtube and (log_odds is None or not filtered):
        return Verdict("skipped", "pass", 0.0, tag_threshold, model, rules[0][1])

    log_odds = CERTAIN_LOG_ODDS if is_gtube or log_odds is None else log_odds
    probability = probability_of(log_odds)
    lesser = probability_of(
        log_odds if content_log_odds is None else min(log_odds, content_log_odds)
    )
    treatments: set[Action] = {"pass"} if len(filtered) < len(rules) else set()
    for recipient, rule, thresholds in filtered:
        is_certain = is_gtube or rule == "blocked"
        may_withhold = (is_certain or not on_starter) and not is_for_traps_alone
        treatments.add(
            _treatment(
                thresholds,
                1.0 if is_certain else probability,
                1.0 if is_certain else lesser,
                may_quarantine=may_withhold,
                may_reject=may_withhold and _may_reject(config, envelope, recipient),
            )
        )

    is_blocked = any(rule == "blocked" for _, rule in rules)
    overriding_rule = "gtube" if is_gtube else "blocked" if is_blocked else None
    if treatments == {"pass"} and not is_gtube:
        is_unsure = any(_reaches(probability, limits.unsure) for _, _, limits in filtered)
        return Verdict("unsure" if is_unsure else "ham", "pass", log_odds, tag_threshold, model)
    if is_blocked:
        log_odds = CERTAIN_LOG_ODDS
    action = min(treatments, key=_MILDEST_FIRST.index)
    if action in ("pass", "tag"):
        return Verdict("spam", "tag", log_odds, tag_threshold, model, overriding_rule)
    if config.policy.dry_run:
        return Verdict("spam", "tag", log_odds, tag_threshold, model, overriding_rule, action)
    return Verdict("spam", action, log_odds, tag_threshold, model, overriding_rule)


def failed(config: Config, model: str) -> Verdict:
    """Scoring failed, and the message is delivered all the same."""
    return Verdict("error", "pass", 0.0, config.thresholds.tag, model)


def _may_reject(config: Config, envelope: Envelope, recipient: str) -> bool:
    if envelope.is_queued or thresholds_for(config, recipient).reject is None:
        return False
    return not (config.policy.protect_postmaster and is_postmaster(config, recipient))


def _reaches(probability: float, threshold: float | None) -> bool:
    return threshold is not None and probability >= threshold


def _treatment(
    thresholds: Thresholds,
    to_tag: float,
    to_withhold: float,
    *,
    may_quarantine: bool,
    may_reject: bool,
) -> Action:
    if may_reject and _reaches(to_withhold, thresholds.reject):
        return "reject"
    if may_quarantine and _reaches(to_withhold, thresholds.quarantine):
        return "quarantine"
    return "tag" if _reaches(to_tag, thresholds.tag) else "pass"


def _without_traps(config: Config, envelope: Envelope) -> tuple[str, ...]:
    if not (traps := set(trapped(config, envelope))):
        return envelope.recipients
    return tuple(recipient for recipient in envelope.recipients if recipient not in traps)


def _rules(config: Config, envelope: Envelope, author: FromAddress) -> list[tuple[str, str | None]]:
    """Of each recipient with a say. With none, the user's policy applies, or else the site's."""
    voices = _without_traps(config, envelope) or envelope.recipients
    voices = voices or (user_key(config, envelope.user or ""),)
    return rules_by_recipient(config, envelope, voices, author)
