"""The command line: parse, call, print."""

import gc
import importlib
import os
import sqlite3
from types import ModuleType

import click

from nbmilter.errors import UserError

# A command's module is imported only when it runs, so that `scan` starts quickly.
_MODULE_OF = {
    "accounts": "accounts",
    "check-config": "serve",
    "console": "console",
    "doctor": "doctor",
    "erase": "erase",
    "eval": "evaluate",
    "explain": "scan",
    "forget": "learn",
    "learn": "learn",
    "model": "model",
    "quarantine": "quarantine",
    "replay": "replay",
    "report": "report",
    "review": "review",
    "scan": "scan",
    "search": "search",
    "senders": "senders",
    "serve": "serve",
    "setup": "setup",
    "status": "serve",
    "tune": "model",
}


def _import_for_good(name: str) -> ModuleType:
    """What an import makes is never garbage, so the collector is kept away from it."""
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_OF)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULE_OF:
            return None
        module = _import_for_good(f"nbmilter.cli.{_MODULE_OF[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when `| head` closes the pipe.
        except (UserError, OSError, sqlite3.Error) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nbmilter")
def nbmilter() -> None:
    """A naive Bayes spam filter for Postfix."""


def main() -> None:
    # BLAS threads would spin at every start, and nothing here multiplies large matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    nbmilter(prog_name="nbmilter")
