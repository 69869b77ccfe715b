"""`nbmilter setup`."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from nbmilter.cli.common import config_path_option, printable
from nbmilter.cli.doctor import dovecot_option, postfix_option, print_report
from nbmilter.cli.from_spamassassin import from_spamassassin_command
from nbmilter.doctor.blueprint import BLUEPRINTS
from nbmilter.doctor.dovecot import read_dovecot
from nbmilter.errors import UserError
from nbmilter.setup import daemon, dovecot, monitoring, postfix, service
from nbmilter.setup.checkup import Checkup
from nbmilter.setup.daemon import Settings
from nbmilter.setup.files import Edit
from nbmilter.setup.plan import Plan, Record, Step, carry_out

_SELF_TEACHING = (
    "With self-teaching, nbmilter learns from its own sure verdicts, and so stores the text of "
    "some mail that nobody chose to teach, in state_dir."
)
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@dataclass(frozen=True)
class _Run:
    """The options that every part takes."""

    given_config: Path | None
    is_dry: bool
    is_confirmed: bool
    is_undo: bool

    @property
    def config_path(self) -> Path:
        if self.given_config is None:
            raise UserError("there is no config file; run `nbmilter setup service`, or give -c")
        return self.given_config

    @property
    def may_ask(self) -> bool:
        return sys.stdin.isatty() and not (self.is_dry or self.is_confirmed)

    def undo(self, record: Record, make_plan: Callable[[list[Edit]], Plan]) -> None:
        if not record.path.exists():
            click.echo("Nothing to undo: setup has changed nothing here.")
        elif self._agrees_to(plan := make_plan(record.undoing())):
            carry_out(plan, record, lambda: None, is_undo=True)
            click.echo("\n".join(["Undone.", *plan.notes]))

    def apply(self, record: Record, plan: Plan, checkup: Checkup) -> None:
        if plan.is_empty:
            click.echo("Nothing to change.")
        elif not self._agrees_to(plan):
            return
        if not self.is_dry:
            carry_out(plan, record, lambda: checkup.verify(print_report), is_undo=False)
            click.echo("\n".join(["", *plan.notes, "Done."]))

    def _agrees_to(self, plan: Plan) -> bool:
        for step in plan.steps:
            for edit in step.edits:
                _show(edit)
            if step.action:
                click.secho(f"{step.action}.\n", bold=True)
        if self.is_dry:
            click.echo("This was a dry run: nothing was changed.")
            return False
        return self.is_confirmed or click.confirm("Go ahead?", abort=True)


def _show(edit: Edit) -> None:
    verb = "Write" if edit.before is None else "Remove" if edit.after is None else "Change"
    click.secho(f"{verb} {edit.path}", bold=True)
    if edit.after is not None:
        for line in edit.diff():
            click.secho(printable(line.expandtabs()), fg=_COLOURS.get(line[:1]))
        click.echo()


def _part(command: Callable[..., None]) -> Callable[..., None]:
    @click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
    @click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
    @click.option("--undo", is_flag=True, help="Take back what this command has changed.")
    @config_path_option
    @functools.wraps(command)
    def with_run(
        config_path: Path | None, dry_run: bool, yes: bool, undo: bool, **own: Any
    ) -> None:
        command(_Run(config_path, dry_run, yes, undo), **own)

    return with_run


@click.group("setup")
def setup_command() -> None:
    """Connect nbmilter to systemd, Postfix, Dovecot and your monitoring.

    Each part shows its changes and asks first. If anything fails, it puts everything back.
    """


setup_command.add_command(from_spamassassin_command, "from-spamassassin")


@setup_command.command("service")
@postfix_option
@_part
def service_command(run: _Run, postfix_dir: Path | None) -> None:
    """Install, enable and start the systemd service."""
    path = run.given_config or service.SYSTEM_CONFIG
    record = Record(path, "service")
    if run.is_undo:
        run.undo(record, lambda edits: service.plan_undo(edits, path, postfix_dir))
    else:
        run.apply(record, service.plan_service(path), Checkup(path, postfix_dir))


@setup_command.command("postfix")
@click.option(
    "--mode",
    type=click.Choice(sorted(BLUEPRINTS), case_sensitive=False),
    help="Default: the one in use, else milter. lmtp is added to another; the rest replace it.",
)
@click.option("--self-teaching/--no-self-teaching", default=None, help=_SELF_TEACHING)
@postfix_option
@_part
def postfix_command(
    run: _Run, mode: str | None, self_teaching: bool | None, postfix_dir: Path | None
) -> None:
    """Pass Postfix's mail through nbmilter."""
    path, folder = run.config_path, postfix.config_folder(postfix_dir)
    record = Record(path, "postfix", folder)
    if run.is_undo:
        run.undo(record, lambda edits: postfix.plan_undo(edits, path, folder))
        return
    settings = Settings(path)
    is_offered = self_teaching is None and not (
        settings.config.learning.auto or record.path.exists()
    )
    if is_offered:
        click.echo(_SELF_TEACHING)
        self_teaching = run.may_ask and click.confirm("Turn it on?")
        click.echo("" if self_teaching else "It stays off. --self-teaching turns it on.\n")
    if self_teaching not in (None, settings.config.learning.auto):
        settings.set({"learning.auto": "on" if self_teaching else "off"})
    plan = postfix.plan_postfix(settings, folder, mode)
    run.apply(record, plan, Checkup(path, folder, must_filter=True))


@setup_command.command("dovecot")
@dovecot_option
@postfix_option
@_part
def dovecot_command(run: _Run, dovecot_file: Path | None, postfix_dir: Path | None) -> None:
    """File spam into Junk, and learn from users' moves."""
    path, theirs = run.config_path, read_dovecot(dovecot_file)
    record = Record(path, "dovecot", theirs.file)
    if run.is_undo:
        run.undo(record, lambda edits: dovecot.plan_undo(edits, path, theirs.file))
    else:
        plan = dovecot.plan_dovecot(Settings(path), theirs)
        run.apply(record, plan, Checkup(path, postfix_dir, dovecot_file))


@setup_command.command("monitoring")
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where the files go. Default: the folder `monitoring` beside the config file.",
)
@postfix_option
@_part
def monitoring_command(run: _Run, output: Path | None, postfix_dir: Path | None) -> None:
    """Write out the dashboard, the alert rules and the scrape job."""
    path = run.config_path
    record = Record(path, "monitoring")

    def plan_undo(edits: list[Edit]) -> Plan:
        files = [edit for edit in edits if not daemon.is_the_daemons(edit, path)]
        return Plan([Step(files), daemon.undo_step(edits, path)])

    if run.is_undo:
        run.undo(record, plan_undo)
    else:
        folder = (output or path.with_name("monitoring")).absolute()
        plan = monitoring.plan_monitoring(Settings(path), folder)
        run.apply(record, plan, Checkup(path, postfix_dir))
