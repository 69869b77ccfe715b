"""`nbmilter erase`."""

import dataclasses
import sys

import click

from nbmilter.cli.common import config_option, counted, json_option, print_json, printable
from nbmilter.config.schema import Config
from nbmilter.operations.erasure import Erased, erase_user, names_of


@click.command("erase")
@click.option("--user", required=True, metavar="NAME", help="A login or an address.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@json_option
@config_option
def erase_command(user: str, yes: bool, as_json: bool, config: Config) -> None:
    """Remove all that is stored of and about a user, for good.

    Neither a rollback nor the import of a backup brings it back.
    """
    names = printable(" and ".join(names_of(config, user)))
    if not yes:
        if not sys.stdin.isatty():
            raise click.UsageError(f"this would erase {names} for good; give --yes to go ahead")
        question = f"Erase the votes, records and held mail of {names}, for good?"
        click.confirm(question, abort=True, err=True)
    erased = erase_user(config, user)
    if as_json:
        counts = dataclasses.asdict(erased) | erased.lessons._asdict()
        del counts["lessons"]
        print_json(counts | {"unreached": list(map(str, erased.unreached))})
    else:
        _print_erased(erased, names)
        _print_left(erased, config)
    for fault in erased.faults:
        click.echo(
            printable(f"Error: not cleared: {fault}. Mend that, and run this again."), err=True
        )
    if erased.faults:
        sys.exit(1)


def _print_erased(erased: Erased, names: str) -> None:
    counts = {
        "vote": erased.lessons.votes,
        "choice": erased.lessons.choices,
        "self-taught lesson": erased.lessons.automatic,
        "log record": erased.records,
        "held message": erased.held,
        "correspondence note": erased.correspondents,
        "account": erased.accounts,
    }
    found = [counted(count, noun) for noun, count in counts.items() if count]
    click.echo(f"Erased {names}: {', '.join(found) or 'nothing was in use here'}.")


def _print_left(erased: Erased, config: Config) -> None:
    kept = {
        "Lessons that others taught, and that name the user": erased.lessons.left,
        "Held messages that are also others' mail": erased.held_for_others,
        "Correspondents noted by release 0.2.0, of any user": erased.older_correspondents,
    }
    for what, count in kept.items():
        if count:
            click.echo(f"{what}, kept: {count}.")
    if config.cluster.url:
        click.echo(
            "The daemon now replaces the cluster's stream. Each other server erases the user when "
            "it next connects, and logs `erased`. Redis's own dumps are out of reach."
        )
    click.echo("Out of reach: backups, the daemon's and Postfix's logs, and the user's mailbox.")
    for path in erased.unreached:
        click.echo(printable(f"  {path}"))
