"""`model`: history, undo and backups. And `tune`, which advises a threshold from the lessons."""

import contextlib
import dataclasses
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, cast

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
from nbmilter.cli.query_options import read_moment
from nbmilter.cli.training import command_builder, current_author
from nbmilter.config import values
from nbmilter.config.schema import Config, Thresholds
from nbmilter.errors import UserError
from nbmilter.learning import undo
from nbmilter.learning.advice import TooLittleHam, advise
from nbmilter.learning.ageing import apply_retention
from nbmilter.learning.checks import describe
from nbmilter.operations import teachers
from nbmilter.policy import user_key
from nbmilter.store.backup import (
    add_backup,
    set_aside_if_damaged,
    stream_backup,
    verify_backup,
    write_backup,
)
from nbmilter.store.journal import Journal
from nbmilter.store.model_info import stored_health
from nbmilter.store.records import Teacher, Version

_STANDARD_STREAM = Path("-")


@click.group("model")
def model_command() -> None:
    """See, undo and back up what was learned."""


def _describe(step: teachers.HistoryEntry) -> dict[str, object]:
    version = step.version
    shown = ("time", "kind", "origin", "host", "user", "spam", "ham", "forgotten")
    return {
        "version": version.number,
        **{name: getattr(version, name) for name in shown},
        "restores": step.restores,
    }


def _report(
    journal: Journal, version: Version, outcome: str, as_json: bool, before: int | None = None
) -> None:
    if as_json:
        print_json(_describe(teachers.entry_of(journal, version)))
        return
    spam, ham = journal.counts()
    click.echo(f"{outcome} Version {version.number} holds {spam} spam and {ham} ham.")
    click.echo(f"To undo this: nbmilter model rollback {before or version.number - 1}")
    if (health := stored_health(journal)).remedy:
        click.echo(describe(health, with_cure=True))


@model_command.command("history")
@click.option("--user", metavar="NAME", help="Only what this user did, or their mailbox taught.")
@click.option("--limit", type=click.IntRange(1), help="Only the newest so many.")
@click.option("--auto", "shows_auto", is_flag=True, help="Also those of self-teaching and traps.")
@json_option
@config_option
def history_command(
    user: str | None, limit: int | None, as_json: bool, config: Config, shows_auto: bool
) -> None:
    """List the versions, oldest first."""
    steps = teachers.history(config, user=user, limit=limit, with_automatic=shows_auto)
    rows = list(map(_describe, reversed(steps)))
    if as_json:
        print_json(rows)
        return
    layout = (
        "{version:>7}  {time:19}  {kind:14} {spam:>6} {ham:>6} {forgotten:>9}  {origin:22} {user}"
    )
    names = ("version", "time", "kind", "spam", "ham", "forgotten", "origin", "user")
    click.echo(layout.format_map({name: name.upper() for name in names}))
    for row in rows:
        shown = {
            "time": local_time(float(str(row["time"]))),
            "kind": row["kind"] if row["restores"] is None else f"rollback to {row['restores']}",
            "origin": f"{row['origin']}@{row['host']}",
            "user": row["user"] or "-",
        }
        click.echo(printable(layout.format_map(row | shown)))


@model_command.command("teachers")
@json_option
@config_option
def teachers_command(as_json: bool, config: Config) -> None:
    """List each teacher's votes, and how many of them the site doubts or disputes."""
    rows: list[dict[str, Any]] = [
        each._asdict() | {"name": each.name or each.teacher} for each in teachers.teachers(config)
    ]
    if as_json:
        print_json(rows)
        return
    names = ("teacher", "spam", "ham", "doubted", "disputed", "latest", "name")
    shown = (row | {"latest": local_time(row["latest"])} for row in rows)
    cells = ([row[name] for name in names] for row in shown)
    print_table([map(str.upper, names), *cells], figures=range(1, 5))


@model_command.command("rollback")
@click.argument("version", type=int, required=False)
@json_option
@config_option
def rollback_command(version: int | None, as_json: bool, config: Config) -> None:
    """Return exactly to VERSION or, without one, undo the latest learning batch."""
    with command_builder(config) as builder:
        restored, made = undo.roll_back(builder, version, current_author())
        _report(builder.journal, made, f"Returned to version {restored}.", as_json)


def _is_a_user(config: Config, name: str) -> bool:
    with Journal(config.state_dir) as journal:
        names = {name, user_key(config, name)}
        return any(journal.latest_lessons_of(each, 1) for each in names)


@model_command.command("undo")
@click.argument("batch", type=int, required=False, metavar="[VERSION]")
@click.option("--user", metavar="NAME", help="Take back this user's votes.")
@click.option(
    "--since",
    metavar="WHEN",
    callback=read_moment,
    help="Only votes since then: a time ago (2h, 3d), today, yesterday, or a date and time.",
)
@click.option("--auto", is_flag=True, help="Take back what it taught itself.")
@click.option("--traps", is_flag=True, help="Take back what the traps taught.")
@json_option
@config_option
def undo_command(
    batch: int | None,
    user: str | None,
    as_json: bool,
    config: Config,
    since: float | None,
    auto: bool,
    traps: bool,
) -> None:
    """Take back one batch, one teacher's votes or the latest votes, and keep all others."""
    if auto and traps:
        raise click.UsageError("give --auto or --traps, and then run it again with the other")
    teacher: Teacher | None = "auto" if auto else "trap" if traps else None
    if (batch is None) == (user is None and since is None and teacher is None):
        raise click.UsageError(
            "give either the VERSION of a batch, or any of --user NAME, --auto, --traps and --since"
        )
    if user in ("auto", "trap", "admin") and not _is_a_user(config, user):
        user, teacher = None, cast(Teacher, user)  # As `model teachers` names them.
    with command_builder(config) as builder:
        if batch is not None:
            made = undo.undo_batch(builder, batch, current_author())
        else:
            made = undo.undo_votes(
                builder, current_author(), user=user, teacher=teacher, since=since
            )
        outcome = f"Took back {counted(made.spam + made.ham + made.forgotten, 'lesson')}."
        _report(builder.journal, made, outcome, as_json)


@model_command.command("expire")
@json_option
@config_option
def expire_command(as_json: bool, config: Config) -> None:
    """Expire all that `retention` says is due, however much that is."""
    config.refuse_doubts()
    with command_builder(config) as builder:
        before = builder.journal.head().version
        expired = apply_retention(builder, current_author()) if before else 0
    if as_json:
        print_json({"expired": expired})
    elif expired:
        click.echo(
            f"{counted(expired, 'lesson')} expired.\nTo undo this: nbmilter model rollback {before}"
        )
    else:
        click.echo("Nothing is due to expire.")


@model_command.command("rebuild")
@json_option
@config_option
def rebuild_command(as_json: bool, config: Config) -> None:
    """Expire old lessons, and weigh the rest anew."""
    with command_builder(config) as builder:
        if not builder.journal.head().version:
            raise UserError(f"nothing has been learned in {config.state_dir}")
        before = builder.journal.head().version
        expired = apply_retention(builder)
        made = builder.journal.version(builder.reweigh(current_author()).info.head.version)
        assert made is not None
        _report(
            builder.journal,
            made,
            f"Rebuilt; {counted(expired, 'lesson')} expired.",
            as_json,
            before,
        )


@model_command.command("export")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@json_option
@config_option
def export_command(file: Path, as_json: bool, config: Config) -> None:
    """Write a backup. It holds the text of learned mail, so keep it private.

    With - as the FILE, it goes to standard output.
    """
    if file == _STANDARD_STREAM:
        with Journal(config.state_dir) as journal:
            stream_backup(journal, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    if file.exists() and not file.is_file():
        raise UserError(f"{file} is not a regular file")
    with Journal(config.state_dir) as journal:
        lessons = write_backup(journal, file)
    if as_json:
        print_json({"file": str(file), "lessons": lessons})
    else:
        click.echo(f"Wrote {counted(lessons, 'lesson')} from {config.state_dir} to {file}.")


@model_command.command("backup")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--keep", type=click.IntRange(1), default=7, show_default=True, help="How many backups stay."
)
@config_option
def backup_command(folder: Path, keep: int, config: Config) -> None:
    """Add a backup to FOLDER, check it, and then delete the oldest."""
    if not Journal.exists(config.state_dir):
        raise UserError(f"{config.state_dir} has no journal; the earlier backups stay")
    with Journal(config.state_dir) as journal:
        made = add_backup(journal, folder, keep)
    click.echo(f"Wrote {counted(made.lessons, 'lesson')} from {config.state_dir} to {made.file}.")
    for path in made.deleted:
        click.echo(f"Deleted {path}.")
    for path in made.spared:
        click.echo(f"Kept {path}, which holds far more. Delete it if no lessons were lost.")


@model_command.command("import")
@click.argument(
    "file", type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
)
@json_option
@config_option
def import_command(file: Path, as_json: bool, config: Config) -> None:
    """Replace all lessons with those of a backup, which may be - for standard input."""
    with contextlib.ExitStack() as stack:
        if file == _STANDARD_STREAM:  # It is read twice: to check it, and to import it.
            copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="standard-input-"))
            shutil.copyfileobj(sys.stdin.buffer, copy)
            copy.flush()
            file = Path(copy.name)
        lessons = verify_backup(file)
        if aside := set_aside_if_damaged(config.state_dir):
            click.echo(f"The journal was damaged, and is now {aside}.", err=True)
        builder = stack.enter_context(command_builder(config))
        made = undo.import_backup(builder, file, current_author())
        _report(builder.journal, made, f"Imported {counted(lessons, 'lesson')}.", as_json)


def _read_budget(_context: object, _option: object, text: str) -> float:
    try:
        budget = values.probability(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    # A bare 0.1 is far more likely a forgotten % than a wish to lose a tenth of all ham.
    if budget >= 0.1 and "%" not in text:
        raise click.BadParameter(f"{text} means {budget:.0%}; write {text}% or {budget:.0%}")
    if not 0 < budget < 1:
        raise click.BadParameter("no amount of mail can show that; write 0.1%, say")
    return budget


def _thresholds_yaml(current: Thresholds, tag: float) -> str:
    """Thresholds may never fall from one line to the next, so the others make way."""
    wanted = {
        "unsure": current.unsure and min(current.unsure, tag),
        "tag": tag,
        "quarantine": current.quarantine and max(current.quarantine, tag),
        "reject": current.reject and max(current.reject, tag),
    }
    lines = (f"  {name}: {'off' if value is None else value}" for name, value in wanted.items())
    return "\n".join(["thresholds:", *lines])


@click.command("tune")
@click.option(
    "--max-false-positives",
    "budget",
    default="0.1%",
    show_default=True,
    metavar="RATE",
    callback=_read_budget,
    help="The share of ham that may reach the threshold.",
)
@json_option
@config_option
def tune_command(budget: float, as_json: bool, config: Config) -> None:
    """Advise a threshold that keeps false positives within a budget."""
    try:
        with command_builder(config) as builder:
            advice = advise(builder, budget)
    except TooLittleHam as shortage:
        if as_json:
            figures = {"ham_messages": shortage.ham_messages, "ham_needed": shortage.ham_needed}
            print_json({"threshold": None, **figures})
        raise
    snippet = _thresholds_yaml(config.thresholds, advice.threshold)
    if as_json:
        print_json(dataclasses.asdict(advice) | {"yaml": snippet})
        return
    click.echo(
        f"Advised threshold: {advice.threshold}\n"
        f"Before they were learned, {advice.false_positives} of {advice.ham_messages} ham reached "
        f"it, and {advice.spam_caught:.1%} of {advice.spam_messages} spam.\n"
        f"With {advice.confidence:.0%} confidence, at most {advice.false_positive_bound:.3%} of "
        "ham like yours will."
    )
    if advice.is_floor:
        click.echo(
            f"This is the floor for such a budget. Your lessons alone would allow "
            f"{advice.data_threshold}, but ham of a new kind scores near even odds."
        )
    if advice.may_be_biased:
        click.echo("Much of this ham looks like reported mistakes, so the advice is too cautious.")
    click.echo(f"\n{snippet}")
