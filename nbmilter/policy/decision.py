"""A score and an envelope become a Verdict.

Each recipient's policy chooses a treatment. A message cannot be split, so it is withheld only if
all of them withhold it, and otherwise tagged if any of them tags it. Traps have no say.
"""

from typing import NamedTuple

from nbmilter.config.schema import Config, Thresholds
from nbmilter.policy.envelope import Envelope, is_left_alone
from nbmilter.policy.lists import (
    FromAddress,
    is_postmaster,
    is_subject_to_rules,
    rules_by_recipient,
    thresholds_for,
    trapped,
)
from nbmilter.policy.rules import Match, Matcher, Traits, is_decided
from nbmilter.policy.users import user_key
from nbmilter.policy.verdict import (
    CERTAIN_LOG_ODDS,
    MILDEST_FIRST,
    Action,
    Category,
    Verdict,
    points,
    probability_of,
)

_EXEMPTIONS = ("allowed", "authenticated", "outbound", "released")
_MOST_NAMED = 5


class _Question(NamedTuple):
    """What each recipient's policy is asked about."""

    config: Config
    envelope: Envelope
    log_odds: float | None
    content_log_odds: float | None
    is_gtube: bool
    on_starter: bool
    is_for_traps_alone: bool
    matcher: Matcher | None


class _Say(NamedTuple):
    """What one recipient's policy makes of the message."""

    treatment: Action
    log_odds: float
    thresholds: Thresholds
    matches: tuple[Match, ...]
    is_blocked: bool

    @property
    def is_unsure(self) -> bool:
        return _reaches(probability_of(self.log_odds), self.thresholds.unsure)

    @property
    def severity(self) -> tuple[bool, bool, float, bool]:
        """The admin's order counts for more than any score."""
        is_against = self.treatment != "pass"
        is_ordered = self.is_blocked or is_decided(self.matches)
        return is_against, is_against and is_ordered, self.log_odds, bool(self.matches)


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
    traits: Traits | None = None,
) -> Verdict:
    """`log_odds` is None for a message that has an exemption, and so was not scored.

    `author` is the From address. `content_log_odds` is the score without evidence of identity or
    personal taste. Those can tag, but quarantine and reject need both scores. The starter never
    withholds; a caller that does not say whether it serves is taken at the model's name. The
    admin's rules need `traits`.
    """
    is_gtube = is_gtube and not is_left_alone(config, envelope) and envelope.passed_as != "released"
    question = _Question(
        config,
        envelope,
        CERTAIN_LOG_ODDS if is_gtube else log_odds,
        content_log_odds,
        is_gtube,
        on_starter=model == "starter" if on_starter is None else on_starter,
        is_for_traps_alone=bool(envelope.recipients) and not _without_traps(config, envelope),
        matcher=Matcher(config, envelope, traits) if traits else None,
    )
    rules = _rules(config, envelope, FromAddress(author, is_author_authenticated))
    says = [say for recipient, listed in rules if (say := _say_of(question, recipient, listed))]
    tag_threshold = min([say.thresholds.tag for say in says], default=config.thresholds.tag)
    if not says and not is_gtube:
        return Verdict("skipped", "pass", 0.0, tag_threshold, model, rules[0][1])
    treatments: set[Action] = {say.treatment for say in says}
    if len(says) < len(rules):
        treatments.add("pass")

    log_odds, rule, matches = (CERTAIN_LOG_ODDS, "gtube", ()) if is_gtube else _grounds(says)
    if treatments == {"pass"} and not is_gtube:
        category: Category = "unsure" if any(say.is_unsure for say in says) else "ham"
        return Verdict(category, "pass", log_odds, tag_threshold, model, rule, None, matches)
    action, withheld = min(treatments, key=MILDEST_FIRST.index), None
    if action in ("pass", "tag"):
        action = "tag"
    elif config.policy.dry_run:
        action, withheld = "tag", action
    return Verdict("spam", action, log_odds, tag_threshold, model, rule, withheld, matches)


def _say_of(question: _Question, recipient: str, listed: str | None) -> _Say | None:
    """None if they are exempt, and no rule decides."""
    config, envelope, matcher = question.config, question.envelope, question.matcher
    is_ruled = matcher and is_subject_to_rules(config, envelope, recipient)
    matches = matcher.for_recipient(recipient) if matcher and is_ruled else ()
    then = matches[-1].rule.then if matches else None
    own = None if listed in _EXEMPTIONS else question.log_odds
    thresholds, is_blocked = thresholds_for(config, recipient), listed == "blocked"
    if then == "ham":
        return _Say("pass", -CERTAIN_LOG_ODDS, thresholds, matches, False)
    if own is None and not then:
        return None

    may_reject = bool(then or thresholds.reject) and _may_reject(config, envelope, recipient)
    treatment: Action = "pass"
    if own is not None:
        is_certain, content = question.is_gtube or is_blocked, question.content_log_odds
        added = sum([each.rule.points for each in matches]) / points(1)
        lesser = own if content is None else min(own, content)
        own += added
        may_withhold = (is_certain or not question.on_starter) and not question.is_for_traps_alone
        treatment = _treatment(
            thresholds,
            1.0 if is_certain else probability_of(own),
            1.0 if is_certain else probability_of(lesser + added),
            may_quarantine=may_withhold,
            may_reject=may_withhold and may_reject,
        )
    if then:
        # A rule never makes the treatment milder than the score and the lists have it.
        ordered = "tag" if question.is_for_traps_alone else _ordered(matches[-1], may_reject)
        treatment = max(treatment, ordered, key=MILDEST_FIRST.index)
    if own is None or then or is_blocked:
        own = CERTAIN_LOG_ODDS
    return _Say(treatment, own, thresholds, matches, is_blocked)


def _grounds(says: list[_Say]) -> tuple[float, str | None, tuple[Match, ...]]:
    """A verdict shows the score and the rules of whoever is the most against the message."""
    say = max(says, key=lambda each: each.severity)
    if say.is_blocked and not is_decided(say.matches):
        return say.log_odds, "blocked", ()
    names = ",".join([each.rule.name for each in say.matches[-_MOST_NAMED:]])
    return say.log_odds, names or None, say.matches


def failed(
    config: Config, model: str, envelope: Envelope | None = None, traits: Traits | None = None
) -> Verdict:
    """Scoring failed. The message is delivered all the same, unless a rule decides otherwise."""
    if envelope and traits:
        verdict = decide(config, envelope, None, model, traits=traits)
        if verdict.is_decided_by_rule:
            return verdict
    return Verdict("error", "pass", 0.0, config.thresholds.tag, model)


def _may_reject(config: Config, envelope: Envelope, recipient: str) -> bool:
    if envelope.is_queued:
        return False
    return not (config.policy.protect_postmaster and is_postmaster(config, recipient))


def _ordered(match: Match, may_reject: bool) -> Action:
    """What must not be rejected is still withheld."""
    if not match.rule.withholds:
        return "tag"
    is_rejected = match.rule.then == "reject" and may_reject and not match.is_feared
    return "reject" if is_rejected else "quarantine"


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
