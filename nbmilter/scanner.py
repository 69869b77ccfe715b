"""Bytes and an envelope in, a verdict and its evidence out. Every front end and `scan` use it."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nbmilter import policy
from nbmilter.classifiers import registry
from nbmilter.classifiers.mailings import reporters_of
from nbmilter.classifiers.protocol import Assessment, BulkModel, Evidence
from nbmilter.config.schema import Config, Thresholds
from nbmilter.features.sketch import sketch_of
from nbmilter.mail.document import Message, Site
from nbmilter.mail.reader import read_message
from nbmilter.policy import Envelope, Verdict
from nbmilter.store.members import MEMBER_ARRAYS, REPORTS, USER_VOTES, Members, holds, vote_key
from nbmilter.store.members import TAUGHT_ARRAYS as TAUGHT_ARRAYS
from nbmilter.store.members import taught_array as taught_array
from nbmilter.store.members import taught_key as taught_key
from nbmilter.store.snapshot import Snapshot
from nbmilter.store.starter import caution

# Just past 0.99, so that rounding cannot put a taught message under a threshold of 0.99.
_TAUGHT_LOG_ODDS = 4.6
_SURE_HAM_LOG_ODDS = -3.5
"""Below this, one user's report says too little about the copies that others get."""
_PAST_THE_THRESHOLD = 0.5


def site_of(config: Config) -> Site:
    return Site(config.own_hosts, config.policy.subject_tag)


@dataclass(frozen=True, slots=True)
class Scan:
    verdict: Verdict
    size: int
    message: Message | None = None
    assessment: Assessment | None = None
    own_log_odds: float | None = None
    """What the site's own classifier made of it. None while the starter serves."""
    scores: "Scores | None" = None
    """The site's, whoever the recipients are."""
    personal: Mapping[str, Assessment] = field(default_factory=dict)
    """For the recipients whose own votes change it."""

    def evidence(self, limit: int) -> list[Evidence]:
        return self.assessment.evidence(limit) if self.assessment else []


class Scores(NamedTuple):
    classifier: float
    content: float
    """With the message's own lesson. Only this can lead to quarantine or rejection."""
    assessment: Assessment
    """With all else that the site knows."""


class ServedModel:
    """A snapshot's classifier, bound by its lessons: a taught message gets its taught verdict."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.info = snapshot.info
        self._members = Members(snapshot.arrays).arrays()
        arrays = {name: each for name, each in snapshot.arrays.items() if name not in MEMBER_ARRAYS}
        self._classifier = registry.restore(self.info.recipe.settings, arrays)
        lessons = self.info.spam_messages, self.info.ham_messages
        self._caution = caution(*lessons) if self.info.recipe.on_starter else 0.0

    def assess(self, message: Message) -> Assessment:
        return self.score(message).assessment

    def assess_all(self, messages: Sequence[Message]) -> list[Assessment]:
        return [scores.assessment for scores in self.score_all(messages)]

    def score(self, message: Message, tag: float = Thresholds().tag) -> Scores:
        """`tag` is the probability that copies of a reported mailing must reach."""
        return self._bound(message, self._classifier.assess(message.document), tag)

    def score_all(self, messages: Sequence[Message], tag: float = Thresholds().tag) -> list[Scores]:
        if not isinstance(self._classifier, BulkModel):
            return [self.score(message, tag) for message in messages]
        assessments = self._classifier.assess_all([message.document for message in messages])
        return [self._bound(*pair, tag) for pair in zip(messages, assessments, strict=True)]

    @property
    def has_users(self) -> bool:
        return len(self._members[USER_VOTES]) > 0

    def assess_for(self, users: Sequence[str], message: Message, site: Assessment) -> Assessment:
        """For a mailbox that these logins read. The site's own, unless their votes change it."""
        for user in users:
            for is_spam in (False, True):
                if holds(self._members[USER_VOTES], vote_key(message.identity, user, is_spam)):
                    return _taught(site, is_spam, f"{user} taught this message as")
        return site

    def _bound(self, message: Message, assessment: Assessment, tag: float) -> Scores:
        own = assessment.log_odds
        if not math.isfinite(own):
            raise ArithmeticError("the model gave no finite score")
        if self._caution:
            reason = "far more spam than ham has been taught"
            assessment = _moved_to(own - self._caution, assessment, reason)
        key = taught_key(message.identity)
        for is_spam, name in TAUGHT_ARRAYS.items():
            if holds(self._members[name], key):
                assessment = _taught(assessment, is_spam, "this message was taught as")
                return Scores(own, assessment.log_odds, assessment)
        return Scores(own, assessment.log_odds, self._with_reports(message, assessment, tag))

    def _with_reports(self, message: Message, assessment: Assessment, tag: float) -> Assessment:
        reports, tagged = self._members[REPORTS], _log_odds_of(tag) + _PAST_THE_THRESHOLD
        if not len(reports) or assessment.log_odds >= tagged:
            return assessment
        reporters = reporters_of(sketch_of(message.document), reports)
        is_plausible = reporters.are_enough or assessment.log_odds > _SURE_HAM_LOG_ODDS
        if not (reporters.spam and is_plausible) or reporters.ham:
            return assessment
        count = len(reporters.spam)
        who = "the admin" if reporters.has_admin else f"{count} users" if count > 1 else "a user"
        return _moved_to(tagged, assessment, f"{who} reported a copy of this message as spam")


def _log_odds_of(threshold: float) -> float:
    threshold = min(max(threshold, 1e-15), 1 - 1e-15)
    return math.log(threshold / (1 - threshold))


def _taught(assessment: Assessment, is_spam: bool, reason: str) -> Assessment:
    bound = max if is_spam else min
    log_odds = bound(assessment.log_odds, _TAUGHT_LOG_ODDS if is_spam else -_TAUGHT_LOG_ODDS)
    return _moved_to(log_odds, assessment, f"{reason} {'spam' if is_spam else 'ham'}")


def _moved_to(log_odds: float, assessment: Assessment, reason: str) -> Assessment:
    if log_odds == assessment.log_odds:
        return assessment
    move = Evidence("lesson", reason, log_odds - assessment.log_odds)
    return Assessment(log_odds, lambda limit: [move, *assessment.evidence(limit)][:limit])


class Scanner:
    def __init__(self, config: Config, model: ServedModel) -> None:
        self.config = config
        self.model = model
        self.site = site_of(config)

    def scan(self, raw: bytes, envelope: Envelope) -> Scan:
        message = read_message(raw, self.site)
        if policy.exemption(self.config, envelope):
            return self._judge(len(raw), envelope, message, None)
        scores = self.model.score(message, self.config.thresholds.tag)
        return self._judge(len(raw), envelope, message, scores)

    def scan_all(self, raws: Sequence[bytes], user: str | None = None) -> list[Scan]:
        """Stored mail, which has no envelope. Quicker than one at a time."""
        messages, envelope = [read_message(raw, self.site) for raw in raws], Envelope(user=user)
        scored = self.model.score_all(messages, self.config.thresholds.tag)
        return [
            self._judge(len(raw), envelope, message, scores)
            for raw, message, scores in zip(raws, messages, scored, strict=True)
        ]

    def for_recipient(self, scan: Scan, envelope: Envelope, recipient: str) -> Scan:
        """The scan as it would have been for this recipient alone. Nothing is read again."""
        if scan.message is None:
            return scan
        alone = dataclasses.replace(envelope, recipients=(recipient,), user=None)
        scores = None if policy.exemption(self.config, alone) else scan.scores
        return self._judge(scan.size, alone, scan.message, scores)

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
            own = self.model.assess_for(policy.user_keys(self.config, reader), message, site)
            if own is not site:
                personal[reader] = own
        directions = {each.log_odds > site.log_odds for each in personal.values()}
        if len(personal) < len(readers) or len(directions) != 1:
            return personal, site
        return personal, min(personal.values(), key=lambda each: abs(each.log_odds - site.log_odds))
