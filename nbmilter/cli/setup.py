"""`nbmilter setup`."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from nbmilter.cli.common import config_path_option, printable
from nbmilter.cli.console import ask_password, random_password
from nbmilter.cli.doctor import dovecot_option, postfix_option, print_report
from nbmilter.cli.from_spamassassin import from_spamassassin_command
from nbmilter.config import values
from nbmilter.console import passwords
from nbmilter.doctor.blueprint import BLUEPRINTS
from nbmilter.doctor.dovecot import read_dovecot
from nbmilter.doctor.postfix import config_folder
from nbmilter.errors import UserError
from nbmilter.setup import console, daemon, dovecot, postfix, removal, service, upkeep
from nbmilter.setup.daemon import ConfigFile
from nbmilter.setup.plan import Checkup, Edit, Plan, PlanStep, carry_out
from nbmilter.setup.record import SET_ASIDE, UndoRecord, forgetting, recorded, records_of, undoing

_SELF_TEACHING = (
    "With self-teaching, nbmilter learns from its own sure verdicts, and so stores the text of "
    "some mail that nobody chose to teach, in state_dir."
)
_PROTECT = (
    "nbmilter tells you when an account seems stolen. It can also defer that account's mail, "
    "until you run `nbmilter accounts resume`."
)
_KEEPING_TEXT = (
    "To show, review and teach delivered mail, the console needs its text. With "
    "`lookback.text: doubtful`, the text of mail whose verdict could be wrong is stored in "
    "state_dir for as long as its record. Some of that is private mail, which the admin can read."
)
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@dataclass(frozen=True)
class _Invocation:
    """The options that every part takes."""

    given_config: Path | None
    is_dry: bool
    is_confirmed: bool
    is_undo: bool

    @property
    def config_path(self) -> Path:
        if self.given_config is None and not self.is_undo:
            raise UserError("there is no config file; run `nbmilter setup service`, or give -c")
        return self.given_config or service.SYSTEM_CONFIG

    @property
    def may_ask(self) -> bool:
        return sys.stdin.isatty() and not (self.is_dry or self.is_confirmed)

    def offer(self, explanation: str, question: str, if_declined: str) -> bool:
        """Where nobody can be asked, the answer is no."""
        click.echo(explanation)
        is_taken = self.may_ask and click.confirm(question)
        click.echo("" if is_taken else f"{if_declined}\n")
        return is_taken

    def undo(self, plan: Plan, *records: UndoRecord) -> None:
        is_recorded = any(record.edits() for record in records)
        if plan.is_empty:
            click.echo("Nothing to undo.")
        elif not is_recorded:
            click.echo("setup has no record of what was here before, so this goes by what is.\n")
        if not (plan.is_empty or self._agrees_to(plan)) or self.is_dry:
            return
        carry_out(forgetting(plan, records))
        aside = (edit.path for edit in plan.edits if edit.path.suffix == SET_ASIDE)
        notes = [*plan.notes, *(f"Kept for you, and no longer in use: {path}" for path in aside)]
        for line in notes if plan.is_empty else ["Undone.", *notes]:
            click.echo(line)

    def apply(self, record: UndoRecord, plan: Plan, checkup: Checkup) -> None:
        if plan.is_empty:
            click.echo("Nothing to change.")
        elif not self._agrees_to(plan):
            click.echo("".join(f"{note}\n" for note in plan.notes), nl=False)
            return
        if not self.is_dry:
            carry_out(recorded(plan, record), lambda: checkup.verify(print_report))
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


_dry_run_option = click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
_yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def _part(command: Callable[..., None]) -> Callable[..., None]:
    @_dry_run_option
    @_yes_option
    @click.option("--undo", is_flag=True, help="Take back what this command has changed.")
    @config_path_option
    @functools.wraps(command)
    def with_run(
        config_path: Path | None, dry_run: bool, yes: bool, undo: bool, **own: Any
    ) -> None:
        command(_Invocation(config_path, dry_run, yes, undo), **own)

    return with_run


@click.group("setup")
def setup_command() -> None:
    """Connect nbmilter to systemd, Postfix, Dovecot, your monitoring and the web.

    Each part shows its changes and asks first. If anything fails, it puts everything back.
    """


setup_command.add_command(from_spamassassin_command, "from-spamassassin")


@setup_command.command("service")
@postfix_option
@_part
def service_command(run: _Invocation, postfix_dir: Path | None) -> None:
    """Install, enable and start the systemd service."""
    path = run.given_config or service.SYSTEM_CONFIG
    record = UndoRecord(path, "service")
    if run.is_undo:
        run.undo(service.plan_undo(undoing([record]), path, postfix_dir), record)
    else:
        run.apply(record, service.plan_service(path), Checkup(path, postfix_dir))


@setup_command.command("postfix")
@click.option(
    "--mode",
    type=click.Choice(sorted(BLUEPRINTS), case_sensitive=False),
    help="Default: the one in use, else milter. lmtp is added to another; the rest replace it.",
)
@click.option("--self-teaching/--no-self-teaching", default=None, help=_SELF_TEACHING)
@click.option(
    "--protect",
    type=click.Choice(["off", "watch", "stop"], case_sensitive=False),
    help="What to do about an account that seems stolen: sets outbound.protect.",
)
@postfix_option
@_part
def postfix_command(
    run: _Invocation,
    mode: str | None,
    self_teaching: bool | None,
    protect: str | None,
    postfix_dir: Path | None,
) -> None:
    """Pass Postfix's mail through nbmilter."""
    path, folder = run.config_path, config_folder(postfix_dir)
    record = UndoRecord(path, "postfix", folder)
    if run.is_undo:
        run.undo(removal.undo_postfix(record, folder), record)
        return
    config_file = ConfigFile(path)
    is_offered = self_teaching is None and not (
        config_file.config.learning.auto or record.path.exists()
    )
    if is_offered:
        declined = "It stays off. --self-teaching turns it on."
        self_teaching = run.offer(_SELF_TEACHING, "Turn it on?", declined)
    if self_teaching not in (None, config_file.config.learning.auto):
        config_file.set({"learning.auto": "on" if self_teaching else "off"})
    if not (protect or record.path.exists()) and config_file.config.outbound.protect == "watch":
        declined = "It only tells you. `--protect stop` stops them."
        protect = "stop" if run.offer(_PROTECT, "Stop such accounts?", declined) else None
    if protect not in (None, config_file.config.outbound.protect):
        config_file.set({"outbound.protect": protect})
    plan = postfix.plan_postfix(config_file, folder, mode)
    run.apply(record, plan, Checkup(path, folder, must_filter=True))


@setup_command.command("dovecot")
@dovecot_option
@postfix_option
@_part
def dovecot_command(run: _Invocation, dovecot_file: Path | None, postfix_dir: Path | None) -> None:
    """File spam into Junk, and learn from users' moves."""
    path = run.config_path
    if run.is_undo:
        file = removal.dovecot_file(dovecot_file)
        record = UndoRecord(path, "dovecot", file)
        run.undo(removal.undo_dovecot(record, file), record)
    else:
        theirs = read_dovecot(dovecot_file)
        plan = dovecot.plan_dovecot(ConfigFile(path), theirs)
        record = UndoRecord(path, "dovecot", theirs.file)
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
def monitoring_command(run: _Invocation, output: Path | None, postfix_dir: Path | None) -> None:
    """Write out the dashboard, the alert rules and the scrape job."""
    path = run.config_path
    record = UndoRecord(path, "monitoring")
    folder = (output or path.with_name("monitoring")).absolute()
    if run.is_undo:
        run.undo(upkeep.undo_monitoring(undoing([record]), path, folder), record)
    else:
        plan = upkeep.plan_monitoring(ConfigFile(path), folder)
        run.apply(record, plan, Checkup(path, postfix_dir))


@setup_command.command("console")
@click.option(
    "--url", type=values.web_address, metavar="URL", help="Where people reach it. Notices need it."
)
@click.option(
    "--imap",
    type=values.imap_address,
    metavar="HOST:PORT",
    help="Let users sign in by this server.",
)
@click.option("--keep-text/--no-keep-text", default=None, help=_KEEPING_TEXT)
@click.option("--password-stdin", is_flag=True, help="Read the admin's password from there.")
@dovecot_option
@postfix_option
@_part
def console_command(
    run: _Invocation,
    url: str | None,
    imap: object,
    keep_text: bool | None,
    password_stdin: bool,
    dovecot_file: Path | None,
    postfix_dir: Path | None,
) -> None:
    """Turn the web console on, and set the admin's password if there is none."""
    path = run.config_path
    record = UndoRecord(path, "console")
    if run.is_undo:
        run.undo(Plan([daemon.undo_step(undoing([record]), path)]), record)
        return
    config_file, theirs = ConfigFile(path), console.local_dovecot(dovecot_file)
    config, is_first = config_file.config, not record.path.exists()
    if keep_text is None and is_first and config.lookback.messages and not config.lookback.text:
        declined = "No text is kept. --keep-text keeps it."
        keep_text = run.offer(_KEEPING_TEXT, "Keep that text?", declined)
    if keep_text not in (None, bool(config.lookback.text)):
        config_file.set({"lookback.text": "doubtful" if keep_text else "off"})
    found = console.imap_address(theirs) if theirs and is_first and run.may_ask else None
    if found and not (imap or config.console.imap):
        imap = click.confirm("May users sign in with their IMAP password?", True) and found
    given = {"console.url": url, "console.imap": imap}
    config_file.set({name: str(value) for name, value in given.items() if value})
    plan = console.plan_console(config_file, theirs)
    if not run.is_dry and (password_stdin or not passwords.stored_hash(config.state_dir)):
        plan = _with_password(plan, config.state_dir, is_given=password_stdin or run.may_ask)
    run.apply(record, plan, Checkup(path, postfix_dir))


def _with_password(plan: Plan, state_dir: Path, *, is_given: bool) -> Plan:
    password = ask_password() if is_given else random_password()
    store = functools.partial(passwords.store_hash, state_dir, passwords.hash_of(password))
    notes = [] if is_given else [f"The admin's password is {password}"]
    step = PlanStep([], "Set the admin's password", store, lambda: None)
    return Plan([*plan.steps, step], [*plan.notes, *notes])


@setup_command.command("timers", context_settings={"ignore_unknown_options": True})
@click.option(
    "--backups",
    type=click.Path(file_okay=False, path_type=Path),
    default=upkeep.BACKUP_FOLDER,
    show_default=True,
    metavar="DIR",
    help="Where the backups go.",
)
@click.option(
    "--keep", type=click.IntRange(1), default=7, show_default=True, help="How many backups stay."
)
@click.argument("learn_options", nargs=-1, type=click.UNPROCESSED)
@postfix_option
@_part
def timers_command(
    run: _Invocation,
    backups: Path,
    keep: int,
    learn_options: tuple[str, ...],
    postfix_dir: Path | None,
) -> None:
    """Learn from users' folders, and write a backup, every night.

    LEARN_OPTIONS are those of `learn`, such as --mailboxes PATTERN. The default is --doveadm.
    """
    path = run.config_path
    record = UndoRecord(path, "timers")
    if run.is_undo:
        run.undo(upkeep.undo_timers(undoing([record])), record)
        return
    if learn_options:
        _check_as_learn_would(learn_options, path)
    plan = upkeep.plan_timers(path, learn_options, backups.absolute(), keep)
    run.apply(record, plan, Checkup(path, postfix_dir))


def _check_as_learn_would(options: tuple[str, ...], config_path: Path) -> None:
    """A mistake should show now, and not in the night."""
    from nbmilter.cli.learn import learn_command  # Slow to import.

    given = learn_command.make_context("learn", [*options, "-c", str(config_path)]).params
    if not (given["mailboxes"] or given["doveadm"]):
        raise click.UsageError("say whose folders to learn: --mailboxes PATTERN or --doveadm")
    sources = [path for paths in (*given["spam"], *given["ham"]) for path in paths]
    for path in (*given["mailboxes"], *sources, *given["corpus"], given["dovecot_config"]):
        if path and not Path(path).is_absolute():
            raise click.UsageError(f"the timer runs in another folder; write {path} from the root")


@setup_command.command("remove")
@_dry_run_option
@_yes_option
@dovecot_option
@postfix_option
@config_path_option
def remove_command(
    dry_run: bool,
    yes: bool,
    dovecot_file: Path | None,
    postfix_dir: Path | None,
    config_path: Path | None,
) -> None:
    """Undo every part, and what was wired by hand. Lessons, backups and the quarantine stay."""
    run = _Invocation(config_path, dry_run, yes, is_undo=True)
    plan = removal.plan_removal(run.config_path, postfix_dir, dovecot_file)
    run.undo(plan, *records_of(run.config_path))
