"""A model as it serves: the classifier, bound by all else that the site and its users taught."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nbmilter.classifiers import registry
from nbmilter.classifiers.mailings import reporters_of
from nbmilter.classifiers.protocol import Assessment, BulkModel
from nbmilter.classifiers.searching import for_bisect
from nbmilter.config.schema import Thresholds
from nbmilter.features.sketch import sketch_of
from nbmilter.mail.document import Message
from nbmilter.scoring.history import history_of, with_evidence
from nbmilter.scoring.memory import (
    HISTORY,
    MOVES,
    REPORTS,
    SENDERS,
    TAUGHT_ARRAYS,
    USER_VOTES,
    Memory,
    classifier_arrays,
    holds,
    taught_key,
    vote_key,
)
from nbmilter.senders.findings import Finding, moved_to, tagged_at, weighed
from nbmilter.senders.moves import (
    Move,
    deciding_move,
    finding_of,
    is_a_matter_of_taste,
    move_key,
    moves_under,
    senders_of,
)
from nbmilter.senders.record import Record
from nbmilter.store.snapshot import Snapshot
from nbmilter.store.starter import caution

# Just past 0.99, so that rounding cannot put a taught message under a threshold of 0.99.
_TAUGHT_LOG_ODDS = 4.6
_SURE_HAM_LOG_ODDS = -3.5
"""Below this, one user's report says too little about the copies that others get."""
_USUAL_THRESHOLDS = Thresholds()


class Scores(NamedTuple):
    classifier: float
    content: float
    """With the message's own lesson. Only this can lead to quarantine or rejection."""
    assessment: Assessment
    """With all else that the site knows."""
    is_suspect: bool = False
    """Whether its sender seems forged or a look-alike, so that no rescue covers it."""
    anonymous: Assessment | None = None
    """The assessment before the evidence about its sender, if there was any."""


class Settled(NamedTuple):
    """The move that decides a message for a user."""

    user: str
    sender: str
    move: Move


class ServedModel:
    """A snapshot's classifier, bound by its lessons: a taught message gets its taught verdict."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.info = snapshot.info
        members = Memory(snapshot.arrays)
        self._taught = {
            each: for_bisect(members.array(name)) for each, name in TAUGHT_ARRAYS.items()
        }
        self._reports = members.array(REPORTS)
        self._votes, self._moves = members.layers(USER_VOTES), members.layers(MOVES)
        self.senders = Record(members.layers(SENDERS))
        arrays = classifier_arrays(snapshot.arrays)
        self._history = members.layers(HISTORY)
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
        return bool(self._votes)

    def with_findings(
        self, message: Message, scores: Scores, findings: Sequence[Finding], limits: Thresholds
    ) -> Scores:
        """They replace any earlier ones. A taught message or reported mailing stays as it is."""
        if scores.anonymous:
            scores = Scores(scores.classifier, scores.content, scores.anonymous)
        if not findings or self._label_of(message) is not None:
            return scores
        is_suspect = any(each.is_suspicion for each in findings)
        if scores.assessment.log_odds > scores.content and not is_suspect:
            return scores
        assessment = weighed(scores.assessment, findings, limits)
        return Scores(scores.classifier, scores.content, assessment, is_suspect, scores.assessment)

    def assess_for(
        self,
        users: Sequence[str],
        message: Message,
        site: Assessment,
        *,
        limits: Callable[[], Thresholds] = lambda: _USUAL_THRESHOLDS,
        is_colleague: Callable[[], bool] = lambda: False,
        is_suspect: bool = False,
    ) -> Assessment:
        """For a mailbox that these logins read. The site's own, unless their votes change it.

        Few messages meet a move, so what only a move needs is asked for then.
        """
        for user in users:
            key = vote_key(message.identity, user, False)
            if votes := self._votes.between(key, key + 2):
                return _taught(site, votes[0] != key, f"{user} taught this message as")
        settled = self.settled(users, message, is_colleague)
        if settled is None or (is_suspect and not settled.move.is_spam):
            return site
        finding = finding_of(settled.move, settled.user, settled.sender, message.origin)
        return weighed(site, [finding], limits())

    def settled(
        self, users: Sequence[str], message: Message, is_colleague: Callable[[], bool]
    ) -> Settled | None:
        for sender in senders_of(message.origin):
            for user in users:
                if moves := moves_under(self._moves, move_key(user, sender)):
                    move = deciding_move(moves, message, is_colleague=is_colleague())
                    return move and Settled(user, sender, move)
        return None

    def _label_of(self, message: Message) -> bool | None:
        key = taught_key(message.identity)
        for is_spam, taught in self._taught.items():
            if holds(taught, key):
                return is_spam
        return None

    def _bound(self, message: Message, assessment: Assessment, tag: float) -> Scores:
        history = history_of(message.origin, lambda key: self._history.count(key, key + 1))
        assessment = with_evidence(assessment, history)
        own = assessment.log_odds
        if not math.isfinite(own):
            raise ArithmeticError("the model gave no finite score")
        if self._caution:
            reason = "far more spam than ham has been taught"
            assessment = _moved_to(own - self._caution, assessment, reason)
        if (is_spam := self._label_of(message)) is not None:
            assessment = _taught(assessment, is_spam, "this message was taught as")
            return Scores(own, assessment.log_odds, assessment)
        return Scores(own, assessment.log_odds, self._with_reports(message, assessment, tag))

    def _with_reports(self, message: Message, assessment: Assessment, tag: float) -> Assessment:
        if not len(self._reports) or assessment.log_odds >= (tagged := tagged_at(tag)):
            return assessment
        reporters = reporters_of(sketch_of(message.document), self._reports)
        is_plausible = reporters.are_enough or assessment.log_odds > _SURE_HAM_LOG_ODDS
        if not (reporters.spam and is_plausible) or reporters.ham:
            return assessment
        count = len(reporters.spam)
        is_lone = count == 1 and not reporters.has_admin and assessment.log_odds < 0
        if is_lone and is_a_matter_of_taste(message.origin, message.document):
            return assessment
        who = "the admin" if reporters.has_admin else f"{count} users" if count > 1 else "a user"
        return _moved_to(tagged, assessment, f"{who} reported a copy of this message as spam")


def _taught(assessment: Assessment, is_spam: bool, reason: str) -> Assessment:
    bound = max if is_spam else min
    log_odds = bound(assessment.log_odds, _TAUGHT_LOG_ODDS if is_spam else -_TAUGHT_LOG_ODDS)
    return _moved_to(log_odds, assessment, f"{reason} {'spam' if is_spam else 'ham'}")


def _moved_to(log_odds: float, assessment: Assessment, reason: str) -> Assessment:
    return moved_to(log_odds, assessment, reason, "lesson")
