"""The options that `learn` and `eval` share for finding mail, and an account of what was found."""

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from nbmilter.cli.common import printable
from nbmilter.sources.folders import FolderRole, folder_key, levels_of
from nbmilter.sources.mailboxes.votes import MailboxRequest
from nbmilter.sources.selection import FolderTally, Paths, given_as_both

_ROLES = {"spam": FolderRole.JUNK, "ham": FolderRole.KEPT, "skip": FolderRole.UNWANTED}

_BETWEEN_PATHS = "\0"  # No argument can hold it.


class TakesManyPaths(click.Command):
    """click gives an option a fixed number of values, so the paths after one are joined first."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        groups: list[list[str]] = []
        is_after_path = False
        for before, word in itertools.pairwise(["", *args]):
            if is_after_path and (word == "-" or not word.startswith("-")):
                groups[-1].append(word)
            else:
                groups.append([word])
                is_after_path = before in ("--spam", "--ham") or word.startswith(
                    ("--spam=", "--ham=")
                )
        return super().parse_args(ctx, list(map(_BETWEEN_PATHS.join, groups)))


def paths_option(name: str, text: str) -> Callable[[Any], Any]:
    """--spam or --ham, for a command of the class above."""
    return click.option(
        name,
        multiple=True,
        metavar="SOURCE...",
        help=text,
        callback=lambda _context, _option, given: [
            tuple(each.split(_BETWEEN_PATHS)) for each in given
        ],
    )


attached_option = click.option(
    "--attached", is_flag=True, help="Take the messages attached to those of each SOURCE."
)


def _folder_role(text: str) -> tuple[str, FolderRole]:
    name, _, role = text.rpartition("=")
    if not name or role.lower() not in _ROLES:
        raise ValueError(f"{text!r} is not NAME=spam, NAME=ham or NAME=skip")
    return folder_key(levels_of(name)), _ROLES[role.lower()]


def server_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command `server`: a MailboxRequest, or None if no server was asked for."""

    @click.option(
        "--mailboxes",
        multiple=True,
        metavar="PATTERN",
        help="Every user's folders, as in '/var/vmail/%d/%n/Maildir'.",
    )
    @click.option(
        "--doveadm",
        is_flag=False,
        flag_value="*",
        metavar="[USER_MASK]",
        help="The same through doveadm, in any format.",
    )
    @click.option(
        "--dovecot-config",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Dovecot's config file, if not the usual one.",
    )
    @click.option(
        "--folder",
        multiple=True,
        type=_folder_role,
        metavar="NAME=spam|ham|skip",
        help="What users' folders of this name hold.",
    )
    @click.option(
        "--per-user",
        type=click.IntRange(1),
        metavar="N",
        help="The most spam, and ham, from one user. Default: 200 to 2000.",
    )
    @click.option(
        "--own-verdicts", is_flag=True, help="Also take as spam what nbmilter itself put in Junk."
    )
    @functools.wraps(command)
    def with_server(
        mailboxes: tuple[str, ...],
        doveadm: str | None,
        dovecot_config: Path | None,
        folder: tuple[tuple[str, FolderRole], ...],
        per_user: int | None,
        own_verdicts: bool,
        **others: Any,
    ) -> None:
        server = None
        if mailboxes or doveadm:
            server = MailboxRequest(
                mailboxes, doveadm, dovecot_config, dict(folder), per_user, own_verdicts
            )
        elif dovecot_config or folder or per_user or own_verdicts:
            raise click.UsageError(
                "--dovecot-config, --folder, --per-user and --own-verdicts "
                "need --mailboxes or --doveadm"
            )
        command(server=server, **others)

    return with_server


def check_sources(spam: Sequence[Paths], ham: Sequence[Paths], attached: bool) -> None:
    if both := given_as_both(spam, ham):
        raise click.UsageError(f"{both} is given as both --spam and --ham")
    if attached and not (spam or ham):
        raise click.UsageError("--attached needs --spam SOURCE or --ham SOURCE")


def skipped_lines(total: FolderTally) -> list[str]:
    lines = []
    for reason, count in total.skipped.most_common():
        example = f" (first: {total.faults[reason]})" if reason in total.faults else ""
        lines.append(printable(f"Skipped {count}: {reason}{example}"))
    return lines
