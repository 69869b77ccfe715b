"""`serve`, `check-config` and `status`."""

import dataclasses
from pathlib import Path

import click

from nbmilter.cli.common import (
    config_option,
    config_path_option,
    json_option,
    local_time,
    print_fields,
    print_json,
)
from nbmilter.config.schema import Config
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


@click.command("status")
@json_option
@config_option
def status_command(as_json: bool, config: Config) -> None:
    """Show the model and what it has learned."""
    from nbmilter.learning.ageing import describe_waiting
    from nbmilter.learning.status import read_status

    status = read_status(config)
    if as_json:
        print_json(dataclasses.asdict(status))
        return
    starter = f"starter, until {status.min_messages} of each class are learned"
    lines = {
        "Model": starter if status.on_starter else status.model,
        "Classifier": f"{status.classifier} on {', '.join(status.features)}",
        "Lessons": f"{status.spam_messages} spam, {status.ham_messages} ham",
        "Updated": local_time(status.updated) if status.updated else "never",
        "State": status.state_dir,
        "Size": f"model {status.model_bytes / 1e6:.1f} MB, "
        f"journal {status.journal_bytes / 1e6:.1f} MB",
        "Daemon": "running" if status.daemon_running else "not running",
    }
    print_fields(lines)
    if status.warning:
        click.echo(status.warning)
    if status.expiry_waiting:
        click.echo(describe_waiting(status.expiry_waiting))
