"""`python -m benchmarks.steps INDEX...`: what each step of scoring earns at the ordinary site.

It runs the trial once, without a daemon, and keeps each message's content score and findings. Those
are then weighed again without each kind of finding, so users' reactions stay as they were.
"""

from collections import Counter
from collections.abc import Container, Sequence
from typing import NamedTuple

import click

from benchmarks import report
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus, Entry
from benchmarks.ordinary_site import Site, site_options, trial
from benchmarks.site_filters import our_library
from nbmilter.classifiers.protocol import Assessment
from nbmilter.config.schema import Thresholds
from nbmilter.policy import probability_of
from nbmilter.scanner import Scan
from nbmilter.scoring.case import Finding
from nbmilter.scoring.score import weigh

_THRESHOLDS = Thresholds()


class Judged(NamedTuple):
    entry: Entry
    content: float
    findings: Sequence[Finding]

    def is_tagged(self, without: Container[str] = ()) -> bool:
        findings = [each for each in self.findings if kind_of(each) not in without]
        score = weigh(findings, Assessment(self.content, lambda _: []), _THRESHOLDS)
        return probability_of(score.log_odds) >= _THRESHOLDS.tag

    @property
    def cause(self) -> str:
        if probability_of(self.content) >= _THRESHOLDS.tag:
            return "content"
        return kind_of(max(self.findings, key=lambda each: each.weight))


def kind_of(finding: Finding) -> str:
    return f"{finding.name} ({finding.strength})"


def judged_in(corpus: Corpus, site: Site, seed: int, teaches_itself: bool) -> list[Judged]:
    report.progress(f"steps: {corpus.name}, seed {seed}")
    judged = []

    def observe(entry: Entry, scan: Scan) -> None:
        judged.append(Judged(entry, scan.score.content.log_odds, scan.score.findings))

    with (
        site.mail(corpus, seed) as (entries, mailboxes),
        our_library(teaches_itself, **site.settings) as site_filter,
    ):
        site_filter.observe = observe
        trial(site_filter, entries, seed, mailboxes)
    return judged


def print_tables(judged: list[Judged]) -> None:
    ham, spam = (
        [each for each in judged if each.entry.is_spam == label] for label in (False, True)
    )
    causes = Counter(each.cause for each in ham if each.is_tagged())
    rows = [[cause, str(count)] for cause, count in causes.most_common()]
    report.print_table(f"False positives among {len(ham):,} ham", ["Cause", "Ham tagged"], rows)

    def tagged(without: Container[str]) -> list[int]:
        return [sum(each.is_tagged(without) for each in mail) for mail in (ham, spam)]

    kinds = Counter(kind for each in judged for kind in set(map(kind_of, each.findings)))
    usual = tagged(())
    rows = [["with all", "", *(f"{count:,}" for count in usual)]]
    for name, without in [*((kind, [kind]) for kind in sorted(kinds)), ("any", kinds)]:
        changes = (f"{count - base:+}" for count, base in zip(tagged(without), usual, strict=True))
        rows.append([f"without {name}", f"{kinds[name]:,}" if name in kinds else "", *changes])
    header = ["", "Found", f"Tagged of {len(ham):,} ham", f"Of {len(spam):,} spam"]
    report.print_table("Each kind of finding", header, rows)


@benchmark_command
@site_options
@click.option("--self-teaching", is_flag=True)
def main(corpora: list[Corpus], site: Site, seeds: tuple[int, ...], self_teaching: bool) -> None:
    """Print the sums over all seeds and TREC INDEXes."""
    runs = (judged_in(corpus, site, seed, self_teaching) for corpus in corpora for seed in seeds)
    print_tables([each for run in runs for each in run])


if __name__ == "__main__":
    main()
