"""`python -m benchmarks.ordinary_site INDEX...`: accuracy when careless users do the teaching.

The admin teaches the first 500 messages. Up to 3,500 more arrive in rounds, each for one of 30
users. After a round, users report some of the mistakes, and make a few of their own. Every filter
meets the same random draws, and reacts to its own verdicts.
"""

import json
import random
import statistics
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from benchmarks import report
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus, Entry
from benchmarks.site_filters import FILTERS, PEERS, SiteFilter
from nbmilter.evaluation.measures import ranking_error

_TAUGHT_BY_ADMIN = 500
_DELIVERED = 3500
_ROUND = 250
_USERS = 30
_MISSED_SPAM_REPORTED = 0.5
_TAGGED_HAM_RESCUED = 0.3
_HAM_MISFILED = 0.005


class Outcome(NamedTuple):
    ham_tagged: float
    spam_tagged: float
    ranking_error: float


def reaction(is_spam: bool, is_tagged: bool, draw: float) -> bool | None:
    """The label that the user gives a message, if any."""
    if is_tagged:
        return False if not is_spam and draw < _TAGGED_HAM_RESCUED else None
    return True if draw < (_MISSED_SPAM_REPORTED if is_spam else _HAM_MISFILED) else None


def trial(site_filter: SiteFilter, entries: list[Entry], seed: int) -> Outcome:
    chance = random.Random(seed)
    site_filter.teach_as_admin(entries[:_TAUGHT_BY_ADMIN])
    delivered = entries[_TAUGHT_BY_ADMIN : _TAUGHT_BY_ADMIN + _DELIVERED]
    verdicts = []
    for start in range(0, len(delivered), _ROUND):
        mail = delivered[start : start + _ROUND]
        judged = site_filter.judge(mail)
        for entry, (_, is_tagged) in zip(mail, judged, strict=True):
            user, draw = f"user{chance.randrange(_USERS)}@example.org", chance.random()
            if (label := reaction(entry.is_spam, is_tagged, draw)) is not None:
                site_filter.report(Entry(entry.path, label), user)
        verdicts += judged
    is_spam = np.array([entry.is_spam for entry in delivered])
    scores, is_tagged = map(np.array, zip(*verdicts, strict=True))
    return Outcome(
        is_tagged[~is_spam].mean(), is_tagged[is_spam].mean(), ranking_error(is_spam, scores)
    )


def _outcome(name: str, corpus: Corpus, is_shuffled: bool, seed: int, kept: Path | None) -> Outcome:
    path = kept and kept / f"{name}-{corpus.fingerprint()}-{is_shuffled}-{seed}.json"
    if path and path.exists():
        return Outcome(*json.loads(path.read_text()))
    report.progress(f"ordinary site: {name} on {corpus.name}, seed {seed}")
    entries = list(corpus.entries)
    if is_shuffled:
        random.Random(seed).shuffle(entries)
    with FILTERS[name]() as site_filter:
        outcome = trial(site_filter, entries, seed)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(outcome))
    return outcome


@benchmark_command
@click.option("--shuffle", multiple=True, metavar="NAME", help="Shuffle the corpus of this name.")
@click.option("--seed", "seeds", type=int, multiple=True, default=(101, 102, 103))
@click.option("--only", type=click.Choice(FILTERS), multiple=True, help="Run this filter.")
@click.option(
    "--peer-scores",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the peers' results in this folder, and reuse those that are there.",
)
def main(
    corpora: list[Corpus],
    shuffle: tuple[str, ...],
    seeds: tuple[int, ...],
    only: tuple[str, ...],
    peer_scores: Path | None,
) -> None:
    """Run the ordinary-site trial on each TREC INDEX, and print the means over the seeds."""

    def mean_outcome(name: str, corpus: Corpus) -> Outcome:
        kept = peer_scores if name in PEERS else None
        runs = [_outcome(name, corpus, corpus.name in shuffle, seed, kept) for seed in seeds]
        return Outcome(*map(statistics.fmean, zip(*runs, strict=True)))

    results = {
        corpus.name: {name: mean_outcome(name, corpus) for name in only or FILTERS}
        for corpus in corpora
    }
    titles = {"Ham tagged": ".2%", "Spam tagged": ".1%", "(1−AUC)%": ".3f"}
    for number, (title, style) in enumerate(titles.items()):
        columns = {
            corpus: {name: format(outcome[number], style) for name, outcome in outcomes.items()}
            for corpus, outcomes in results.items()
        }
        report.print_columns(title, title, columns)


if __name__ == "__main__":
    main()
