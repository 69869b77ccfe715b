"""Build the starter model from the SpamAssassin public corpus, in TREC format.

    python scripts/build_starter.py spamassassin/index

The starter meets mail of other sites and years, where a false positive costs most, so it learns
cautiously. Run this after any change to the features, then raise STARTER_REVISION.
"""

import re
from pathlib import Path

import click
import numpy as np

from nbmilter.classifiers.weighted import DEFAULT_FEATURES, WeightedBayes
from nbmilter.learning.order import interleaved
from nbmilter.mail.corpus import read_corpus
from nbmilter.mail.document import Document, Example, Site
from nbmilter.mail.reader import read_message
from nbmilter.store.starter import MAX_COUNT, MAX_SLOTS, STARTER_PATH, save_starter

EXTRA_HAM_WEIGHT = 0.5
FOREIGN_WORD = re.compile(r"\S*[^\0-\x7f]\S*")


def english_examples(index: Path) -> list[Example]:
    """Nearly all of this corpus's mail in other languages is spam, which is no rule to pass on."""
    examples = []
    for message in read_corpus(index):
        document = read_message(message.raw, Site()).document
        written = document.subject + document.text
        if len(written.encode()) <= 1.02 * len(written):
            fields = [
                field if field.isascii() else FOREIGN_WORD.sub("", field) for field in document
            ]
            examples.append(Example(Document(*fields), message.is_spam))
    return examples


def train(examples: list[Example]) -> WeightedBayes:
    model = WeightedBayes.empty(DEFAULT_FEATURES)
    spam = [example for example in examples if example.is_spam]
    ham = [example for example in examples if not example.is_spam]
    for document, is_spam in interleaved(spam, ham):
        weight = model.learn(document, is_spam).weight
        if not is_spam:
            model.add(document, is_spam, tuple(int(EXTRA_HAM_WEIGHT * amount) for amount in weight))
    return model


@click.command(help=__doc__)
@click.argument("index", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(index: Path) -> None:
    arrays = train(english_examples(index)).arrays()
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
