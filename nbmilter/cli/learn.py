"""`learn` and `forget`."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from nbmilter.cli import mail_options
from nbmilter.cli.common import config_option, json_option, print_json, print_table, progress_bars
from nbmilter.cli.training import author_option, command_builder
from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.learning import nightly, teaching
from nbmilter.learning.status import Status, read_status
from nbmilter.learning.teaching import Submission, Summary
from nbmilter.operations import labels
from nbmilter.progress import tracked
from nbmilter.sources.corpus import read_corpus
from nbmilter.sources.mailboxes.votes import MailboxRequest
from nbmilter.sources.selection import FolderTally, Forgettable, Paths, Taken, Tally, select
from nbmilter.store.journal import Author

_LABELS = ("--spam", "--ham")


class _TakesIds(mail_options.TakesManyPaths):
    """With --id, a label stands alone. Each ID gets the label before it, or else the first."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = [part for each in args for part in _split_id(each)]
        if "--id" not in words:
            return super().parse_args(ctx, args)
        label = next((each for each in words if each in _LABELS), None)
        if label is None:
            raise click.UsageError("--id needs --spam or --ham", ctx)
        if words.index("--id") < words.index(label) and {*_LABELS} <= {*words}:
            raise click.UsageError("with both labels, put each before its --id", ctx)
        rewritten, option = [], ""
        for word in words:
            if word.startswith("-"):
                option, label = word, word if word in _LABELS else label
                rewritten += [word] * (word not in (*_LABELS, "--id"))
            elif option in _LABELS:
                raise click.UsageError(f"{word} is a SOURCE, which cannot go with --id", ctx)
            else:
                rewritten += [f"--id={label}={word}" if option == "--id" else word]
        return super().parse_args(ctx, rewritten)


def _split_id(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--id=") else [word]


@click.command("learn", cls=_TakesIds)
@mail_options.paths_option("--spam", "Mail to learn as spam.")
@mail_options.paths_option("--ham", "Mail to learn as ham.")
@click.option(
    "--id",
    "ids",
    multiple=True,
    metavar="ID...",
    help="With --spam or --ham and no SOURCE: messages of the log or the quarantine.",
    callback=lambda _context, _option, given: [
        (each.partition("=")[2], each.startswith("--spam=")) for each in given
    ],
)
@mail_options.attached_option
@click.option(
    "--corpus", multiple=True, type=click.Path(path_type=Path), help="A TREC index or a table."
)
@mail_options.server_options
@click.option(
    "--reread", is_flag=True, help="Also teach what earlier runs have read, or was undone."
)
@click.option("--dry-run", is_flag=True, help="Say what would be learned, by user and folder.")
@click.option("--force", is_flag=True, help="Learn a batch even if it looks harmful.")
@author_option
@json_option
@config_option
def learn_command(
    spam: list[Paths],
    ham: list[Paths],
    ids: list[tuple[str, bool]],
    corpus: tuple[Path, ...],
    force: bool,
    author: Author,
    as_json: bool,
    config: Config,
    attached: bool,
    server: MailboxRequest | None,
    reread: bool,
    dry_run: bool,
) -> None:
    """Learn from mail, whether or not the daemon runs.

    A SOURCE is a message file, an mbox, a Maildir, a folder of messages, or - for standard input.
    With --mailboxes or --doveadm, Junk is spam and read mail is ham, each as its user's vote.
    """
    if ids:
        if corpus or server or attached or dry_run:
            raise click.UsageError("--id cannot go with other mail, --attached or --dry-run")
        summary = labels.teach(config, ids, author, force=force)
        _report(summary, _describe_learning(summary), Tally().total(), config, as_json)
        return
    if not (spam or ham or corpus or server):
        raise click.UsageError(
            "say what to learn: --spam SOURCE, --ham SOURCE, --corpus FILE, "
            "--mailboxes PATTERN or --doveadm; or --spam or --ham with --id ID"
        )
    mail_options.check_sources(spam, ham, attached)
    tally = Tally()
    files = select(spam, ham, tally, attached=attached)
    given = itertools.chain(_from_corpora(corpus, tally), map(_submission, files))
    if dry_run:
        with progress_bars() as progress:
            if server:
                votes = nightly.preview(server, config, tally, progress, reread=reread)
                given = itertools.chain(given, map(_submission, votes))
            for _ in tracked(given, "Reading", progress):
                pass
        _report_dry_run(tally, server, as_json)
        return

    with command_builder(config) as builder, contextlib.ExitStack() as stack:
        if server:
            run = nightly.new_votes(server, builder, tally, reread=reread)
            given = itertools.chain(given, map(_submission, stack.enter_context(run)))
        summary = teaching.learn(builder, given, author, force=force)
        _require_mail(tally, server)
    _report(summary, _describe_learning(summary), tally.total(), config, as_json)


@click.command("forget")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@mail_options.attached_option
@author_option
@json_option
@config_option
def forget_command(
    sources: tuple[str, ...], author: Author, as_json: bool, config: Config, attached: bool
) -> None:
    """Take back what these messages taught."""
    messages = Forgettable(sources, attached)
    with command_builder(config) as builder:
        summary = teaching.forget(builder, messages, author)
    summary.unchanged = max(0, messages.count - summary.forgotten)
    if not messages.count and not summary.forgotten:
        raise UserError(_nothing_found(messages.tally))
    outcome = f"Forgot {summary.forgotten}; {summary.unchanged} had not been learned."
    _report(summary, outcome, messages.tally, config, as_json)


def _from_corpora(paths: Iterable[Path], tally: Tally) -> Iterator[Submission]:
    for path in paths:
        counted = tally.begin(str(path))
        for taken in read_corpus(path):
            counted.take(taken.source, taken.raw, taken.is_spam)
            yield Submission(taken.raw, taken.is_spam, is_corpus_text=True)


def _submission(taken: Taken) -> Submission:
    return Submission(taken.raw, taken.is_spam, taken.user, taken.is_move)


def _require_mail(tally: Tally, server: MailboxRequest | None) -> None:
    """A server whose users have filed nothing new is no error. One that cannot be read is."""
    total = tally.total()
    is_quiet_night = server and tally.folders and (total.read_before or not total.faults)
    if not (total.spam or total.ham or is_quiet_night):
        raise UserError(_nothing_found(total))


def _nothing_found(total: FolderTally) -> str:
    return "\n".join(["no message was found in what was given", *mail_options.skipped_lines(total)])


def _report_dry_run(tally: Tally, server: MailboxRequest | None, as_json: bool) -> None:
    _require_mail(tally, server)
    total = tally.total()
    if as_json:
        counts = {"spam": total.spam, "ham": total.ham, **_passed_over(total)}
        print_json({"dry_run": True, **counts, "folders": [vars(each) for each in tally.folders]})
        return
    outcome = f"Would teach {total.spam} spam and {total.ham} ham. Nothing was changed."
    headings = "user", "folder", "spam", "ham", "read before", "skipped"
    print_table([headings, *map(_folder_row, tally.folders)], figures=(2, 3, 4))
    click.echo("\n".join(["", outcome, *mail_options.skipped_lines(total)]))


def _folder_row(tally: FolderTally) -> tuple[object, ...]:
    skipped = "; ".join(f"{count} {reason}" for reason, count in tally.skipped.most_common())
    return tally.user or "-", tally.folder, tally.spam, tally.ham, tally.read_before, skipped


def _describe_learning(summary: Summary) -> str:
    """It counts lessons, as `status` does, so that the one adds up to the other."""
    spam, ham = summary.spam_lessons, summary.ham_lessons
    lines = [
        f"Learned {spam.learned} spam and {ham.learned} ham "
        f"({spam.relabelled + ham.relabelled} relabelled); {summary.unchanged} already known."
    ]
    if (others := summary.spam + summary.ham - spam.learned - ham.learned) > 0:
        lines.append(f"Votes that add no lesson, as others are on the same message: {others}.")
    losses = [
        f"{count} {label} {cause}"
        for cause in ("relabelled", "disputed", "expired")
        for label, account in (("spam", spam), ("ham", ham))
        if (count := getattr(account, cause))
    ]
    if losses:
        lines.append(f"No longer counted: {', '.join(losses)}.")
    return "\n".join(lines)


def _passed_over(total: FolderTally) -> dict[str, object]:
    return {"read_before": total.read_before, "skipped": total.skipped}


def _report(
    summary: Summary, outcome: str, total: FolderTally, config: Config, as_json: bool
) -> None:
    status = read_status(config)
    if as_json:
        outcomes = dataclasses.asdict(summary) | {"batch": summary.version}
        print_json(outcomes | dataclasses.asdict(status) | _passed_over(total))
        return
    click.echo(outcome)
    if summary.conflicts:
        click.echo(
            f"Conflicts: {summary.conflicts}. Teachers disagree on these messages, or they were "
            "given as both spam and ham and so were not learned."
        )
    if total.read_before:
        click.echo(f"Passed over {total.read_before} that an earlier run has read.")
    for line in mail_options.skipped_lines(total):
        click.echo(line)
    click.echo(
        f"Version {status.version} in {status.state_dir} holds "
        f"{status.spam_messages} spam and {status.ham_messages} ham."
    )
    if summary.version not in (None, status.version):
        click.echo(f"This batch is version {summary.version}, should you want to undo it.")
    if status.warning:
        click.echo(status.warning)
    if status.on_starter:
        click.echo(f"The starter model serves until you teach {_lacking(status)}.")


def _lacking(status: Status) -> str:
    counts = {"spam": status.spam_messages, "ham": status.ham_messages}
    return " and ".join(
        f"{status.min_messages - count} more {label}"
        for label, count in counts.items()
        if count < status.min_messages
    )
