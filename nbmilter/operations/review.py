"""The past messages whose labels would teach the model most, one for each mailing.

Those are the ones nearest to the threshold of a tag, by today's model.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbmilter.config.schema import Config
from nbmilter.learning.builder import current_scanner
from nbmilter.message.document import Document, Message
from nbmilter.operations import messages
from nbmilter.operations.labels import HeldMail, kept_message
from nbmilter.policy.verdict import log_odds_of
from nbmilter.reading.reader import read_message
from nbmilter.scanner import site_of
from nbmilter.scoring.copies import phrases_of
from nbmilter.scoring.parameters import PARAMETERS
from nbmilter.store.message_log import MessageLog, Query, Record
from nbmilter.store.message_log.figures import figures_of
from nbmilter.store.message_log.record import FATES, VERDICTS
from nbmilter.store.records import PEOPLE

_WEEK = 7 * 86400
_RESCORED_FOR_EACH = 3
"""So many times as many mailings as are asked for are scored again."""
_READ_FOR_EACH = 50


class Question(NamedTuple):
    record: Record
    document: Document
    log_odds: float
    """With its content as today's model scores it."""
    similar: int
    """How many more of its mailing were seen. There may be others."""


@dataclass
class _Mailing:
    record: Record
    message: Message
    phrases: frozenset[int]
    is_taught: bool = False
    size: int = 0

    def has(self, phrases: frozenset[int]) -> bool:
        needed = PARAMETERS.copy_share * max(len(phrases), len(self.phrases))
        return len(phrases & self.phrases) >= needed


def queue(
    config: Config, limit: int = 10, since: float | None = None, viewer: str | None = None
) -> list[Question]:
    """The best first, of the last week unless `since` is given. Empty while `lookback` is off."""
    query = Query(since=time.time() - _WEEK if since is None else since, viewer=viewer)
    threshold = log_odds_of(config.thresholds.tag)
    with messages.opened_log(config) as log:
        nearest = _nearest(log, query, threshold, limit * _READ_FOR_EACH) if log else []
        read = _with_messages(config, log, nearest) if log else iter(())
        mailings = _untaught_mailings(config, read, viewer, limit * _RESCORED_FOR_EACH)
    if not mailings:
        return []
    contents = current_scanner(config).model.contents([each.message for each in mailings])
    questions = []
    for mailing, content in zip(mailings, contents, strict=True):
        then = mailing.record.gravest
        log_odds = content.log_odds + (then.score or 0) - (then.content or 0)
        document = mailing.message.document
        questions.append(Question(mailing.record, document, log_odds, mailing.size - 1))
    return sorted(questions, key=lambda each: abs(each.log_odds - threshold))[:limit]


def _nearest(log: MessageLog, query: Query, threshold: float, limit: int) -> list[Record]:
    """Those that were scored and may be teachable, by their score at the time."""
    with log.reading():
        figures = figures_of(log.matching_rows(query))
        is_teachable = (figures["has_text"] > 0) | (figures["fate"] == FATES.index("held"))
        rows = (is_teachable & (figures["verdict"] >= VERDICTS.index("ham"))).nonzero()[0]
        distances = abs(figures["log_odds"][rows] - threshold)
        if len(rows) > limit:
            chosen = np.sort(np.argpartition(distances, limit)[:limit])
            rows, distances = rows[chosen], distances[chosen]
        numbers = figures["number"][rows[distances.argsort(kind="stable")]].tolist()
        return list(
            filter(None, (query.shown(log.record(each)) for each in dict.fromkeys(numbers)))
        )


def _with_messages(
    config: Config, log: MessageLog, records: list[Record]
) -> Iterator[tuple[Record, Message]]:
    held, site = HeldMail(config), site_of(config)
    # Mail that a rule held unscored may be what a scan failed on.
    for record in (each for each in records if each.gravest.score is not None):
        if packed := log.text(record):
            yield record, kept_message(record, packed)
        elif (raw := held.raw(record)) and (message := read_message(raw, site)).is_mail:
            yield record, message


def _untaught_mailings(
    config: Config, read: Iterator[tuple[Record, Message]], viewer: str | None, limit: int
) -> list[_Mailing]:
    """Each with the first of its messages. A person's vote on any of them answers for all."""
    mailings: list[_Mailing] = []
    with messages.standing_votes(config, viewer) as votes_on:
        for record, message in read:
            phrases = frozenset(phrases_of(message.document).hashes)
            mailing = next((each for each in mailings if each.has(phrases)), None)
            if mailing is None:
                if sum(not each.is_taught for each in mailings) >= limit:
                    break
                mailings.append(mailing := _Mailing(record, message, phrases))
            mailing.size += 1
            mailing.is_taught |= any(vote.teacher in PEOPLE for vote in votes_on(record))
    return [each for each in mailings if not each.is_taught]
