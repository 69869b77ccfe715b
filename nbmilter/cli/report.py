"""`report`."""

from typing import get_args

import click

from nbmilter.cli.common import config_option, json_option, print_json, print_table
from nbmilter.cli.query_options import query_options
from nbmilter.config.schema import Config
from nbmilter.operations.totals import Grouping, Totals, report
from nbmilter.store.message_log import Query


@click.command("report")
@click.option(
    "--by",
    type=click.Choice(get_args(Grouping), case_sensitive=False),
    default="day",
    show_default=True,
    help="What each row is: a recipients' domain, a user, a sender or a day.",
)
@query_options()
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Show only the first N rows.")
@json_option
@config_option
def report_command(
    by: Grouping, query: Query, limit: int | None, as_json: bool, config: Config
) -> None:
    """Count what the filter did with the messages on record."""
    every_row, total = report(config, query, by)
    rows = list(every_row.items())[:limit]
    if as_json:
        listed = [{by: name, **totals._asdict()} for name, totals in rows]
        print_json({"by": by, "rows": listed, "total": total._asdict()})
    elif not rows:
        click.echo("No message on record matches.")
    else:
        headings = by, *(name.replace("_", " ") for name in Totals._fields)
        cells = [(name, *totals) for name, totals in [*rows, ("all", total)]]
        print_table([headings, *cells], figures=range(1, len(headings)))
