"""`serve` and `check-config`."""

from pathlib import Path

import click

from nbmilter.cli.common import config_path_option
from nbmilter.daemon import logs
from nbmilter.daemon.config_watcher import ConfigWatcher


@click.command("serve")
@config_path_option
def serve_command(config_path: Path | None) -> None:
    """Run the daemon in the foreground."""
    from nbmilter.daemon.supervisor import Supervisor

    Supervisor(config_path).run()


@click.command("check-config")
@config_path_option
def check_config_command(config_path: Path | None) -> None:
    """Check the config file."""
    if logs.is_journal(logs.STDERR):  # As under `systemctl reload`.
        logs.unblock_stderr()
    ConfigWatcher(config_path).read(is_requested=True)
    click.echo(f"{config_path}: OK" if config_path else "No config file: the defaults apply.")
