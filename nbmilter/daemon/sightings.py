"""What the message log keeps of a message that a front end has dealt with, and what it does not."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nbmilter.classifiers.protocol import Evidence
from nbmilter.config.schema import Config
from nbmilter.frontends.service import FrontendName, Treatment
from nbmilter.message.document import Message
from nbmilter.message.identity import MAX_SUBJECT
from nbmilter.policy import Envelope, Verdict, is_outbound
from nbmilter.policy.rules import Traits
from nbmilter.policy.users import is_own_address, user_key, user_keys
from nbmilter.reading.body import MAX_LINKS
from nbmilter.reading.links import hosts, may_lack_hosts
from nbmilter.reading.whole import bare_hosts
from nbmilter.scanner import Scan, rule_evidence
from nbmilter.scoring.score import Score
from nbmilter.store.message_log import Copy, Judgement, Record
from nbmilter.store.message_log.record import Piece
from nbmilter.store.records import pack_text

_PHRASES_KEPT = 8
_MOST_ATTACHMENTS = 20
_MOST_LINKS = 50
_LONGEST_NAME = 255
_RECIPIENTS_CACHED = 1000


class Sighting(NamedTuple):
    frontend: FrontendName
    scan: Scan
    envelope: Envelope
    treatments: Sequence[Treatment]
    time: float
    own_scores: Mapping[str, Score | None] = {}
    """Of the recipients for whom LMTP's score is not the scan's."""
    is_continuation: bool = False


class Recorder:
    def __init__(self, config: Config) -> None:
        self.config = config
        self._readers = functools.lru_cache(_RECIPIENTS_CACHED)(self._find_readers)

    def _find_readers(self, recipient: str, is_outbound: bool, is_mailbox: bool) -> tuple[str, ...]:
        is_ours = is_mailbox or is_own_address(self.config, recipient, is_outbound=is_outbound)
        return user_keys(self.config, recipient) if recipient and is_ours else ()

    def record(self, sighting: Sighting) -> Record:
        """Without its phrases."""
        frontend, scan, envelope, treatments, when, own_scores, is_continuation = sighting
        shared = _judgement(scan.verdict, scan.score)
        is_going_out, is_mailbox = is_outbound(self.config, envelope), frontend == "lmtp"
        copies = []
        for recipient, verdict, fate, stored_as in treatments:
            is_shared = verdict is scan.verdict and recipient not in own_scores
            score = own_scores.get(recipient, scan.score)
            copy = Copy(
                shared if is_shared else _judgement(verdict, score),
                recipient,
                self._readers(recipient, is_going_out, is_mailbox),
                fate,
                held_as=stored_as if fate in ("held", "trapped") else None,
                is_mailbox=is_mailbox,
            )
            copies.append(copy)
        login = envelope.login or envelope.reported_login
        record = Record(
            shared,
            tuple(copies),
            when,
            frontend,
            queue_id=envelope.queue_id,
            next_queue_id=treatments[0].stored_as,
            size=scan.size,
            client=envelope.client,
            is_authenticated=envelope.authenticated,
            login=login and user_key(self.config, login),
            sender=envelope.sender,
            cut_short=("subject", "links", "attachments"),
            model=scan.verdict.model,
            on_starter=scan.own_log_odds is None and scan.score is not None,
            passed_as=envelope.passed_as,
            is_continuation=is_continuation,
            is_queued=envelope.is_queued,
        )
        return _with_message(record, scan.message, scan.traits) if scan.message else record

    def text(self, record: Record, message: Message | None) -> bytes | None:
        is_kept = message and message.is_mail and record.keeps_text(self.config.lookback.text)
        return pack_text(message) if message and is_kept else None


def phrases(scan: Scan) -> tuple[Piece, ...]:
    """Only for a record that is suspect. Ham is people's private mail."""
    return _pieces(scan.score.content.evidence(_PHRASES_KEPT)) if scan.score else ()


def _judgement(verdict: Verdict, score: Score | None) -> Judgement:
    decided = verdict.category, verdict.action, verdict.log_odds, verdict.rule, verdict.withheld
    ruled = rule_evidence(verdict, score.log_odds if score else 0.0)
    if score is None:
        return Judgement(*decided, findings=_pieces(ruled))
    parts = score.log_odds, score.content.log_odds, score.to_withhold
    is_pinned = any(each.strength != "sign" or each.is_warning for each in score.findings)
    weighed = [(each.name, *each[2:]) for each in score.findings] if is_pinned else []
    return Judgement(*decided, *parts, _pieces(ruled + score.shifts), tuple(weighed))


def _pieces(evidence: list[Evidence]) -> tuple[Piece, ...]:
    return tuple([(field, feature, round(weight, 3)) for field, feature, weight in evidence])


def _with_message(record: Record, message: Message, traits: Traits | None) -> Record:
    sender, document = message.sender, message.document
    links, attachments = hosts(document.links) if document.links else [], message.attachments
    lacks_names = not message.is_read_whole
    lacks_links = lacks_names or may_lack_hosts(links, MAX_LINKS)
    # Where rules have read the whole message, a replay should see what they saw.
    if traits and "attachment" in traits.values:
        attachments = tuple(traits.values["attachment"])
        lacks_names = "attachment" in traits.incomplete
    if traits and "link" in traits.values:
        links, more = [], list(filter(str.isascii, traits.values["link"]))
        lacks_links = "link" in traits.incomplete
    else:
        more = [each for each in dict.fromkeys(bare_hosts(document.text)) if each not in links]
    kept = [each for each in more if len(each) <= _LONGEST_NAME][:_MOST_LINKS]
    names = tuple([each[:_LONGEST_NAME] for each in attachments[:_MOST_ATTACHMENTS]])
    is_cut_short = {
        # It is cut before its disguises come off, which shortens it further.
        "subject": len(document.subject) >= MAX_SUBJECT // 2,
        "links": lacks_links or kept != more,
        "attachments": lacks_names or names != attachments,
    }
    return record._replace(
        identity=message.identity.hex(),
        message_id=message.message_id or None,
        author=sender.address,
        author_name=sender.name,
        proof=sender.proof,
        signers=sender.signers,
        list_id=sender.list_id,
        subject=document.subject,
        links=(*links, *kept),
        attachments=names,
        cut_short=tuple([name for name, is_so in is_cut_short.items() if is_so]),
        is_gtube=message.is_gtube,
    )
