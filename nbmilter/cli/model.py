"""`model`: history, undo and backups."""

import itertools
from pathlib import Path

import click

from nbmilter.cli.common import config_option, json_option, local_time, print_json, printable
from nbmilter.cli.training import current_author, open_keeper
from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.learning import undo
from nbmilter.learning.ageing import apply_retention
from nbmilter.store.backup import verify_backup, write_backup
from nbmilter.store.journal import Journal
from nbmilter.store.records import Version


@click.group("model")
def model_command() -> None:
    """See, undo and back up what was learned."""


def _describe(version: Version, journal: Journal) -> dict[str, object]:
    restored = next(journal.versions("id = ?", version.restores), None)
    shown = ("time", "kind", "origin", "host", "user", "spam", "ham", "forgotten")
    return {
        "version": version.number,
        **{name: getattr(version, name) for name in shown},
        "restores": restored.number if restored else 0 if version.restores == "" else None,
    }


def _lessons(count: int) -> str:
    return "1 lesson" if count == 1 else f"{count} lessons"


def _report(journal: Journal, version: Version, outcome: str, as_json: bool) -> None:
    if as_json:
        print_json(_describe(version, journal))
        return
    spam, ham = journal.counts()
    click.echo(f"{outcome} Version {version.number} holds {spam} spam and {ham} ham.")
    click.echo(f"To undo this: nbmilter model rollback {version.number - 1}")


@model_command.command("history")
@click.option("--user", metavar="NAME", help="Only what this user did.")
@click.option("--limit", type=click.IntRange(1), help="Only the newest so many.")
@json_option
@config_option
def history_command(user: str | None, limit: int | None, as_json: bool, config: Config) -> None:
    """List the versions, oldest first."""
    with Journal(config.state_dir) as journal, journal.reading():
        versions = journal.versions("? IS NULL OR user = ? COLLATE NOCASE", user, user)
        rows = [_describe(each, journal) for each in itertools.islice(versions, limit)][::-1]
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


@model_command.command("rollback")
@click.argument("version", type=int, required=False)
@json_option
@config_option
def rollback_command(version: int | None, as_json: bool, config: Config) -> None:
    """Return exactly to VERSION or, without one, undo the latest learning batch."""
    with open_keeper(config) as keeper:
        restored, made = undo.roll_back(keeper, version, current_author())
        _report(keeper.journal, made, f"Returned to version {restored}.", as_json)


@model_command.command("undo")
@click.argument("batch", type=int, required=False, metavar="[VERSION]")
@click.option("--user", metavar="NAME", help="Take back all that this user taught.")
@json_option
@config_option
def undo_command(batch: int | None, user: str | None, as_json: bool, config: Config) -> None:
    """Take back one batch, or one user's lessons, and keep all others."""
    if (batch is None) == (user is None):
        raise click.UsageError("give either the VERSION of a batch or --user NAME")
    with open_keeper(config) as keeper:
        if batch is not None:
            made = undo.undo_batch(keeper, batch, current_author())
        else:
            made = undo.undo_user(keeper, user or "", current_author())
        outcome = f"Took back {_lessons(made.spam + made.ham + made.forgotten)}."
        _report(keeper.journal, made, outcome, as_json)


@model_command.command("rebuild")
@json_option
@config_option
def rebuild_command(as_json: bool, config: Config) -> None:
    """Expire old lessons, and weigh the rest anew."""
    with open_keeper(config) as keeper:
        if not keeper.journal.head().version:
            raise UserError(f"nothing has been learned in {config.state_dir}")
        expired = apply_retention(keeper)
        made = keeper.journal.version(keeper.reweigh(current_author()).info.head.version)
        assert made is not None
        _report(keeper.journal, made, f"Rebuilt; {_lessons(expired)} expired.", as_json)


@model_command.command("export")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@json_option
@config_option
def export_command(file: Path, as_json: bool, config: Config) -> None:
    """Write a backup. It holds the text of learned mail, so keep it private."""
    if file.exists() and not file.is_file():
        raise UserError(f"{file} is not a regular file")
    with Journal(config.state_dir) as journal:
        lessons = write_backup(journal, file)
    if as_json:
        print_json({"file": str(file), "lessons": lessons})
    else:
        click.echo(f"Wrote {_lessons(lessons)} from {config.state_dir} to {file}.")


@model_command.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@json_option
@config_option
def import_command(file: Path, as_json: bool, config: Config) -> None:
    """Replace all lessons with those of a backup."""
    lessons = verify_backup(file)
    with open_keeper(config) as keeper:
        made = undo.import_backup(keeper, file, current_author())
        _report(keeper.journal, made, f"Imported {_lessons(lessons)}.", as_json)
