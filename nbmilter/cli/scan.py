"""`scan` and `explain`."""

import itertools
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from nbmilter import parallel
from nbmilter.classifiers.protocol import Evidence
from nbmilter.cli.common import (
    config_option,
    json_option,
    local_time,
    print_fields,
    print_json,
    printable,
)
from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.learning.builder import current_scanner
from nbmilter.learning.choices import latest_move
from nbmilter.operations import messages
from nbmilter.policy import Envelope, Verdict, user_key
from nbmilter.reading.links import hosts
from nbmilter.scanner import Scan, adding_up
from nbmilter.scoring.taste import MOVE
from nbmilter.sources.files import StoredMessage, read_source, unwrap_report
from nbmilter.store.files import file_state
from nbmilter.store.journal import Journal
from nbmilter.store.message_log import Query

_EVIDENCE_SHOWN = 20
_TEXT_SHOWN = 300
_PROOFS = {"passed": "authenticated", "unproven": "not authenticated", "failed": "fails DMARC"}

_user_option = click.option(
    "--user", metavar="NAME", help="Give the verdict that this login or address gets."
)


def _result(source: str, verdict: Verdict) -> dict[str, Any]:
    return {
        "source": source,
        "probability": verdict.probability,
        "log_odds": verdict.log_odds,
        "verdict": verdict.category,
        "action": verdict.action,
        "score": verdict.score,
        "model": verdict.model,
        "rule": verdict.rule,
    }


@click.command("scan")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@_user_option
@json_option
@config_option
def scan_command(sources: tuple[str, ...], as_json: bool, config: Config, user: str | None) -> None:
    """Score mail, one line per message.

    A SOURCE is a message file, an mbox, a Maildir, a folder of messages, or - for standard input.
    """
    problems: list[str] = []
    work = parallel.batches(_messages(sources, problems.append), lambda message: len(message.raw))
    scanner = current_scanner(config)

    def lines_of(batch: list[StoredMessage]) -> str:
        scans = scanner.scan_all([unwrap_report(message.raw) for message in batch], user)
        pairs = zip(batch, scans, strict=True)
        return "".join([_line(each.source, scan.verdict, as_json) for each, scan in pairs])

    with parallel.all_cores():
        sys.stdout.writelines(parallel.map_batches(lines_of, work))
    sys.stdout.flush()
    if problems:
        raise UserError("\n".join(problems))


def _messages(sources: Iterable[str], on_error: Callable[[str], None]) -> Iterator[StoredMessage]:
    for source in sources:
        try:
            yield from read_source(source)
        except UserError as error:
            on_error(str(error))


def _line(source: str, verdict: Verdict, as_json: bool) -> str:
    if as_json:
        return f"{json.dumps(_result(source, verdict))}\n"
    result = f"{verdict.category:6} {verdict.probability:.4f} {verdict.action:10}"
    return f"{result} {printable(source)}\n"


@click.command("explain")
@click.argument("target", metavar="FILE|ID")
@_user_option
@json_option
@config_option
def explain_command(target: str, as_json: bool, config: Config, user: str | None) -> None:
    """Show a verdict and its evidence: of a file now, or of delivered mail as it was then.

    An ID is one that `search` shows, a queue id or a Message-ID.
    """
    is_file = target == "-" or file_state(Path(target)) is not None
    result = (_explain_file if is_file else _look_back)(target, user, config)
    if as_json:
        print_json(result | {"evidence": [each._asdict() for each in result["evidence"]]})
    else:
        _print_explanation(result)


def _explain_file(source: str, user: str | None, config: Config) -> dict[str, Any]:
    found = list(itertools.islice(read_source(source), 2))
    if len(found) != 1:
        raise UserError(f"{source} holds {'several messages' if found else 'no message'}")
    scan = current_scanner(config).scan(unwrap_report(found[0].raw), Envelope(user=user))
    move = _deciding_move(config, scan, user) if user else None
    assert scan.message is not None
    return _result(source, scan.verdict) | {
        "from": scan.message.sender.address,
        "authentication": scan.message.sender.proof,
        "route": scan.message.sender.route,
        "move": move,
        "subject": scan.message.document.subject,
        "text": scan.message.document.text,
        "links": hosts(scan.message.document.links),
        "evidence": scan.explanation(_EVIDENCE_SHOWN),
    }


def _deciding_move(config: Config, scan: Scan, user: str) -> dict[str, Any] | None:
    shifts = scan.score.shifts if scan.score else []
    if not (scan.message and any(each.field == MOVE for each in shifts)):
        return None
    with Journal(config.state_dir) as journal:
        move = latest_move(config, journal, user, scan.message.sender)
    return move._asdict() if move else None


def _look_back(identifier: str, user: str | None, config: Config) -> dict[str, Any]:
    query = Query(id=identifier, viewer=user and user_key(config, user))
    kept = config.lookback.messages
    found = list(messages.search(config, query)) if kept and identifier else []
    if not found:
        where = f"among the last {kept} verdicts" if kept else "on record, as lookback is off"
        whose = f" of mail to {user}" if user else ""
        raise UserError(
            f"{identifier} is not a file, nor a queue id or Message-ID{whose} {where}; "
            "see `nbmilter search`"
        )
    record, judgement = found[0], found[0].judgement
    evidence = [Evidence(*each) for each in record.evidence(judgement)]
    votes = messages.votes_on(config, record, query.viewer)
    return messages.as_json(record, votes, judgement) | {
        "source": identifier,
        "queue_id": record.queue_id or record.next_queue_id or "-",
        "message_id": record.message_id or "-",
        "evidence": adding_up(evidence, judgement.log_odds),
        "matches": len(found),
    }


def _print_explanation(result: dict[str, Any]) -> None:
    lines = {
        "Seen": result.get("time") and f"{local_time(result['time'])} by {result['frontend']}",
        "Queue id": result.get("queue_id"),
        "Message-ID": result.get("message_id"),
        "Note": result.get("matches", 1) > 1 and f"the latest of {result['matches']} matches",
        "From": result.get("from"),
        "Identity": _PROOFS.get(result.get("authentication", "")),
        "To": ", ".join(
            f"{each['recipient'] or '-'} ({each['verdict']}, {each['fate']})"
            for each in result.get("recipients", ())
        ),
        "Route": ", ".join(result.get("route", ())),
        "Subject": result.get("subject"),
        "Text": result.get("text", "")[:_TEXT_SHOWN].replace("\n", " "),
        "Links": " ".join(result.get("links", ())),
        "Attached": ", ".join(result.get("attachments", ())),
        "Verdict": f"{result['verdict']} (probability {result['probability']:.4f}, "
        f"log-odds {result['log_odds']:+.2f})",
        "Action": result["action"],
        "Rule": result.get("rule"),
        "Move": (move := result.get("move"))
        and f"{local_time(move['time'])}, as {move['verdict']}: {move['subject']}",
        "Taught": ", ".join(
            f"as {each['label']} by {each['user'] or each['teacher']}"
            for each in result.get("votes", ())
        ),
        "Model": result["model"],
    }
    print_fields(lines)
    click.echo("\nEvidence, strongest first (+ spam, - ham):")
    for field, feature, weight in result["evidence"]:
        click.echo(f"  {weight:+7.3f}  {field:9} {printable(feature)}")
