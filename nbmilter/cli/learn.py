"""`learn` and `forget`."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import click

from nbmilter.cli.common import config_option, json_option, print_json
from nbmilter.cli.training import author_option, open_keeper
from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.learning import teaching
from nbmilter.learning.status import Status, read_status
from nbmilter.learning.teaching import Lesson, Summary
from nbmilter.mail.corpus import read_corpus
from nbmilter.mail.sources import read_source
from nbmilter.store.journal import Author


@click.command("learn")
@click.option("--spam", multiple=True, metavar="SOURCE", help="Mail to learn as spam.")
@click.option("--ham", multiple=True, metavar="SOURCE", help="Mail to learn as ham.")
@click.option(
    "--corpus", multiple=True, type=click.Path(path_type=Path), help="A TREC index or a table."
)
@click.option("--force", is_flag=True, help="Learn a batch even if it looks harmful.")
@author_option
@json_option
@config_option
def learn_command(
    spam: tuple[str, ...],
    ham: tuple[str, ...],
    corpus: tuple[Path, ...],
    force: bool,
    author: Author,
    as_json: bool,
    config: Config,
) -> None:
    """Learn from mail, whether or not the daemon runs.

    A SOURCE is a message file, an mbox, a Maildir, a folder of messages, or - for standard input.
    """
    if not (spam or ham or corpus):
        raise click.UsageError("say what to learn: --spam SOURCE, --ham SOURCE or --corpus FILE")
    if both := set(spam) & set(ham):
        raise click.UsageError(f"{both.pop()} is given as both --spam and --ham")

    def lessons() -> Iterator[Lesson]:
        for path in corpus:
            yield from (Lesson(each.raw, each.is_spam) for each in read_corpus(path))
        for sources, is_spam in ((spam, True), (ham, False)):
            for source in sources:
                yield from (Lesson(each.raw, is_spam) for each in read_source(source))

    with open_keeper(config) as keeper:
        summary = teaching.learn(keeper, lessons(), author, force=force)
    outcome = (
        f"Learned {summary.spam} spam and {summary.ham} ham "
        f"({summary.relabelled} relabelled); {summary.unchanged} already known."
    )
    _report(summary, outcome, config, as_json)


@click.command("forget")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@author_option
@json_option
@config_option
def forget_command(sources: tuple[str, ...], author: Author, as_json: bool, config: Config) -> None:
    """Take back what these messages taught."""
    raws = (each.raw for source in sources for each in read_source(source))
    with open_keeper(config) as keeper:
        summary = teaching.forget(keeper, raws, author)
    outcome = f"Forgot {summary.forgotten}; {summary.unchanged} had not been learned."
    _report(summary, outcome, config, as_json)


def _report(summary: Summary, outcome: str, config: Config, as_json: bool) -> None:
    if not summary.changed and not summary.unchanged:
        raise UserError("no message was found in what was given")
    status = read_status(config)
    if as_json:
        print_json(dataclasses.asdict(summary) | dataclasses.asdict(status))
        return
    click.echo(outcome)
    click.echo(
        f"Version {status.version} in {status.state_dir} holds "
        f"{status.spam_messages} spam and {status.ham_messages} ham."
    )
    if status.model == "starter":
        click.echo(f"The starter model serves until you teach {_lacking(status)}.")


def _lacking(status: Status) -> str:
    counts = {"spam": status.spam_messages, "ham": status.ham_messages}
    return " and ".join(
        f"{status.min_messages - count} more {label}"
        for label, count in counts.items()
        if count < status.min_messages
    )
