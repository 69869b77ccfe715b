"""Measures what the journal adds to the classifier: lesson order, the gate, advice and ageing.

Usage: python -m benchmarks.history [--only PART] INDEX...
Each part drives the code behind `learn`, `tune` and `scan`, on a scratch state folder.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path

from nbmilter.config.schema import Config, RetentionSettings
from nbmilter.learning.advice import TooLittleHam, advise
from nbmilter.learning.gate import HarmfulBatch, check_batch
from nbmilter.learning.keeper import Keeper
from nbmilter.learning.progress import silent
from nbmilter.learning.teaching import Lesson, learn, stage_batch
from nbmilter.mail.corpus import read_corpus
from nbmilter.mail.reader import read_message
from nbmilter.policy import probability_of
from nbmilter.scanner import ServedModel, site_of
from nbmilter.store.journal import Author, Journal


@contextlib.contextmanager
def taught(*batches, **settings):
    with tempfile.TemporaryDirectory() as folder, Journal(Path(folder)) as journal:
        keeper = Keeper(Config(state_dir=Path(folder), **settings), journal)
        for batch in batches:
            learn(keeper, batch, Author("benchmark"), force=True)
        yield keeper


def flagged(keeper, lessons, threshold=0.9):
    """The share of ham and of spam at or above the threshold, as table cells."""
    model, site = ServedModel(keeper.update()), site_of(keeper.config)
    hits = {False: [], True: []}
    for raw, is_spam in lessons:
        log_odds = model.assess(read_message(raw, site)).log_odds
        hits[is_spam].append(probability_of(log_odds) >= threshold)
    ham, spam = hits[False], hits[True]
    return [
        f"{sum(ham)} of {len(ham)} ({sum(ham) / max(len(ham), 1):.2%})",
        f"{sum(spam) / max(len(spam), 1):.1%}",
    ]


def earlier_and_later(lessons, share):
    """Split each class by itself, since a corpus may hold little of one class at its end."""
    earlier, later = [], []
    for is_spam in (False, True):
        group = [lesson for lesson in lessons if lesson.is_spam == is_spam]
        earlier += group[: int(share * len(group))]
        later += group[int(share * len(group)) :]
    return earlier, later


def order(lessons):
    """| Corpus | Taught | Later ham tagged | Later spam tagged |"""
    earlier, later = earlier_and_later(lessons, 0.5)
    ham, spam = ([each for each in earlier if each.is_spam == label] for label in (False, True))
    ways = {
        "mixed": [earlier],
        "ham, then spam": [ham, spam],
        "spam, then ham": [spam, ham],
        "spam alone, on the starter": [spam],
    }
    for name, batches in ways.items():
        with taught(*batches) as keeper:
            yield [name, *flagged(keeper, later)]


def gate(lessons):
    """| Corpus | Lessons known | Batch | Stopped, at 20 / 100 / 500 messages |"""
    for known in (200, 2000):
        new = lessons[known:]
        with taught(lessons[:known]) as keeper:
            model, site = ServedModel(keeper.update()), site_of(keeper.config)
            mistakes = [
                each
                for each in new
                if (model.assess(read_message(each.raw, site)).log_odds > 2.197) != each.is_spam
            ]
            batches = {
                "right": new,
                "right, spam alone": [each for each in new if each.is_spam],
                "right, ham alone": [each for each in new if not each.is_spam],
                "right, the model's mistakes": mistakes,
                "swapped": [Lesson(raw, not is_spam) for raw, is_spam in new],
                "ham as spam": [Lesson(raw, True) for raw, is_spam in new if not is_spam],
                "spam as ham": [Lesson(raw, False) for raw, is_spam in new if is_spam],
            }
            for name, batch in batches.items():
                stopped = (is_stopped(keeper, batch[:size]) for size in (20, 100, 500))
                yield [known, name, " / ".join("yes" if each else "no" for each in stopped)]


def is_stopped(keeper, batch):
    with keeper.bulk_lock():
        try:
            check_batch(keeper.journal, stage_batch(keeper, batch, Author("benchmark"))[0], silent)
        except HarmfulBatch:
            return True
    return False


def advice(lessons):
    """| Corpus | Lessons | Budget | Threshold | Spam foretold | Later ham | Later spam |"""
    for share in (0.5, 0.7, 1):
        cut = int(share * len(lessons))
        with taught(lessons[:cut]) as keeper:
            for budget in (0.01, 0.005, 0.001):
                try:
                    advised = advise(keeper, budget)
                except TooLittleHam:
                    continue
                later = flagged(keeper, lessons[cut:], advised.threshold) if share < 1 else "--"
                yield [
                    cut,
                    f"{budget:.1%}",
                    advised.threshold,
                    f"{advised.spam_caught:.1%}",
                    *later,
                ]


def ageing(lessons):
    """| Corpus | Lessons kept | Later ham tagged | Later spam tagged |"""
    earlier, later = earlier_and_later(lessons, 0.75)
    for divisor in (1, 2, 4, 8):
        kept = len(earlier) // divisor
        with taught(earlier, retention=RetentionSettings(max_messages=kept)) as keeper:
            yield [f"{sum(keeper.journal.counts())} of {len(earlier)}", *flagged(keeper, later)]


def main():
    parts = {part.__name__: part for part in (order, gate, advice, ageing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("indexes", nargs="+", type=Path, metavar="INDEX")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for part in [parts[arguments.only]] if arguments.only else parts.values():
        print(f"\n{part.__doc__}\n{'|---' * (part.__doc__.count('|') - 1)}|")
        for index in arguments.indexes:
            lessons = [Lesson(each.raw, each.is_spam) for each in read_corpus(index)]
            for row in part(lessons):
                print("|", " | ".join(map(str, [index.parent.name, *row])), "|", flush=True)


if __name__ == "__main__":
    main()
