"""`nbmilter doctor`."""

import dataclasses
import sys
from pathlib import Path

import click

from nbmilter.cli.common import config_option, counted, json_option, print_json
from nbmilter.config.schema import Config
from nbmilter.doctor.examination import Examination, examine

_COLOURS = {"problem": "red", "warning": "yellow"}

postfix_option = click.option(
    "--postfix-config",
    "postfix_dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="The folder with main.cf. Default: $MAIL_CONFIG, else Postfix's own.",
)
dovecot_option = click.option(
    "--dovecot-config",
    "dovecot_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="dovecot.conf. Default: Dovecot's own.",
)


@click.command("doctor")
@postfix_option
@dovecot_option
@json_option
@config_option
def doctor_command(
    postfix_dir: Path | None, as_json: bool, config: Config, dovecot_file: Path | None
) -> None:
    """Check the set-up with Postfix and Dovecot, and name each problem with its fix.

    Exits with 1 if there is a problem. Warnings alone leave the status 0.
    """
    examination = examine(config, postfix_dir, dovecot_file)
    if as_json:
        routes = [{"service": r.service.name, "mode": r.mode} for r in examination.routes]
        findings = [dataclasses.asdict(finding) for finding in examination.findings]
        print_json({"ok": not examination.problems, "routes": routes, "findings": findings})
    else:
        print_report(examination)
    sys.exit(1 if examination.problems else 0)


def print_report(examination: Examination) -> None:
    for route in examination.routes:
        click.echo(f"Postfix's service {route.service.name} uses nbmilter ({route.mode}).")
    for finding in examination.findings:
        label = click.style(finding.severity.upper(), fg=_COLOURS[finding.severity], bold=True)
        click.echo(f"\n{label} [{finding.code}] {finding.message}\n  Fix: {finding.fix}")
    problems = examination.problems
    warnings = len(examination.findings) - problems
    click.echo(f"\n{counted(problems, 'problem')}, {counted(warnings, 'warning')}.")
