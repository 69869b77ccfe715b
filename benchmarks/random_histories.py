"""`python -m benchmarks.random_histories INDEX...`: does the model follow from the lessons alone?

Each site is taught right lessons by random teachers, in batches and single moves, with undo,
expiry, restarts, upgrades and restored backups between. Every model that serves at the end of a
step is compared with the admin's one batch of the same lessons.
"""

import click

from benchmarks import report
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus
from benchmarks.machine import scratch
from nbmilter.sources.corpus import read_corpus
from tests.support.histories import History, Mail


@benchmark_command
@click.option("--sites", default=10, help="For each corpus.")
@click.option("--steps", default=8)
@click.option("--first-seed", default=101)
def main(corpora: list[Corpus], sites: int, steps: int, first_seed: int) -> None:
    """Compare random site histories with the admin's one batch, on each TREC INDEX."""
    columns = {}
    for corpus in corpora:
        mail, gaps = Mail(read_corpus(corpus.index)), []
        for seed in range(first_seed, first_seed + sites):
            with scratch(in_memory=True) as folder:
                for gap in History(mail, folder, seed).gaps(steps):
                    gaps.append(gap)
                    if not gap.is_within_bounds:
                        report.progress(f"{corpus.name}, seed {seed}: {gap}")
        columns[corpus.name] = {
            "Models compared": str(len(gaps)),
            "Within 0.5 of ham and 3 of spam": str(sum(gap.is_within_bounds for gap in gaps)),
            "Widest gap in ham tagged": f"{max((gap.ham for gap in gaps), key=abs):+.1f}",
            "Widest gap in spam tagged": f"{max((gap.spam for gap in gaps), key=abs):+.1f}",
        }
    report.print_columns("Random histories", "Points", columns)


if __name__ == "__main__":
    main()
