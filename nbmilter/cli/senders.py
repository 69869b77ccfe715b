"""`nbmilter senders allow|block|list|forget`."""

import click

from nbmilter.cli.common import (
    config_option,
    counted,
    json_option,
    local_time,
    print_json,
    print_table,
    printable,
)
from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.learning.choices import Choice
from nbmilter.operations.senders import choose, forget, listed
from nbmilter.policy import user_key

_SUBJECT_SHOWN = 50


def _user(_context: click.Context, _option: click.Parameter, name: str) -> str:
    if not name.strip(" \t<>."):
        raise click.BadParameter("the name is empty")
    return name


_user_option = click.option(
    "--user", required=True, metavar="NAME", callback=_user, help="A login or an address."
)
_senders_argument = click.argument("senders", nargs=-1, required=True, metavar="SENDER...")


@click.group("senders")
def senders_command() -> None:
    """What a user has chosen about senders, outright or by moves into and out of Junk."""


@senders_command.command("allow")
@_senders_argument
@_user_option
@json_option
@config_option
def allow_command(senders: tuple[str, ...], user: str, as_json: bool, config: Config) -> None:
    """Never tag mail from these senders for this user, unless it is forged.

    A SENDER is an address, a domain with its subdomains, or a List-Id.
    """
    _choose(config, user, senders, as_json, is_spam=False)


@senders_command.command("block")
@_senders_argument
@_user_option
@json_option
@config_option
def block_command(senders: tuple[str, ...], user: str, as_json: bool, config: Config) -> None:
    """Always tag mail from these senders for this user.

    A SENDER is an address, a domain with its subdomains, or a List-Id.
    """
    _choose(config, user, senders, as_json, is_spam=True)


def _choose(
    config: Config, user: str, typed: tuple[str, ...], as_json: bool, *, is_spam: bool
) -> None:
    senders, changed = choose(config, user, typed, "cli", is_spam=is_spam)
    name = user_key(config, user)
    done = "blocked" if is_spam else "allowed"
    if as_json:
        print_json({"user": name, done: senders, "changed": changed})
    else:
        state = "now" if changed else "already"
        click.echo(printable(f"For {name}, mail from {', '.join(senders)} is {state} {done}."))


@senders_command.command("list")
@_user_option
@json_option
@config_option
def list_command(user: str, as_json: bool, config: Config) -> None:
    """List the senders, each with the latest choice or move, the latest first."""
    choices = listed(config, user)
    if as_json:
        print_json([each._asdict() for each in choices])
    elif not choices:
        click.echo(f"{printable(user_key(config, user))} has chosen or moved no sender.")
    else:
        print_table([("WHEN", "AS", "BY", "SENDER", "SUBJECT"), *map(_row, choices)])


def _row(choice: Choice) -> tuple[str, ...]:
    subject = choice.subject[:_SUBJECT_SHOWN]
    return local_time(choice.time), choice.verdict, _means(choice), choice.sender, subject


def _means(choice: Choice) -> str:
    if not choice.moves:
        return "block" if choice.verdict == "spam" else "allow"
    return counted(choice.moves, "move")


@senders_command.command("forget")
@click.argument("senders", nargs=-1, metavar="[SENDER]...")
@_user_option
@click.option("--all", "is_all", is_flag=True, help="Every sender of this user.")
@json_option
@config_option
def forget_command(
    senders: tuple[str, ...], user: str, is_all: bool, as_json: bool, config: Config
) -> None:
    """Withdraw a user's choices and moves on these senders, and what the site learned from them.

    A SENDER is an address, a domain with its subdomains, or a List-Id.
    """
    if bool(senders) == is_all:
        raise click.UsageError("name the senders to forget, or give --all")
    name, withdrawn = user_key(config, user), forget(config, user, senders or None, "cli")
    if senders and not withdrawn:
        raise UserError(
            f"{name} has moved no mail from {', '.join(senders)}, and chosen nothing about it; "
            "see `senders list`"
        )
    if as_json:
        print_json({"user": name, "forgotten": withdrawn})
    else:
        what = "move or choice" if withdrawn == 1 else "moves or choices"
        click.echo(f"Withdrew {withdrawn} {what} of {printable(name)}.")
