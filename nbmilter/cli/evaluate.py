"""`nbmilter eval`: measure classifiers on labelled mail, without touching the site's state."""

import dataclasses
import functools
import importlib.util
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from nbmilter import parallel
from nbmilter.classifiers import registry
from nbmilter.cli import mail_options
from nbmilter.cli.common import config_option, json_option, print_json, progress_bars
from nbmilter.config import values
from nbmilter.config.schema import CLASSIFIERS, FEATURE_SETS, ClassifierSettings, Config
from nbmilter.errors import UserError
from nbmilter.evaluation import protocols, samples, summary
from nbmilter.evaluation.protocols import CurvePoint, Run
from nbmilter.evaluation.samples import Sample
from nbmilter.evaluation.summary import as_text
from nbmilter.progress import Progress
from nbmilter.scanner import site_of
from nbmilter.sources.mailboxes.votes import MailboxVotes
from nbmilter.sources.selection import Tally, select

_PUBLISHED_FREQUENCIES = 80, 8000

Decorator = Callable[[Any], Any]


def _together(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda f, add: add(f), reversed(decorators), command)


def _feature_sets(text: str) -> tuple[str, ...]:
    return tuple(values.one_of(*FEATURE_SETS)(name.strip()) for name in text.split(","))


def _output_path(text: str) -> Path:
    """Refused now, rather than after the run."""
    path = Path(text)
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ValueError(f"cannot write to {path}")
    return path


def _option(name: str, metavar: str, read: Any, text: str, **more: Any) -> Decorator:
    return click.option(name, metavar=metavar, type=read, help=text, **more)


_mail_options = _together(
    click.argument("corpus", required=False, type=click.Path(path_type=Path)),
    mail_options.paths_option("--spam", "Spam, in place of a CORPUS."),
    mail_options.paths_option("--ham", "Ham, in place of a CORPUS."),
    mail_options.attached_option,
    mail_options.server_options,
    _option("--seed", "N", click.IntRange(0), "Seeds every random choice. Default: 0.", default=0),
    json_option,
    config_option,
)
_run_options = _together(
    _option("--classifier", "NAME", values.one_of(*CLASSIFIERS), f"{', '.join(CLASSIFIERS)}."),
    _option("--features", "A,B", _feature_sets, f"Any of {', '.join(FEATURE_SETS)}."),
    _option("--smoothing", "K", values.number, "Laplace's k."),
    _option("--min-count", "N", click.IntRange(1), "Drop rarer features."),
    _option("--prior", "learned|equal", values.one_of("learned", "equal"), "The odds of spam."),
    click.option("--term-counts/--no-term-counts", default=None, help="Count repeated words."),
    _option("--scores", "FILE", _output_path, "Write `LABEL LOG_ODDS` per tested message."),
    _option("--report", "FILE.html", _output_path, "Write charts and the worst mistakes."),
)


@click.group("eval")
def eval_command() -> None:
    """Measure how well a classifier does on labelled mail.

    A CORPUS is a TREC index, or a table of labels and texts. Settings that are not given come from
    the config file. The site's model and lessons are neither used nor changed.
    """
    click.get_current_context().with_resource(parallel.all_cores())


@eval_command.command(cls=mail_options.TakesManyPaths)
@_mail_options
@_run_options
def online(**options: Any) -> None:
    """Score each message, then learn it, from an empty model.

    A CORPUS is taken in its own order, and mailboxes in order of arrival.
    """
    settings = _checked_settings(options)
    with progress_bars() as progress:
        run = protocols.online(settings, _load(options, progress), progress)
    _publish(run, protocols.online_curve(run), options)


@eval_command.command(cls=mail_options.TakesManyPaths)
@_mail_options
@_option("--test", "CORPUS", click.Path(path_type=Path), "Test on this, and train on all the rest.")
@_option("--train-size", "N", click.IntRange(2), "Train on N messages, not on 80%.")
@click.option("--in-order", is_flag=True, help="Train on the first messages, not on random ones.")
@_run_options
def holdout(test: Path | None, train_size: int | None, in_order: bool, **options: Any) -> None:
    """Train on 80% of the mail, and test on the rest."""
    if test and (train_size or in_order):
        raise click.UsageError("with --test nothing is split; drop --train-size and --in-order")
    settings = _checked_settings(options)
    with progress_bars() as progress:
        mail = _load(options, progress)
        if test:
            training, tests = mail, samples.load_corpus(test, site_of(options["config"]), progress)
        else:
            training, tests = samples.split(mail, train_size, None if in_order else options["seed"])
        samples.require_both_classes(training, "the training mail")
        samples.require_both_classes(tests, "the test mail")
        run = protocols.holdout(settings, training, tests, progress)
        curve = protocols.holdout_curve(run, training, tests, progress) if options["report"] else []
    _publish(run, curve, options)


@eval_command.command(cls=mail_options.TakesManyPaths, context_settings={"show_default": True})
@_mail_options
@_option("--sets", "N", click.IntRange(1), "Random sets to try.", default=20)
@_option("--train-size", "N", click.IntRange(4), "Training messages per class.", default=100)
@_option("--test-size", "N", click.IntRange(1), "Test messages per class.", default=200)
@_option("--min-frequency", "L", click.IntRange(2), "Drop rarer substrings. Default: 80.")
@_option("--max-frequency", "H", click.IntRange(3), "Drop any this frequent. Default: 8000.")
@_option("--remove", "TEXT", str, "Also test without its pieces.", default="message id")
def compare(sets: int, train_size: int, test_size: int, remove: str, **options: Any) -> None:
    """Compare the SVM on adaptation substrings, conditional substrings and words."""
    registry.check_available(ClassifierSettings("svm"))
    from nbmilter.evaluation import comparison

    configured = options["config"].model.substrings
    least, limit = _PUBLISHED_FREQUENCIES
    substrings = dataclasses.replace(
        configured,
        min_frequency=options["min_frequency"] or configured.min_frequency or least,
        max_frequency=options["max_frequency"] or configured.max_frequency or limit,
    )
    experiment = comparison.Experiment(
        sets, train_size, test_size, options["seed"], substrings, remove
    )
    with progress_bars() as progress:
        results = comparison.compare(experiment, _load(options, progress), progress)
    figures = comparison.summarise(experiment, results)
    if options["as_json"]:
        print_json(figures)
    else:
        click.echo(as_text(comparison.describe(figures)))


def _checked_settings(options: dict[str, Any]) -> ClassifierSettings:
    """The config's settings under the options. Another classifier starts from its own defaults."""
    settings: ClassifierSettings = options["config"].model
    if options["classifier"] not in (None, settings.classifier):
        settings = ClassifierSettings(options["classifier"], substrings=settings.substrings)
    names = ("features", "smoothing", "min_count", "prior", "term_counts")
    given = {name: options[name] for name in names if options[name] is not None}
    settings = dataclasses.replace(settings, **given)
    registry.check_available(settings)
    if options["report"] and importlib.util.find_spec("matplotlib") is None:
        raise UserError("--report needs matplotlib: pip install 'nbmilter[report]'")
    return settings


def _load(options: dict[str, Any], progress: Progress) -> list[Sample]:
    corpus, spam, ham, server = (options[name] for name in ("corpus", "spam", "ham", "server"))
    site = site_of(options["config"])
    mail_options.check_sources(spam, ham, options["attached"])
    if corpus and not (spam or ham or server):
        mail = samples.load_corpus(corpus, site, progress)
    elif (server or (spam and ham)) and not corpus:
        tally = Tally()
        taken = select(spam, ham, tally, attached=options["attached"])
        if server:
            votes = MailboxVotes(server, tally, progress)
            taken = itertools.chain(taken, votes)
        mail = samples.load_taken(taken, site, progress)
        for line in mail_options.skipped_lines(tally.total()):
            click.echo(line, err=True)
    else:
        raise click.UsageError(
            "give either a CORPUS, or both --spam and --ham, or --mailboxes or --doveadm"
        )
    samples.require_both_classes(mail, str(corpus or "this mail"))
    return mail


def _publish(run: Run, curve: Sequence[CurvePoint], options: dict[str, Any]) -> None:
    config: Config = options["config"]
    figures = summary.summarise(run, config.thresholds, options["seed"])
    if options["scores"]:
        pairs = zip(run.is_spam, run.log_odds.tolist(), strict=True)
        lines = (f"{'spam' if is_spam else 'ham'} {log_odds!r}\n" for is_spam, log_odds in pairs)
        options["scores"].write_text("".join(lines))
    if options["report"]:
        from nbmilter.evaluation import report

        page = report.render(run, figures, curve)
        options["report"].write_text(page, encoding="utf-8", errors="replace")
    if options["as_json"]:
        print_json(figures)
    else:
        click.echo(as_text(summary.describe(figures)))
