"""Bytes and an envelope in, a verdict and its evidence out. Every front end and `scan` use it."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat

from nbmilter import policy
from nbmilter.classifiers.protocol import Assessment, Evidence
from nbmilter.config.schema import Config
from nbmilter.mail.document import Message, Site
from nbmilter.mail.reader import read_message, read_messages
from nbmilter.policy import Envelope, Verdict
from nbmilter.policy.lists import has_rules, thresholds_for
from nbmilter.scanner.identification import Identifier
from nbmilter.scanner.model import Scores as Scores
from nbmilter.scanner.model import ServedModel as ServedModel
from nbmilter.scanner.model import Settled
from nbmilter.scoring.memory import TAUGHT_ARRAYS as TAUGHT_ARRAYS
from nbmilter.scoring.memory import taught_array as taught_array
from nbmilter.scoring.memory import taught_key as taught_key

_READERS_KEPT = 1000


def site_of(config: Config) -> Site:
    return Site(config.own_hosts, config.policy.subject_tag, config.authentication.trusted)


@dataclass(frozen=True, slots=True)
class Scan:
    verdict: Verdict
    size: int
    message: Message | None = None
    assessment: Assessment | None = None
    own_log_odds: float | None = None
    """What the site's own classifier made of it. None while the starter serves."""
    scores: Scores | None = None
    """The site's, whoever the recipients are."""
    personal: Mapping[str, Assessment] = field(default_factory=dict)
    """For the recipients whose own votes change it."""

    def evidence(self, limit: int) -> list[Evidence]:
        return self.assessment.evidence(limit) if self.assessment else []


class Scanner:
    def __init__(self, config: Config, model: ServedModel) -> None:
        self.config = config
        self.model = model
        self.site = site_of(config)
        self._identifier = Identifier(config)
        self._user_keys = functools.lru_cache(_READERS_KEPT)(
            functools.partial(policy.user_keys, config)
        )

    def scan(self, raw: bytes, envelope: Envelope) -> Scan:
        message = read_message(raw, self.site)
        if self._is_exempt(envelope, message):
            return self._judge(len(raw), envelope, message, None)
        scores = self.model.score(message, self.config.thresholds.tag)
        return self._judge(len(raw), envelope, message, self._identified(envelope, message, scores))

    def scan_all(self, raws: Sequence[bytes], user: str | None = None) -> list[Scan]:
        """Stored mail, which has no envelope. Quicker than one at a time."""
        messages, envelope = read_messages(raws, self.site), Envelope(user=user)
        scored = self.model.score_all(messages, self.config.thresholds.tag)
        scored = list(map(self._identified, repeat(envelope), messages, scored))
        return list(map(self._judge, map(len, raws), repeat(envelope), messages, scored))

    def for_recipient(self, scan: Scan, envelope: Envelope, recipient: str) -> Scan:
        """The scan as it would have been for this recipient alone. Nothing is read again."""
        if scan.message is None:
            return scan
        alone = dataclasses.replace(envelope, recipients=(recipient,), user=None)
        scores = None if self._is_exempt(alone, scan.message) else scan.scores
        if scores and len(envelope.recipients) > 1:
            scores = self._identified(alone, scan.message, scores)
        return self._judge(scan.size, alone, scan.message, scores)

    def deciding_move(self, scan: Scan, user: str) -> Settled | None:
        """The move that gave this user a verdict of their own, if one did."""
        message, users = scan.message, policy.user_keys(self.config, user)
        if message is None or not any(each.field == "move" for each in scan.evidence(1)):
            return None
        return self.model.settled(
            users, message, lambda: self._identifier.is_colleague(message.origin, users)
        )

    def _is_exempt(self, envelope: Envelope, message: Message) -> bool:
        if not has_rules(self.config, envelope):
            return False
        author, is_proven = message.origin.author, message.origin.proof == "passed"
        return bool(
            policy.exemption(
                self.config, envelope, author=author, is_author_authenticated=is_proven
            )
        )

    def _identified(self, envelope: Envelope, message: Message, scores: Scores) -> Scores:
        findings = self._identifier.findings(message, envelope, self.model.senders)
        return self.model.with_findings(message, scores, findings, self.config.thresholds)

    def _judge(
        self, size: int, envelope: Envelope, message: Message, scores: Scores | None
    ) -> Scan:
        info = self.model.info
        personal, assessment = self._personally(envelope, message, scores) if scores else ({}, None)
        verdict = policy.decide(
            self.config,
            envelope,
            assessment.log_odds if assessment else None,
            info.name,
            is_gtube=message.is_gtube,
            on_starter=self.model.info.recipe.on_starter,
            author=message.origin.author,
            is_author_authenticated=message.origin.proof == "passed",
            content_log_odds=scores.content if scores else None,
        )
        own = scores.classifier if scores and not info.recipe.on_starter else None
        return Scan(verdict, size, message, assessment, own, scores, personal)

    def _personally(
        self, envelope: Envelope, message: Message, scores: Scores
    ) -> tuple[dict[str, Assessment], Assessment]:
        """Each one's own assessment, and that of a shared copy: the mildest, if all agree."""
        site = scores.assessment
        if not self.model.has_users:
            return {}, site
        readers = set(envelope.recipients or filter(None, [envelope.user]))
        readers.difference_update(policy.trapped(self.config, envelope))
        personal = {}
        for reader in readers:
            own = self._assess_for(reader, message, scores)
            if own is not site:
                personal[reader] = own
        if not personal:
            return personal, site
        directions = {each.log_odds > site.log_odds for each in personal.values()}
        if len(personal) < len(readers) or len(directions) != 1:
            return personal, site
        return personal, min(personal.values(), key=lambda each: abs(each.log_odds - site.log_odds))

    def _assess_for(self, reader: str, message: Message, scores: Scores) -> Assessment:
        users = self._user_keys(reader)
        return self.model.assess_for(
            users,
            message,
            scores.assessment,
            limits=lambda: thresholds_for(self.config, users[0] if "@" not in reader else reader),
            is_colleague=lambda: self._identifier.is_colleague(message.origin, users),
            is_suspect=scores.is_suspect,
        )
