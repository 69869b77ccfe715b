"""`nbmilter accounts list|resume`."""

import click

from nbmilter.cli.common import (
    config_option,
    json_option,
    local_time,
    print_json,
    print_table,
    printable,
)
from nbmilter.config.schema import Config
from nbmilter.operations.accounts import resume_account, suspect_accounts


@click.group("accounts")
def accounts_command() -> None:
    """Accounts whose outbound mail looks as if they were stolen."""


@accounts_command.command("list")
@json_option
@config_option
def list_command(as_json: bool, config: Config) -> None:
    """List them, with the reason."""
    suspects = suspect_accounts(config)
    if as_json:
        print_json([each._asdict() for each in suspects])
    elif suspects:
        rows = (
            (
                each.account,
                "stopped" if each.is_stopped else "still sending",
                local_time(each.since),
                each.client or "-",
                each.messages_since,
                each.detail,
            )
            for each in suspects
        )
        print_table([("ACCOUNT", "STATE", "SINCE", "CLIENT", "LATER", "REASON"), *rows], [4])
    elif config.outbound.protect == "off":
        click.echo("No account is watched, as outbound.protect is off.")
    else:
        click.echo("No account seems stolen.")


@accounts_command.command("resume")
@click.argument("name")
@json_option
@config_option
def resume_command(name: str, as_json: bool, config: Config) -> None:
    """Take the alarm off an account, and let it send. Change its password first."""
    resumed = resume_account(config, name)
    if as_json:
        print_json(resumed._asdict())
    else:
        outcome = "may send again" if resumed.is_stopped else "is no longer suspect"
        click.echo(printable(f"{resumed.account} {outcome}."))
