"""`python -m benchmarks.starter INDEX...`: what the starter tags of mail it was not built from."""

import math
from pathlib import Path

import click
import numpy as np

from benchmarks import report
from nbmilter.config.schema import Config
from nbmilter.learning.recipe import starter_snapshot
from nbmilter.policy import Envelope
from nbmilter.reading.reader import arrival_time
from nbmilter.scanner import Scanner
from nbmilter.scoring.model import ServedModel
from nbmilter.sources.corpus import read_corpus

_END_OF_2004 = 1.1e9


@click.command(help=__doc__)
@click.argument("indexes", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--overlaps", multiple=True, metavar="NAME", help="Use only later mail of this one.")
def main(indexes: tuple[Path, ...], overlaps: tuple[str, ...]) -> None:
    scanner, columns = Scanner(Config(), ServedModel(starter_snapshot())), {}
    for index in indexes:
        name, tagged = index.resolve().parent.name, {True: [], False: []}
        for message in read_corpus(index):
            if name not in overlaps or (arrival_time(message.raw) or 0) > _END_OF_2004:
                verdict = scanner.scan(message.raw, Envelope()).verdict
                tagged[message.is_spam].append(verdict.category == "spam")
        columns[name] = {
            title: f"{np.mean(tagged[is_spam] or [math.nan]):.2%}"
            for title, is_spam in (("Ham tagged", False), ("Spam tagged", True))
        }
    report.print_columns("The starter alone", "", columns)


if __name__ == "__main__":
    main()
