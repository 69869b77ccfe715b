"""Bytes and an envelope in, a verdict and its evidence out: reading, scoring and policy, joined.

Every front end and `scan` use it.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat

from nbmilter import policy
from nbmilter.classifiers.protocol import Assessment, Evidence
from nbmilter.config.schema import Config
from nbmilter.message.addresses import organisations
from nbmilter.message.document import Message, Site
from nbmilter.message.route import SmtpFacts
from nbmilter.policy import Envelope, Verdict
from nbmilter.policy.lists import has_lists, is_subject_to_rules, thresholds_for
from nbmilter.policy.rules import Traits, unread_traits
from nbmilter.policy.verdict import CERTAIN_LOG_ODDS
from nbmilter.reading.mime import Part
from nbmilter.reading.reader import read_with_parts
from nbmilter.reading.whole import read_whole
from nbmilter.scoring import history
from nbmilter.scoring.case import Case, Recipient, no_recall
from nbmilter.scoring.model import ServedModel
from nbmilter.scoring.score import Score, score
from nbmilter.store.correspondents import CorrespondentReader

_RECIPIENTS_CACHED = 1000
_MOST_VOUCHING = 20
_ROUNDING = 1e-9


def site_of(config: Config) -> Site:
    settings = config.authentication
    own = organisations((*settings.own_domains, *config.own_hosts))
    return Site(config.own_hosts, config.policy.subject_tag, settings.trusted, own)


@dataclass(frozen=True, slots=True)
class Scan:
    verdict: Verdict
    size: int
    message: Message | None = None
    score: Score | None = None
    """None if it was not scored."""
    own_log_odds: float | None = None
    """The site's own classifier's, with the sender's history. None while the starter serves."""
    traits: Traits | None = None
    """None if no rule could apply."""

    def evidence(self, limit: int) -> list[Evidence]:
        """The admin's rules come first."""
        score = self.score
        ruled = rule_evidence(self.verdict, score.log_odds if score else 0.0)[:limit]
        return ruled + (score.evidence(limit - len(ruled)) if score else [])

    def explanation(self, limit: int) -> list[Evidence]:
        """The same, with a last piece that makes them add up to the verdict's log-odds."""
        return adding_up(self.evidence(limit - 1), self.verdict.log_odds)


def rule_evidence(verdict: Verdict, score: float) -> list[Evidence]:
    """Each rule that held, with how far it moved the score."""
    evidence = []
    for rule, reason, _ in verdict.matches:
        weight = verdict.log_odds - score if rule.then else rule.points / policy.points(1)
        evidence.append(Evidence("rule", f"{rule.name}: {reason}", weight))
        score += weight
    return evidence


def adding_up(evidence: list[Evidence], log_odds: float) -> list[Evidence]:
    rest = log_odds - sum(each.weight for each in evidence)
    if abs(rest) < _ROUNDING:
        return evidence
    is_ruled = log_odds == CERTAIN_LOG_ODDS
    reason = "a rule of the policy decided" if is_ruled else "all weaker evidence together"
    return [*evidence, Evidence("rest", reason, rest)]


class Scanner:
    def __init__(self, config: Config, model: ServedModel) -> None:
        self.config = config
        self.model = model
        self.site = site_of(config)
        self._own = organisations(config.authentication.own_domains)
        self._correspondents = CorrespondentReader(config.state_dir, config.authentication)
        self._logins = functools.lru_cache(_RECIPIENTS_CACHED)(
            functools.partial(policy.user_keys, config)
        )

    def scan(self, raw: bytes, envelope: Envelope) -> Scan:
        (message,), (parts,) = read_with_parts([raw], self.site, _connection(envelope))
        content = None if self._is_exempt(envelope, message) else self.model.content(message)
        return self._judge(
            len(raw), envelope, message, content, self._traits(raw, envelope, message, parts)
        )

    def scan_all(self, raws: Sequence[bytes], user: str | None = None) -> list[Scan]:
        """Stored mail, which has no envelope. Quicker than one at a time."""
        (messages, parts), envelope = read_with_parts(raws, self.site), Envelope(user=user)
        contents = self.model.contents(messages)
        traits = map(self._traits, raws, repeat(envelope), messages, parts)
        return list(map(self._judge, map(len, raws), repeat(envelope), messages, contents, traits))

    def for_recipient(self, scan: Scan, envelope: Envelope, recipient: str) -> Scan:
        """The scan as it would have been for this recipient alone. Nothing is read again."""
        alone = dataclasses.replace(envelope, recipients=(recipient,), user=None)
        if alone == envelope:
            return scan
        if scan.message is None:
            return self.failed(scan.size, alone, scan.traits)
        scored = None if self._is_exempt(alone, scan.message) else scan.score
        content = scored.content if scored else None
        return self._judge(scan.size, alone, scan.message, content, scan.traits)

    def failed(self, size: int, envelope: Envelope, traits: Traits | None = None) -> Scan:
        """In place of a scan that failed, so that breaking one is no way past a rule."""
        if traits is None and is_subject_to_rules(self.config, envelope):
            traits = unread_traits(self.config, envelope)
        verdict = policy.failed(self.config, self.model.info.name, envelope, traits)
        return Scan(verdict, size, traits=traits)

    def read_traits(self, raw: bytes, envelope: Envelope) -> Traits | None:
        """Without scoring the message."""
        if not is_subject_to_rules(self.config, envelope):
            return None
        (message,), (parts,) = read_with_parts([raw], self.site, _connection(envelope))
        return self._traits(raw, envelope, message, parts)

    def _traits(
        self, raw: bytes, envelope: Envelope, message: Message, parts: list[Part]
    ) -> Traits | None:
        if not is_subject_to_rules(self.config, envelope):
            return None
        return Traits(
            message.sender, *read_whole(raw, message, parts, self.site, self.config.rule_fields)
        )

    def _is_exempt(self, envelope: Envelope, message: Message) -> bool:
        if not has_lists(self.config, envelope):
            return False
        author, is_proven = message.sender.address, message.sender.proof == "passed"
        return bool(
            policy.exemption(
                self.config, envelope, author=author, is_author_authenticated=is_proven
            )
        )

    def _judge(
        self,
        size: int,
        envelope: Envelope,
        message: Message,
        content: Assessment | None,
        traits: Traits | None,
    ) -> Scan:
        info = self.model.info
        scored = self._score(envelope, message, content) if content else None
        verdict = policy.decide(
            self.config,
            envelope,
            scored.log_odds if scored else None,
            info.name,
            is_gtube=message.is_gtube,
            on_starter=info.recipe.on_starter,
            author=message.sender.address,
            is_author_authenticated=message.sender.proof == "passed",
            content_log_odds=scored.to_withhold if scored else None,
            traits=traits,
        )
        if scored is None or info.recipe.on_starter:
            return Scan(verdict, size, message, scored, None, traits)
        own = scored.content.log_odds + history.weight_in(scored.findings)
        return Scan(verdict, size, message, scored, own, traits)

    def _score(self, envelope: Envelope, message: Message, content: Assessment) -> Score:
        """A copy that several share gets the site's score, or the mildest if all differ one way."""
        config, memory = self.config, self.model.memory
        traps = set(policy.trapped(config, envelope))
        named = filter(None, envelope.recipients or [envelope.user])
        names = [name for name in named if name not in traps]
        checks = bool(self._own or self.site.trusted) and not policy.is_outbound(config, envelope)
        recall = self._correspondents.recall if self._own else no_recall
        case = Case(message, memory.facts, memory.reports, Recipient(), self._own, checks, recall)
        if len(names) == 1:
            return self._score_for(names[0], case, content)

        site = score(self._read_by(case, (), names[:_MOST_VOUCHING]), content, config.thresholds)
        personal = []
        for name in names:
            personal.append(own := self._score_for(name, case, content))
            differences = (each.log_odds - site.log_odds for each in (own, personal[0]))
            if not own.is_personal or math.prod(differences) <= 0:
                return site
        return min(personal, key=lambda each: abs(each.log_odds - site.log_odds), default=site)

    def _score_for(self, name: str, case: Case, content: Assessment) -> Score:
        logins = self._logins(name)
        thresholds = thresholds_for(self.config, name if "@" in name else logins[0])
        return score(self._read_by(case, logins, [name]), content, thresholds)

    def _read_by(self, case: Case, logins: tuple[str, ...], readers: list[str]) -> Case:
        # To names the alias that a user wrote from, but any stranger can write it.
        if case.sender.proof == "passed" or not readers:
            readers = [*readers, *case.sender.addressees]
        addresses = tuple(self._logins(each)[0] for each in readers) if case.checks_identity else ()
        return case._replace(recipient=Recipient(logins, addresses))


def _connection(envelope: Envelope) -> SmtpFacts | None:
    if envelope.is_from_smtp:
        return SmtpFacts(
            envelope.sender, envelope.recipients, envelope.client, envelope.client_name
        )
    return None
