"""What the benchmarks' command lines share: INDEX arguments, plain errors and a clean exit."""

import compileall
import functools
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import pytest

import nbmilter
from benchmarks.corpus import read_index
from nbmilter.errors import UserError

_INDEX = click.Path(exists=True, dir_okay=False, path_type=Path)


def benchmark_command(function: Callable[..., None]) -> click.Command:
    """A click command whose function takes the corpora first."""

    @click.command()
    @click.argument("indexes", metavar="INDEX...", nargs=-1, required=True, type=_INDEX)
    @functools.wraps(function)
    def command(indexes: tuple[Path, ...], **options: Any) -> None:
        # Like Ctrl-C, so that the private servers are stopped.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        # As pip does for a real install. Otherwise every start might compile the source.
        compileall.compile_dir(Path(nbmilter.__file__).parent, quiet=1)
        try:
            corpora = [read_index(index) for index in indexes]
            if len({corpus.name for corpus in corpora}) < len(corpora):
                raise UserError("a corpus is named after its folder, and two have the same name")
            if not corpora[0].has_both_classes:
                raise UserError(f"{indexes[0]}: the first INDEX needs both spam and ham")
            function(corpora, **options)
        except (UserError, pytest.skip.Exception) as error:
            raise click.ClickException(str(error)) from error

    return command
