"""`python -m benchmarks.review INDEX...`: what the admin's answers to `review` are worth.

It is the ordinary-site trial, with the message log. After each round of 250 messages, and after
the users' reports, the admin gives the true label to the first few messages that `review` offers.
"""

import contextlib
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import yaml

from benchmarks import report
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus, Entry
from benchmarks.machine import scratch
from benchmarks.ordinary_site import Outcome, Site, site_options, trial
from benchmarks.site_filters import Judgement, OurLibrary
from nbmilter import Filter
from nbmilter.config.loader import load_config
from nbmilter.daemon.sightings import Recorder, Sighting
from nbmilter.frontends.service import Treatment
from nbmilter.operations import labels, review
from nbmilter.policy import Envelope
from nbmilter.scanner import Scan
from nbmilter.store.journal import Author
from nbmilter.store.message_log import MessageLog, Record


class Reviewed(OurLibrary):
    def __init__(self, config_path: Path, site: Filter, answers: int) -> None:
        super().__init__(config_path, site)
        self._recorder = Recorder(load_config(config_path))
        self._answers = answers
        self._truth: dict[str, bool] = {}
        self._unlogged: list[tuple[Record, bytes | None]] = []

    def observe(self, entry: Entry, scan: Scan) -> None:
        passed = [Treatment("", scan.verdict, "passed")]
        record = self._recorder.record(Sighting("milter", scan, Envelope(), passed, time.time()))
        self._unlogged.append((record, self._recorder.text(record, scan.message)))
        self._truth[record.identity] = entry.is_spam

    def judge(self, entries: list[Entry], users: Sequence[str] = ()) -> list[Judgement]:
        config = self._recorder.config
        with MessageLog(config.state_dir) as log:
            log.add(self._unlogged, config.lookback.messages or 0)
        self._unlogged = []
        if self._answers and (questions := review.queue(config, self._answers)):
            answers = [(each.record.id, self._truth[each.record.identity]) for each in questions]
            labels.teach(config, answers, Author("benchmark"), force=True)
        return super().judge(entries, users)


@contextlib.contextmanager
def _reviewed(site: Site, answers: int, text: str) -> Iterator[Reviewed]:
    with scratch(in_memory=True) as folder:
        settings = {"state_dir": str(folder / "state"), "lookback": {"text": text}}
        (path := folder / "nbmilter.yaml").write_text(yaml.safe_dump(settings | site.settings))
        with Filter.open(path) as opened:
            yield Reviewed(path, opened, answers)


@benchmark_command
@site_options
@click.option("--answers", type=click.IntRange(0), multiple=True, default=(0, 10), help="A round.")
@click.option("--text", type=click.Choice(["doubtful", "all"]), default="doubtful")
def main(
    corpora: list[Corpus], site: Site, seeds: tuple[int, ...], answers: tuple[int, ...], text: str
) -> None:
    """Run the trial on each TREC INDEX, and print the means over the seeds."""

    def outcome(corpus: Corpus, count: int, seed: int) -> Outcome:
        with site.mail(corpus, seed) as (entries, folder), _reviewed(site, count, text) as ours:
            result = trial(ours, entries, seed, folder)
        report.progress(f"review: {count} answers on {corpus.name}, seed {seed}: {result}")
        return result

    rows = []
    for corpus in corpora:
        for count in answers:
            outcomes = [outcome(corpus, count, seed) for seed in seeds]
            ham, spam, error = map(statistics.fmean, zip(*outcomes, strict=True))
            rows.append((corpus.name, str(count), f"{ham:.2%}", f"{spam:.1%}", f"{error:.3f}"))
    header = "Corpus", "Answers a round", "Ham tagged", "Spam tagged", "(1−AUC)%"
    report.print_table("Review", header, rows)


if __name__ == "__main__":
    main()
