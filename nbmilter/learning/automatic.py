"""Lessons that no person gives: the filter's own sure verdicts, and mail to traps.

A campaign that slips through is self-taught as ham. Each copy makes the next look safer, until the
model doubts the very reports that would end it. Tagged ham can feed on itself in the same way. So
what the filter taught itself about a sender is taken back, once people say that it was wrong.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nbmilter import policy
from nbmilter.config.schema import Config
from nbmilter.learning import voting
from nbmilter.learning.model import UNRECORDED, recorded_votes
from nbmilter.message.document import Message
from nbmilter.policy import Envelope
from nbmilter.scanner import Scan
from nbmilter.store.journal import Journal
from nbmilter.store.records import PEOPLE, TEACHERS, Teacher, Vote, pack_text

_SURE_OF_HAM = -1.6
_SURE_OF_SPAM = 3.5

_OVERRULED_SHARE = 0.1
"""Of a sender's self-taught lessons. Careless filing accounts for far fewer."""


class AutomaticVote(NamedTuple):
    message: Message
    is_spam: bool
    teacher: Teacher


def automatic_vote(config: Config, scan: Scan, envelope: Envelope) -> AutomaticVote | None:
    """What a message that was just filtered has to teach."""
    own, verdict = scan.own_log_odds, scan.verdict
    if scan.message is None or scan.score is None:
        return None
    if scan.message.is_gtube or not scan.message.is_mail:
        return None
    if policy.trapped(config, envelope):
        return AutomaticVote(scan.message, True, "trap")
    if not config.learning.auto or own is None or verdict.rule:
        return None
    # The model itself must be sure, and nothing else may have spoken against it.
    if verdict.category == "spam" and min(own, verdict.log_odds) > _SURE_OF_SPAM:
        return AutomaticVote(scan.message, True, "auto")
    if verdict.category == "ham" and max(own, verdict.log_odds) < _SURE_OF_HAM:
        return AutomaticVote(scan.message, False, "auto")
    return None


def record_automatic(journal: Journal, lessons: Sequence[AutomaticVote]) -> None:
    """A message on which this teacher or a higher one has ever spoken is left alone."""
    packed = {lesson.message.identity: pack_text(lesson.message) for lesson in lessons}
    with journal.writing():
        news = {
            (lesson.message.identity, lesson.teacher): lesson
            for lesson in lessons
            if all(
                TEACHERS.index(vote.teacher) > TEACHERS.index(lesson.teacher)
                for vote in journal.votes.on(lesson.message.identity)
            )
        }
        if not news:
            return
        version, now = journal.auto_version(), time.time()
        votes = [
            Vote(
                identity=message.identity,
                teacher=teacher,
                name="",
                is_spam=is_spam,
                document=journal.store_document(packed[message.identity]),
                arrived=now,
                taught=now,
                user=None,
                batch=UNRECORDED,
                is_single=False,
                stamp=UNRECORDED,
            )
            for message, is_spam, teacher in news.values()
        ]
        voting.cast(journal, recorded_votes(votes, version), version)
        journal.count_votes(votes)


def drop_excess(config: Config, journal: Journal) -> int:
    """Automatic lessons get only the room that people's leave. The larger class gives way."""
    if not any(_excess(config, journal).values()):
        return 0
    with journal.writing():
        oldest = [
            vote
            for is_spam, count in _excess(config, journal).items()
            for vote in journal.votes.oldest_automatic(is_spam, count)
        ]
        version = journal.auto_version()
        voting.cast(journal, [vote.withdrawn(version) for vote in oldest], version)
    return len(oldest)


def _excess(config: Config, journal: Journal) -> dict[bool, int]:
    room = config.learning.max_automatic
    if most := config.retention.max_messages:
        room = min(room, max(most - sum(journal.counts(PEOPLE)), 0))
    held = {is_spam: journal.votes.count_automatic(is_spam) for is_spam in (True, False)}
    spam_kept = min(held[True], max(room // 2, room - held[False]))
    return {True: held[True] - spam_kept, False: max(held[False] - (room - spam_kept), 0)}


class OverruledSenders:
    """The journal has no index by sender. This keeps one, and fills it only when it is needed."""

    def __init__(self) -> None:
        self._considered: int | None = None
        self._indexed = self._size = 0
        self._positions: defaultdict[tuple[str, bool | None], list[int]] = defaultdict(list)

    def consider(self, journal: Journal) -> int:
        """Act on the votes since the last call. Returns how many lessons were taken back."""
        head = journal.head().vote
        since = head if self._considered is None else self._considered
        with journal.reading():
            overruled = journal.votes.self_taught_overruled_since(since)
            senders = {_sender(journal, vote) for vote in overruled}
            if senders:
                self._extend_index(journal)
        withdrawn = self._withdraw(journal, senders) if senders else 0
        self._considered = head
        return withdrawn

    def _extend_index(self, journal: Journal) -> None:
        votes, head = journal.votes, journal.head().vote
        standing = votes.count_automatic(True) + votes.count_automatic(False)
        if self._size > 2 * standing or self._indexed > head:  # Mostly stale, or another journal's.
            self._positions.clear()
            self._indexed = self._size = 0
        for position, vote in votes.self_taught_since(self._indexed):
            self._positions[_sender(journal, vote)].append(position)
            self._indexed, self._size = position, self._size + 1

    def _withdraw(self, journal: Journal, senders: set[tuple[str, bool | None]]) -> int:
        with journal.writing():
            mistaken: list[Vote] = []
            for address, is_spam in senders:
                positions = self._positions[address, is_spam] if address else []
                standing, overruled = journal.votes.count_self_taught(positions)
                if overruled >= _OVERRULED_SHARE * standing:
                    mistaken += journal.votes.self_taught_unopposed(positions)
            if mistaken:
                version = journal.auto_version()
                voting.cast(journal, [vote.withdrawn(version) for vote in mistaken], version)
        return len(mistaken)


def _sender(journal: Journal, vote: Vote) -> tuple[str, bool | None]:
    return journal.text(vote).sender.address, vote.is_spam
