"""A score and an envelope become a Verdict, and a Verdict becomes headers. No I/O.

Each recipient's policy chooses a treatment. A message cannot be split, so it is withheld only if
all of them withhold it, and otherwise tagged if any of them tags it. Traps have no say.
"""

import math
from dataclasses import dataclass
from typing import Literal

from nbmilter.config.lists import Networks, Patterns
from nbmilter.config.schema import Config, PolicySettings, Thresholds

Action = Literal["pass", "tag", "quarantine", "reject"]
Category = Literal["ham", "unsure", "spam", "skipped", "error"]

_MILDEST_FIRST: tuple[Action, ...] = ("pass", "tag", "quarantine", "reject")
_EXEMPTIONS = ("allowed", "authenticated")
# Probability 0.9 is 5 points, where SpamAssassin starts to tag.
_POINTS_PER_LOG_ODDS = 5 / math.log(9)
# 100 points: a probability of exactly 1 as a float, so it reaches every threshold.
_CERTAIN_LOG_ODDS = 100 / _POINTS_PER_LOG_ODDS
_MAX_STARS = 50


@dataclass(frozen=True, slots=True)
class Envelope:
    """What a front end knows about a message besides its bytes."""

    sender: str = ""
    """The bare address; empty for the null sender."""
    recipients: tuple[str, ...] = ()
    client: str | None = None
    """The IP address that sent the message to Postfix."""
    authenticated: bool = False
    queue_id: str | None = None


@dataclass(frozen=True, slots=True)
class Verdict:
    category: Category
    action: Action
    """What the front end must do."""
    log_odds: float
    """0 if the message was not scored."""
    tag_threshold: float
    model: str
    """A version number, or `starter`."""
    rule: str | None = None
    """What overrode the score, if anything: `gtube`, `allowed`, `blocked`, `authenticated`."""
    withheld: Action | None = None
    """What a dry run would have done."""

    @property
    def probability(self) -> float:
        return probability_of(self.log_odds)

    @property
    def required(self) -> float:
        """The tag threshold in points, to one decimal."""
        threshold = min(max(self.tag_threshold, 2**-53), 1 - 2**-53)
        return _one_decimal(points(math.log(threshold / (1 - threshold))))

    @property
    def score(self) -> float:
        """Points to one decimal. Scripts test `score >= required`, so only spam rounds up to it."""
        score = _one_decimal(points(self.log_odds))
        if self.category == "spam":
            return max(score, self.required)
        return min(score, _one_decimal(self.required - 0.1))


def points(log_odds: float) -> float:
    """Log-odds on SpamAssassin's scale."""
    return log_odds * _POINTS_PER_LOG_ODDS


def trapped(config: Config, envelope: Envelope) -> tuple[str, ...]:
    """The recipients that are traps, as the envelope spells them. A dry run has the same ones."""
    if not config.learning.traps:
        return ()
    traps, allowed = Patterns(config.learning.traps), Patterns(config.policy.allow.recipients)
    return tuple(each for each in envelope.recipients if _is_trap(each, traps, allowed))


def exemption(config: Config, envelope: Envelope) -> str | None:
    """The rule under which no recipient wants this message scored, if there is one."""
    voices = _without_traps(config, envelope) or envelope.recipients
    rules = [rule for _, rule in _rules_by_recipient(config.policy, envelope, voices)]
    return rules[0] if all(rule in _EXEMPTIONS for rule in rules) else None


def decide(
    config: Config,
    envelope: Envelope,
    log_odds: float | None,
    model: str,
    *,
    is_gtube: bool = False,
) -> Verdict:
    """`log_odds` is None for a message that has an exemption, and so was not scored."""
    people = _without_traps(config, envelope)
    is_for_traps_alone = bool(envelope.recipients) and not people
    rules = _rules_by_recipient(config.policy, envelope, people or envelope.recipients)
    filtered = [
        (recipient, rule, _thresholds_for(config, recipient))
        for recipient, rule in rules
        if rule not in _EXEMPTIONS
    ]
    tag_threshold = min((limits.tag for _, _, limits in filtered), default=config.thresholds.tag)
    if not is_gtube and (log_odds is None or not filtered):
        return Verdict("skipped", "pass", 0.0, tag_threshold, model, rules[0][1])

    log_odds = _CERTAIN_LOG_ODDS if is_gtube or log_odds is None else log_odds
    probability = probability_of(log_odds)
    treatments: set[Action] = {"pass"} if len(filtered) < len(rules) else set()
    for recipient, rule, thresholds in filtered:
        is_certain = is_gtube or rule == "blocked"
        may_withhold = (is_certain or model != "starter") and not is_for_traps_alone
        is_protected = config.policy.protect_postmaster and _is_postmaster(recipient)
        treatments.add(
            _treatment(
                thresholds,
                1.0 if is_certain else probability,
                may_quarantine=may_withhold,
                may_reject=may_withhold and not is_protected,
            )
        )

    is_blocked = any(rule == "blocked" for _, rule in rules)
    overriding_rule = "gtube" if is_gtube else "blocked" if is_blocked else None
    if treatments == {"pass"} and not is_gtube:
        is_unsure = any(_reaches(probability, limits.unsure) for _, _, limits in filtered)
        return Verdict("unsure" if is_unsure else "ham", "pass", log_odds, tag_threshold, model)
    if is_blocked:
        log_odds = _CERTAIN_LOG_ODDS
    action = min(treatments, key=_MILDEST_FIRST.index)
    if action in ("pass", "tag"):
        return Verdict("spam", "tag", log_odds, tag_threshold, model, overriding_rule)
    if config.policy.dry_run:
        return Verdict("spam", "tag", log_odds, tag_threshold, model, overriding_rule, action)
    return Verdict("spam", action, log_odds, tag_threshold, model, overriding_rule)


def failed(config: Config, model: str) -> Verdict:
    """Scoring failed, and the message is delivered all the same."""
    return Verdict("error", "pass", 0.0, config.thresholds.tag, model)


def verdict_headers(verdict: Verdict) -> list[tuple[str, str]]:
    """Names and ASCII values, from the top down.

    Sieve rules test the status with `:contains "Yes"`, so no other word in it may hold "yes".
    """
    is_spam, score = verdict.category == "spam", verdict.score
    status = (
        f"{'Yes' if is_spam else 'No'}, score={score:.1f} required={verdict.required:.1f} "
        f"probability={verdict.probability:.4f} verdict={verdict.category} model={verdict.model}"
    )
    if verdict.rule:
        status += f" rule={verdict.rule}"
    if verdict.withheld:
        status += f" dry_run={verdict.withheld}"
    return [
        *([("X-Spam-Flag", "YES")] if is_spam else []),
        ("X-Spam-Status", status),
        ("X-Spam-Score", f"{score:.1f}"),
        ("X-Spam-Level", "*" * int(min(max(score, 0), _MAX_STARS))),
    ]


def probability_of(log_odds: float) -> float:
    odds_of_rarer = math.exp(-abs(log_odds))
    return (1 if log_odds >= 0 else odds_of_rarer) / (1 + odds_of_rarer)


def _one_decimal(value: float) -> float:
    return round(value, 1) + 0.0  # Adding zero turns -0.0 into 0.0.


def _reaches(probability: float, threshold: float | None) -> bool:
    return threshold is not None and probability >= threshold


def _treatment(
    thresholds: Thresholds, probability: float, *, may_quarantine: bool, may_reject: bool
) -> Action:
    if may_reject and _reaches(probability, thresholds.reject):
        return "reject"
    if may_quarantine and _reaches(probability, thresholds.quarantine):
        return "quarantine"
    return "tag" if _reaches(probability, thresholds.tag) else "pass"


def _patterns(address: str) -> tuple[str, str, str]:
    """What an entry for this address may look like, the most specific first."""
    local, at, domain = address.lower().rstrip(".").rpartition("@")
    if not at:
        return "", "", ""
    return f"{local}@{domain}", f"{local.partition('+')[0]}@{domain}", domain


def _is_postmaster(recipient: str) -> bool:
    # RFC 5321 4.5.1: in any letter case, with or without a domain.
    return recipient.lower().partition("@")[0].partition("+")[0] == "postmaster"


def _is_trap(recipient: str, traps: Patterns, allowed: Patterns) -> bool:
    """Postmaster, and an address that is allowed by name, are spared by a trap domain."""
    *addresses, domain = _patterns(recipient)
    for address in addresses:
        if address in traps or address in allowed:
            return address in traps
    return domain in traps and not _is_postmaster(recipient)


def _without_traps(config: Config, envelope: Envelope) -> tuple[str, ...]:
    traps = set(trapped(config, envelope))
    return tuple(recipient for recipient in envelope.recipients if recipient not in traps)


def _thresholds_for(config: Config, recipient: str) -> Thresholds:
    for pattern in _patterns(recipient) if config.recipients else ():
        if pattern in config.recipients:
            return config.recipients[pattern].thresholds
    return config.thresholds


def _rules_by_recipient(
    policy: PolicySettings, envelope: Envelope, recipients: tuple[str, ...]
) -> list[tuple[str, str | None]]:
    """The first that has a say decides: SASL, the recipient, the client, the forgeable sender."""
    # spamc and `scan` name no recipient, and get the site's own policy.
    recipients = recipients or ("",)
    if policy.skip_authenticated and envelope.authenticated:
        return [(recipient, "authenticated") for recipient in recipients]
    allow, block = policy.allow, policy.block
    by_origin = _client_rule(
        envelope.client, Networks(allow.clients), Networks(block.clients)
    ) or _address_rule(envelope.sender, Patterns(allow.senders), Patterns(block.senders))
    lists = Patterns(allow.recipients), Patterns(block.recipients)
    return [(recipient, _address_rule(recipient, *lists) or by_origin) for recipient in recipients]


def _address_rule(address: str, allowed: Patterns, blocked: Patterns) -> str | None:
    """The more specific entry wins, and `allowed` wins a tie."""
    for pattern in _patterns(address) if allowed or blocked else ():
        if pattern in allowed:
            return "allowed"
        if pattern in blocked:
            return "blocked"
    return None


def _client_rule(client: str | None, allowed: Networks, blocked: Networks) -> str | None:
    """The smaller network wins, and `allowed` wins a tie."""
    if client is None or not (allowed or blocked):
        return None
    allowing, blocking = allowed.longest_prefix(client), blocked.longest_prefix(client)
    if blocking > allowing:
        return "blocked"
    return "allowed" if allowing >= 0 else None
