"""`nbmilter senders list|forget`."""

import click

from nbmilter.cli.common import config_option, json_option, local_time, print_json, printable
from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.learning.keeper import Keeper
from nbmilter.learning.settled import forget_senders, settled_senders
from nbmilter.policy import user_key
from nbmilter.store.journal import Author, Journal

_SUBJECT_SHOWN = 50

_user_option = click.option("--user", required=True, metavar="NAME", help="A login or an address.")


@click.group("senders")
def senders_command() -> None:
    """What a user's moves into and out of Junk have settled for that user."""


@senders_command.command("list")
@_user_option
@json_option
@config_option
def list_command(user: str, as_json: bool, config: Config) -> None:
    """List the senders, each with the latest move, the latest first."""
    moves = []
    if _has_journal(config):
        with Journal(config.state_dir) as journal:
            moves = settled_senders(config, journal, user)
    if as_json:
        print_json([move._asdict() for move in moves])
    elif not moves:
        click.echo(f"{printable(user_key(config, user))} has settled no sender.")
    else:
        width = max(len(printable(move.sender)) for move in moves)
        click.echo(f"{'MOVED':19}  {'TO':7}  {'SENDER':{width}}  SUBJECT")
        for move in moves:
            verdict = move.verdict + ("" if move.authenticated or move.verdict == "spam" else "*")
            sender, subject = printable(move.sender), printable(move.subject[:_SUBJECT_SHOWN])
            click.echo(f"{local_time(move.time)}  {verdict:7}  {sender:{width}}  {subject}")
        if any(move.verdict == "ham" and not move.authenticated for move in moves):
            click.echo("\n* Not authenticated, so only mail that resembles it gains.")


@senders_command.command("forget")
@click.argument("senders", nargs=-1, metavar="[SENDER]...")
@_user_option
@click.option("--all", "is_all", is_flag=True, help="Every sender of this user.")
@json_option
@config_option
def forget_command(
    senders: tuple[str, ...], user: str, is_all: bool, as_json: bool, config: Config
) -> None:
    """Withdraw a user's moves on these senders, and with them what the site learned.

    A SENDER is an address, a domain with its subdomains, or a List-Id.
    """
    if bool(senders) == is_all:
        raise click.UsageError("name the senders to forget, or give --all")
    name, withdrawn = user_key(config, user), 0
    if _has_journal(config):
        with Journal(config.state_dir) as journal:
            author = Author("cli", name, is_user=True)
            withdrawn = forget_senders(Keeper(config, journal), user, senders or None, author)
    if senders and not withdrawn:
        raise UserError(f"{name} has moved no mail from {', '.join(senders)}; see `senders list`")
    if as_json:
        print_json({"user": name, "forgotten": withdrawn})
    else:
        click.echo(f"Withdrew {withdrawn} {'move' if withdrawn == 1 else 'moves'} of {name}.")


def _has_journal(config: Config) -> bool:
    return (config.state_dir / Journal.FILE_NAME).exists()
