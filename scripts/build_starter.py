"""Build the starter model from TREC indexes: the SpamAssassin public corpus, and wanted bulk mail.

    python scripts/build_starter.py spamassassin/index wanted-bulk/index

The starter meets mail of other sites and years, where a false positive costs most, so it learns
cautiously. Run this after any change to the features, then raise STARTER_REVISION.
"""

import functools
import re
from pathlib import Path

import click
import numpy as np

from nbmilter.classifiers.weighted import DEFAULT_FEATURES, WeightedBayes
from nbmilter.learning.training import interleaved
from nbmilter.message.document import Document, Example, Site
from nbmilter.reading.reader import read_message
from nbmilter.sources.corpus import read_corpus
from nbmilter.store.starter import MAX_COUNT, MAX_SLOTS, STARTER_PATH, save_starter

HAM_SHARE = 1.2
FOREIGN_WORD = re.compile(r"(?<!\S)\S*?[^\0-\x7f]\S*")
CONTENT = ("subject", "text", "html", "links", "parts")


def english_examples(index: Path) -> list[Example]:
    """Without what holds only in a corpus: its headers, and that other languages are spam."""
    examples = []
    for message in read_corpus(index):
        document = read_message(message.raw, Site()).document
        written = document.subject + document.text
        if len(written.encode()) <= 1.02 * len(written):
            content = {name: FOREIGN_WORD.sub("", getattr(document, name)) for name in CONTENT}
            examples.append(Example(Document(**content), message.is_spam))
    return examples


def train(corpora: list[list[Example]]) -> WeightedBayes:
    model = WeightedBayes.empty(DEFAULT_FEATURES)
    spam, ham = (
        functools.reduce(interleaved, ([e for e in each if e.is_spam == label] for each in corpora))
        for label in (True, False)
    )
    for document, is_spam in interleaved(spam, ham):
        model.learn(document, is_spam, 1 if is_spam else HAM_SHARE)
        model.arrays()["influence_steps"].fill(0)  # The file holds counts alone.
        model = WeightedBayes.restore(DEFAULT_FEATURES, model.arrays())
    return model


@click.command(help=__doc__)
@click.argument("indexes", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(indexes: tuple[Path, ...]) -> None:
    arrays = train(list(map(english_examples, indexes))).arrays()
    counts = arrays["counts"]
    strongest = np.argsort(-counts.sum(axis=1), kind="stable")[:MAX_SLOTS]
    slots = np.sort(strongest)
    pairs = counts[slots]
    # Scaling both counts alike keeps their ratio.
    excess = np.maximum(1, pairs.max(axis=1, keepdims=True) / MAX_COUNT)
    save_starter(slots, (pairs / excess).astype(np.int32))
    click.echo(f"Wrote {STARTER_PATH}: {STARTER_PATH.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
