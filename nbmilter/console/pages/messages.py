"""Searching the message log, and the page of one message."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from starlette.responses import Response

from nbmilter.classifiers.protocol import Evidence
from nbmilter.config.schema import Config
from nbmilter.config.values import moment
from nbmilter.console.rescans import Rescanner
from nbmilter.console.web import Visit
from nbmilter.errors import UserError
from nbmilter.learning.builder import current_scanner
from nbmilter.message.document import Document, Message
from nbmilter.operations import messages
from nbmilter.operations.labels import kept_message
from nbmilter.operations.quarantine import find_held
from nbmilter.operations.replay import blocking_rules
from nbmilter.reading.links import hosts
from nbmilter.scanner import Scan, adding_up
from nbmilter.store.message_log import Query, Record
from nbmilter.store.message_log.record import ACTIONS, VERDICTS
from nbmilter.store.quarantine import Held, NotHeld

PAGE_SIZE = 50
EVIDENCE_SHOWN = 14


class Preview(NamedTuple):
    """A message as text, with the phrases to mark in it."""

    document: Document
    phrases: Sequence[Evidence] = ()

    @property
    def link_hosts(self) -> list[str]:
        return hosts(self.document.links)


def query_of(visit: Visit) -> Query:
    """The filters in the address, within what the visitor may see."""

    def time_of(name: str) -> float | None:
        try:
            return moment(text, is_end=name == "until") if (text := visit.asked(name)) else None
        except ValueError as error:
            raise UserError(str(error)) from None

    return Query(
        sender=visit.asked("from"),
        recipient=visit.asked("to"),
        subject=visit.asked("subject"),
        since=time_of("since"),
        until=time_of("until"),
        verdicts=tuple({visit.asked("verdict")}.intersection(VERDICTS)),
        actions=tuple({visit.asked("action")}.intersection(ACTIONS)),
        id=visit.asked("id"),
        viewer=visit.user,
    )


def whole_number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 16 else None


def search(visit: Visit) -> Response:
    before = whole_number(visit.asked("before"))
    query = dataclasses.replace(query_of(visit), limit=PAGE_SIZE + 1, before=before)
    found = list(messages.search(visit.config, query)) if visit.config.lookback.messages else []
    older = found[PAGE_SIZE - 1].number if len(found) > PAGE_SIZE else None
    return visit.show("messages", records=found[:PAGE_SIZE], older=older)


def one(visit: Visit) -> Response:
    config = visit.config
    record = messages.find(config, visit.request.path_params["id"], visit.user)
    held = still_held(visit, record)
    judgement = record.gravest
    evidence = [Evidence(*each) for each in record.evidence(judgement)][:EVIDENCE_SHOWN]
    return visit.show(
        "message",
        record=record,
        judgement=judgement,
        evidence=adding_up(evidence, judgement.log_odds),
        preview=_preview(config, record, next(iter(held.values()), None)),
        held=held,
        votes=messages.votes_on(config, record, visit.user),
        rules=blocking_rules(record) if visit.user is None else [],
    )


def still_held(visit: Visit, record: Record) -> dict[str, Held]:
    held = {}
    for name in {each.held_as for each in record.copies if each.fate == "held" and each.held_as}:
        with contextlib.suppress(NotHeld):
            held[name] = find_held(visit.config, name, user=visit.user)
    return held


def _preview(config: Config, record: Record, held: Held | None) -> Preview | None:
    message: Message | None = None
    if packed := messages.kept_text(config, record):
        message = kept_message(record, packed)
    elif held:
        message = Rescanner(config).read(held)
    if message is None:
        return None
    if record.phrases:
        return Preview(message.document, [Evidence(*each) for each in record.phrases])
    content = current_scanner(config).model.content(message)
    return Preview(message.document, content.evidence(EVIDENCE_SHOWN))


def shown_of(scan: Scan | None) -> dict[str, object]:
    """What a page shows of a message that is scored now."""
    if not (scan and scan.message):
        return {"scan": None}
    evidence = scan.explanation(EVIDENCE_SHOWN)
    preview = Preview(scan.message.document, evidence)
    return {"scan": scan, "sender": scan.message.sender, "evidence": evidence, "preview": preview}
