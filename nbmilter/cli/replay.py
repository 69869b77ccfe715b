"""`replay`."""

from pathlib import Path
from typing import Any

import click

from nbmilter.cli.common import (
    config_path_option,
    counted,
    json_option,
    local_time,
    print_json,
    print_table,
)
from nbmilter.cli.query_options import read_moment
from nbmilter.config.loader import load_config, read_config_text
from nbmilter.operations.replay import RecordChange, Replay, config_with, replay

_LISTED = 50
_SUBJECT_SHOWN = 50


@click.command("replay")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--since",
    metavar="WHEN",
    default="7d",
    show_default=True,
    callback=read_moment,
    help="A time ago (2h, 3d), today, yesterday, or a date and time.",
)
@click.option(
    "--add",
    "is_addition",
    is_flag=True,
    help="FILE has only some thresholds, lists or rules, to lay over the live config.",
)
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    help=f"List so many changed messages. Default: {_LISTED}, or all in JSON.",
)
@json_option
@config_path_option
def replay_command(
    file: Path,
    since: float,
    is_addition: bool,
    limit: int | None,
    as_json: bool,
    config_path: Path | None,
) -> None:
    """Show which logged verdicts a config file would change.

    FILE is an edited copy of the config. Nothing is changed, delivered or taught.
    """
    if is_addition:
        config = load_config(config_path)
        changed = config_with(config, read_config_text(file), str(file))
    else:
        changed = load_config(file)
        config = load_config(config_path) if config_path else changed
    result = replay(config, changed, since, _LISTED if limit is None and not as_json else limit)
    if as_json:
        print_json(_as_json(result))
    else:
        _print(result)


def _as_json(result: Replay) -> dict[str, Any]:
    return {
        "messages": result.messages,
        "oldest": result.oldest,
        "changed": result.changed,
        "transitions": [
            {"before": before, "after": after, "messages": count}
            for (before, after), count in result.transitions.most_common()
        ],
        "changes": list(map(_change_as_json, result.changes)),
        "already_live": result.already_live,
        "unjudged": [{"reason": why, "messages": n} for why, n in result.unjudged.most_common()],
        "untried_keys": result.untried_keys,
    }


def _change_as_json(change: RecordChange) -> dict[str, Any]:
    record = change.record
    return {
        **{name: getattr(record, name) for name in ("id", "time", "queue_id", "message_id")},
        "from": record.author,
        "sender": record.sender,
        "subject": record.subject,
        "recipients": [
            {"recipient": recipient, "before": before._asdict(), "after": after._asdict()}
            for recipient, before, after in change.copies
        ],
    }


def _print(result: Replay) -> None:
    if result.oldest is None:
        click.echo("The log has no message from that time.")
        return
    replayed = f"{counted(result.messages, 'message')} since {local_time(result.oldest)}"
    click.echo(f"Of {replayed}, {result.changed} would change.")
    for (before, after), count in result.transitions.most_common():
        click.echo(f"{count:7}  {before} -> {after}")
    if result.changes:
        click.echo()
        heads = "id", "time", "from", "to", "was", "would be", "rule", "subject"
        print_table([heads, *(row for change in result.changes for row in _rows(change))])
    if result.changes and (more := result.changed - len(result.changes)):
        click.echo(f"... and {more} more; see --limit.")
    if result.already_live:
        click.echo(f"\nLeft out: {result.already_live} that the live config changes already.")
    if result.unjudged:
        click.echo(f"\nCould not judge {counted(result.unjudged.total(), 'message')}:")
        for reason, count in result.unjudged.most_common():
            click.echo(f"{count:7}  {reason}")
    if result.untried_keys:
        keys = ", ".join(result.untried_keys)
        click.echo(f"\nCould not judge the change of {keys}: each message keeps its logged score.")


def _rows(change: RecordChange) -> list[tuple[str, ...]]:
    """One for the recipients who share a change."""
    record, groups = change.record, dict[tuple[str, ...], list[str]]()
    for recipient, before, after in change.copies:
        groups.setdefault((before.label, after.label, after.rule or "-"), []).append(recipient)
    return [
        (
            record.id,
            local_time(record.time),
            record.author or record.sender or "-",
            (first or "-") + (f" +{len(others)}" if others else ""),
            *outcomes,
            record.subject[:_SUBJECT_SHOWN],
        )
        for outcomes, (first, *others) in groups.items()
    ]
