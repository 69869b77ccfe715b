"""Options and output that the commands share."""

import contextlib
import functools
import json
import sys
import time
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path

import click

from nbmilter.config.loader import find_config, load_config
from nbmilter.config.schema import Config
from nbmilter.progress import Progress, silent

_config_file_option = functools.partial(
    click.option,
    "-c",
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The config file. Default: $NBMILTER_CONFIG, else /etc/nbmilter/nbmilter.yaml.",
)


def _load(path: Path | None) -> Config:
    config = load_config(find_config(path))
    for doubt in config.doubts:
        click.echo(f"Warning: {doubt}. Until then, nothing is deleted by age.", err=True)
    return config


config_option = _config_file_option(callback=lambda _ctx, _opt, path: _load(path))
config_path_option = _config_file_option(
    "config_path", callback=lambda _ctx, _opt, path: find_config(path)
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON alone.")


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def print_fields(fields: Mapping[str, object]) -> None:
    """Lines of `Label: value`, without those that have no value."""
    for label, value in fields.items():
        if value:
            click.echo(f"{label + ':':12}{printable(str(value))}")


def print_table(rows: Iterable[Iterable[object]], figures: Container[int] = ()) -> None:
    """Each column is as wide as its widest cell. Those of `figures` are set to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            (cell.rjust if column in figures else cell.ljust)(widths[column])
            for column, cell in enumerate(row)
        )
        click.echo("  ".join(padded).rstrip())


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def local_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))


def printable(text: str) -> str:
    """Text from a message, with whatever could steer a terminal or start a line escaped."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@contextlib.contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yields `report(stage, done, total)`, which draws one bar per stage on a terminal."""
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import progress
    from rich.console import Console

    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bars:
        tasks: dict[str, progress.TaskID] = {}

        def report(stage: str, done: int, total: int | None) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total)
            bars.update(tasks[stage], completed=done, total=total)

        yield report
