"""`search`."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator

import click

from nbmilter.cli.common import config_option, local_time, print_json, print_table
from nbmilter.cli.query_options import query_options
from nbmilter.config.schema import Config
from nbmilter.operations import messages
from nbmilter.policy.verdict import points
from nbmilter.store.message_log import Copy, Query, Record

_SHOWN = 50
_LONGEST_ADDRESS = 40
_LONGEST_SUBJECT = 60
_HEADINGS = "time", "id", "verdict", "score", "fate", "from", "to", "subject"


@click.command("search")
@query_options()
@click.option("--id", "identifier", metavar="ID", help="The log's id, a queue id or a Message-ID.")
@click.option(
    "--limit",
    type=click.IntRange(1),
    metavar="N",
    help=f"The most messages. Default: {_SHOWN} in a table, and all in JSON.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each message.")
@config_option
def search_command(
    query: Query, identifier: str | None, limit: int | None, as_json: bool, config: Config
) -> None:
    """Find past messages, the newest first.

    Letter case and accents are ignored. `explain ID` tells why a message got its verdict.
    """
    if identifier is not None and not identifier.strip():
        raise click.BadParameter("it is empty", param_hint="--id")
    query = dataclasses.replace(query, id=identifier or "", limit=limit)
    if as_json:
        with messages.standing_votes(config) as votes_on:
            for record in messages.search(config, query):
                matching = record._replace(copies=tuple(query.copies(record))).gravest
                print_json(messages.as_json(record, votes_on(record), matching))
        return
    limit = limit or _SHOWN
    found = list(messages.search(config, dataclasses.replace(query, limit=limit + 1)))
    if not found:
        click.echo("No message on record matches.")
        return
    rows = (_rows(record, query.copies(record)) for record in found[:limit])
    print_table([_HEADINGS, *itertools.chain.from_iterable(rows)], figures=(3,))
    if len(found) > limit:
        click.echo(f"These are the latest {limit}. Narrow the search, or give --limit.", err=True)


def _rows(record: Record, copies: list[Copy]) -> Iterator[tuple[str, ...]]:
    """One for each group of recipients who were treated alike."""
    groups: defaultdict[tuple[str, str], list[Copy]] = defaultdict(list)
    for copy in copies:
        groups[copy.judgement.verdict, copy.fate].append(copy)
    for (verdict, fate), (first, *others) in groups.items():
        is_scored = verdict not in ("skipped", "error")
        yield (
            local_time(record.time),
            record.id,
            verdict,
            f"{points(first.judgement.log_odds):.1f}" if is_scored else "-",
            fate,
            _clipped(record.author or record.sender, _LONGEST_ADDRESS),
            _clipped(first.recipient, _LONGEST_ADDRESS) + (f" +{len(others)}" if others else ""),
            _clipped(record.subject, _LONGEST_SUBJECT),
        )


def _clipped(text: str, limit: int) -> str:
    return (text if len(text) <= limit else f"{text[: limit - 3]}...") or "-"
