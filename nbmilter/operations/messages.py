"""Finding past messages. `viewer` is always a user's `user_key`, or None for the admin."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.message.document import Document
from nbmilter.policy.users import user_keys
from nbmilter.policy.verdict import points, probability_of
from nbmilter.store.message_log import Copy, Judgement, MessageLog, Query, Record
from nbmilter.store.quarantine import Quarantine

if TYPE_CHECKING:
    from nbmilter.store.records import Vote

OWN_ID = re.compile(r"([0-9]{1,15})-[0-9a-f]{4}")
_MOST_NAMED = 5


class NotOnRecord(UserError):
    pass


class Details(NamedTuple):
    record: Record
    """Its copies tell of later releases."""
    document: Document | None
    """None unless its text is kept."""
    votes: "list[Vote]"


@contextlib.contextmanager
def opened_log(config: Config) -> Iterator[MessageLog | None]:
    """None while `lookback` is off, or no message has been logged."""
    if config.lookback.messages and MessageLog.exists(config.state_dir):
        with MessageLog(config.state_dir) as log:
            yield log
    else:
        yield None


def require_log(config: Config) -> None:
    if not config.lookback.messages:
        raise UserError("no messages are on record, as lookback is off")


def search(config: Config, query: Query) -> Iterator[Record]:
    """Newest first."""
    require_log(config)
    with opened_log(config) as log:
        yield from map(_deletion_finder(config), log.each(query) if log else ())


def is_copy_for(config: Config, recipients: Collection[str]) -> Callable[[Copy], bool]:
    """The log has an address as it was sent, and Postfix may have respelled it for LMTP."""
    names, users = set(recipients), {user_keys(config, each) for each in recipients}
    return lambda copy: copy.recipient in names or copy.users in users


def _deletion_finder(config: Config) -> Callable[[Record], Record]:
    """Only the quarantine knows what is left, since mail also expires or is removed by hand."""
    recipients_of = Quarantine(config.state_dir).recipient_finder()

    @functools.lru_cache(1)
    def is_still_held(held_as: str) -> Callable[[Copy], bool]:
        recipients = recipients_of(held_as)
        return (lambda _: True) if recipients is None else is_copy_for(config, recipients)

    def as_now(copy: Copy) -> Copy:
        is_gone = copy.fate == "held" and copy.held_as and not is_still_held(copy.held_as)(copy)
        return copy._replace(fate="deleted") if is_gone else copy

    return lambda record: record._replace(copies=tuple(map(as_now, record.copies)))


def find(config: Config, identifier: str, viewer: str | None = None) -> Record:
    """By any id that `Query.id` takes. Raises NotOnRecord, also if only others got the message."""
    with opened_log(config) as log:
        found = _with_id(log, Query(id=identifier, viewer=viewer)) if log and identifier else []
    if not found:
        why = "see `nbmilter search`" if config.lookback.messages else "lookback is off"
        raise NotOnRecord(f"no message with the id {identifier} is on record; {why}")
    # Anyone can write another message's Message-ID, and Postfix uses queue ids again.
    if len({each.identity for each in found}) > 1:
        ids = ", ".join(each.id for each in found[:_MOST_NAMED])
        raise UserError(f"several messages have the id {identifier}; the latest are {ids}")
    return _deletion_finder(config)(next((each for each in found if each.has_text), found[0]))


def _with_id(log: MessageLog, query: Query) -> list[Record]:
    """The log's own id says where its record is."""
    if own := OWN_ID.fullmatch(query.id):
        latest = log.search(dataclasses.replace(query, before=int(own[1]) + 1, limit=1))
        if latest and latest[0].id == query.id:
            return latest
    return list(log.each(query))


def details(config: Config, identifier: str, viewer: str | None = None) -> Details:
    from nbmilter.store.records import Text  # It loads NumPy, which a search does without.

    record = find(config, identifier, viewer)
    packed = kept_text(config, record)
    document = Text(packed).document if packed else None
    return Details(record, document, votes_on(config, record, viewer))


def kept_text(config: Config, record: Record) -> bytes | None:
    """As `pack_text` made it."""
    with opened_log(config) as log:
        return log.text(record) if log and record.has_text else None


def votes_on(config: Config, record: Record, viewer: str | None = None) -> "list[Vote]":
    """Those that stand. A user is shown only their own."""
    with standing_votes(config, viewer) as votes:
        return votes(record)


@contextlib.contextmanager
def standing_votes(
    config: Config, viewer: str | None = None
) -> "Iterator[Callable[[Record], list[Vote]]]":
    """Yields `votes_on`, for many records."""
    from nbmilter.store.journal import Journal
    from nbmilter.store.records import voter_name

    if not Journal.exists(config.state_dir):
        yield lambda _: []
        return
    own = "user", voter_name("user", viewer)
    with Journal(config.state_dir) as journal:
        yield lambda record: [
            vote
            for vote in journal.votes.on(bytes.fromhex(record.identity))
            if vote.is_spam is not None and (viewer is None or (vote.teacher, vote.name) == own)
        ]


def as_json(
    record: Record, votes: "list[Vote]", judgement: Judgement | None = None
) -> dict[str, Any]:
    """The judgement stands for the whole message, and is by default the gravest."""
    plain = "time frontend queue_id next_queue_id queue_ids message_id size client login sender"
    content = "list_id subject links attachments cut_short model has_text"
    return {
        "id": record.id,
        **{name: getattr(record, name) for name in plain.split()},
        "from": record.author,
        "from_name": record.author_name,
        "authentication": record.proof,
        **{name: getattr(record, name) for name in content.split()},
        **_judgement_as_json(judgement or record.gravest),
        "recipients": [
            {
                "recipient": each.recipient,
                **_judgement_as_json(each.judgement),
                "fate": each.fate,
                "held_as": each.held_as,
                "released": each.released,
                "released_by": each.released_by,
            }
            for each in record.copies
        ],
        "votes": [
            {
                "label": "spam" if each.is_spam else "ham",
                "teacher": each.teacher,
                "user": each.user,
                "time": each.taught,
            }
            for each in votes
        ],
    }


def _judgement_as_json(judgement: Judgement) -> dict[str, Any]:
    return {
        "verdict": judgement.verdict,
        "action": judgement.action,
        "rule": judgement.rule,
        "dry_run": judgement.dry_run,
        "probability": probability_of(judgement.log_odds),
        "log_odds": judgement.log_odds,
        "score": round(points(judgement.log_odds), 1),
        "content_log_odds": judgement.content,
        "findings": [
            {"field": field, "feature": feature, "weight": weight}
            for field, feature, weight in judgement.findings
        ],
    }
