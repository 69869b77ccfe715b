"""`nbmilter console password`."""

import secrets
import sys

import click

from nbmilter.cli.common import config_option
from nbmilter.config.schema import Config
from nbmilter.console import passwords


@click.group("console")
def console_command() -> None:
    """The web console. `nbmilter setup console` turns it on."""


def ask_password() -> str:
    """At a terminal, twice and unseen. Otherwise it is the first line of standard input."""
    if sys.stdin.isatty():
        return str(click.prompt("The admin's password", hide_input=True, confirmation_prompt=True))
    return sys.stdin.readline(2 * passwords.LONGEST).rstrip("\r\n")


def random_password() -> str:
    return secrets.token_urlsafe(15)


@console_command.command("password")
@click.option("--generate", is_flag=True, help="Make a random one, and print it.")
@config_option
def password_command(generate: bool, config: Config) -> None:
    """Set the password of `admin`, who is then signed out everywhere.

    It is asked for, or read from standard input.
    """
    password = random_password() if generate else ask_password()
    passwords.store_hash(config.state_dir, passwords.hash_of(password))
    click.echo(password if generate else "The password is set. Sign in as admin.")
