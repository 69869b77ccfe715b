"""What the commands on lessons and the model share."""

import contextlib
import os
import pwd
from collections.abc import Iterator

import click

from nbmilter import parallel
from nbmilter.cli.common import progress_bars
from nbmilter.config.schema import Config
from nbmilter.learning.builder import ModelBuilder, open_builder
from nbmilter.store.clock import Clock
from nbmilter.store.journal import Author


def current_author(user: str | None = None) -> Author:
    """The admin, unless a user is named."""
    if user:
        return Author("cli", user, is_user=True)
    with contextlib.suppress(KeyError):  # In a container the user id may have no name.
        user = os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    return Author("cli", user)


author_option = click.option(
    "--user",
    "author",
    metavar="NAME",
    help="Vote as this user, and not as the admin.",
    callback=lambda _context, _option, user: current_author(user),
)


@contextlib.contextmanager
def command_builder(config: Config) -> Iterator[ModelBuilder]:
    """With progress bars, and on all cores."""
    with (
        progress_bars() as progress,
        open_builder(config, progress) as builder,
        parallel.all_cores(),
    ):
        Clock.read(config.state_dir)  # So that the record knows the time on these lessons.
        yield builder
