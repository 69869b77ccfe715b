"""Options and output that the commands share."""

import contextlib
import functools
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from nbmilter.config.loader import find_config, load_config
from nbmilter.config.schema import Config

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


def local_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))


def printable(text: str) -> str:
    """Text from a message, with whatever could steer a terminal or start a line escaped."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@contextlib.contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int | None], None]]:
    """Yields `report(stage, done, total)`, which draws one bar per stage on a terminal."""
    if not sys.stderr.isatty():
        yield lambda _stage, _done, _total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TaskID

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bars:
        tasks: dict[str, TaskID] = {}

        def report(stage: str, done: int, total: int | None) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total)
            bars.update(tasks[stage], completed=done, total=total)

        yield report
