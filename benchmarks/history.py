"""`python -m benchmarks.history INDEX...`: lesson order, the gate, threshold advice and ageing.

Each part drives the code behind `learn`, `tune` and `scan`, on a scratch state folder.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import click

from benchmarks import report
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus
from benchmarks.machine import scratch
from nbmilter.classifiers import registry
from nbmilter.config.schema import Config, RetentionSettings, Thresholds
from nbmilter.learning.advice import advise
from nbmilter.learning.builder import ModelBuilder
from nbmilter.learning.checks import HarmfulBatch
from nbmilter.learning.teaching import Submission, learn
from nbmilter.learning.training import interleaved
from nbmilter.learning.undo import roll_back
from nbmilter.message.document import Site
from nbmilter.policy import probability_of
from nbmilter.reading.reader import read_message
from nbmilter.scoring.model import ServedModel
from nbmilter.store.journal import Author, Journal

_TAG = Thresholds().tag
_BUDGET = 0.005
_BATCH_SIZES = (20, 100, 500)

Rows = Iterator[tuple[str, str]]


@contextlib.contextmanager
def _taught(*batches: list[Submission], **settings: Any) -> Iterator[ModelBuilder]:
    with scratch(in_memory=True) as folder, Journal(folder) as journal:
        builder = ModelBuilder(Config(state_dir=folder, **settings), journal)
        for batch in batches:
            learn(builder, batch, Author("benchmark"), force=True)
        yield builder


def _probabilities(builder: ModelBuilder, mail: list[Submission]) -> list[float]:
    model = ServedModel(builder.update())
    messages = (read_message(each.raw, Site()) for each in mail)
    return [probability_of(model.site_score(message).log_odds) for message in messages]


def _probabilities_while_learning(builder: ModelBuilder, mail: list[Submission]) -> list[float]:
    arrays = {name: array.copy() for name, array in builder.update().arrays.items()}
    model = registry.restore_learner(builder.config.model, arrays)
    probabilities = []
    for each in mail:
        document = read_message(each.raw, Site()).document
        probabilities.append(probability_of(model.assess(document).log_odds))
        model.learn(document, each.is_spam)
    return probabilities


def _flagged(mail: list[Submission], probabilities: list[float], threshold: float = _TAG) -> str:
    hits: dict[bool, list[bool]] = {False: [], True: []}
    for lesson, probability in zip(mail, probabilities, strict=True):
        hits[lesson.is_spam].append(probability >= threshold)
    ham, spam = (sum(hits[label]) / max(len(hits[label]), 1) for label in (False, True))
    return f"{ham:.2%}; {spam:.0%}"


def _of_class(mail: list[Submission], is_spam: bool) -> list[Submission]:
    return [lesson for lesson in mail if lesson.is_spam == is_spam]


def _earlier_and_later(
    mail: list[Submission], count: int
) -> tuple[list[Submission], list[Submission]]:
    """Both hold the same mix, since a corpus may have little of one class at one end."""
    mixed = interleaved(_of_class(mail, True), _of_class(mail, False))
    return mixed[:count], mixed[count:]


def order(mail: list[Submission]) -> Rows:
    """Half is taught. Ham tagged; spam tagged, in the other half"""
    earlier, later = _earlier_and_later(mail, len(mail) // 2)
    ham, spam = _of_class(earlier, False), _of_class(earlier, True)
    ways = {
        "Mixed": [earlier],
        "Ham, then spam": [ham, spam],
        "Spam, then ham": [spam, ham],
        "Spam alone, on the starter": [spam],
    }
    for name, batches in ways.items():
        with _taught(*batches) as builder:
            yield name, _flagged(later, _probabilities(builder, later))


def gate(mail: list[Submission]) -> Rows:
    """The batch sizes that are stopped, of 20, 100 and 500"""
    for count in (200, 2000):
        known, new = _earlier_and_later(mail, count)
        with _taught(known) as builder:
            scored = zip(new, _probabilities(builder, new), strict=True)
            swapped = [Submission(each.raw, not each.is_spam, is_corpus_text=True) for each in new]
            batches = {
                "right": new,
                "right, spam alone": _of_class(new, True),
                "right, ham alone": _of_class(new, False),
                "right, the model's mistakes": [
                    lesson for lesson, chance in scored if (chance >= _TAG) != lesson.is_spam
                ],
                "swapped": swapped,
                "ham taught as spam": _of_class(swapped, True),
                "spam taught as ham": _of_class(swapped, False),
            }
            for name, batch in batches.items():
                stopped = [str(size) for size in _BATCH_SIZES if _is_stopped(builder, batch[:size])]
                yield f"{count:,} known; {name}", ", ".join(stopped) or "none"


def _is_stopped(builder: ModelBuilder, batch: list[Submission]) -> bool:
    try:
        learn(builder, batch, Author("benchmark"), force=False)
    except HarmfulBatch:
        return True
    roll_back(builder, 1, Author("benchmark"))
    return False


def advice(mail: list[Submission]) -> Rows:
    """Advice for 0.5%. Ham; spam that reaches the threshold"""
    for share in (0.5, 0.7, 0.9, 1):
        cut = int(share * len(mail))
        with _taught(mail[:cut]) as builder:
            advised, later = advise(builder, _BUDGET), mail[cut:]
            threshold = advised.threshold
            yield f"{share:.0%} taught: threshold; spam", f"{threshold}; {advised.spam_caught:.0%}"
            ways = {"no more lessons": _probabilities, "all taught": _probabilities_while_learning}
            for name, score in ways.items() if later else ():
                probabilities = score(builder, later)
                yield f"The last {1 - share:.0%}, {name}", _flagged(later, probabilities, threshold)


def ageing(mail: list[Submission]) -> Rows:
    """Three quarters are taught. Ham tagged; spam tagged, in the rest"""
    earlier, later = _earlier_and_later(mail, 3 * len(mail) // 4)
    for divisor in (1, 2, 4, 8):
        retention = RetentionSettings(max_messages=len(earlier) // divisor)
        with _taught(earlier, retention=retention) as builder:
            yield f"The newest {1 / divisor:.0%}", _flagged(later, _probabilities(builder, later))


_PARTS: dict[str, Callable[[list[Submission]], Rows]] = {
    part.__name__: part for part in (order, gate, advice, ageing)
}


@benchmark_command
@click.option("--only", type=click.Choice(list(_PARTS)), multiple=True)
def main(corpora: list[Corpus], only: tuple[str, ...]) -> None:
    """Measure what the journal adds to the classifier, on each TREC INDEX."""
    for name in only or _PARTS:
        columns = {}
        for corpus in corpora:
            report.progress(f"{name} on {corpus.name}")
            mail = [
                Submission(entry.path.read_bytes(), entry.is_spam, is_corpus_text=True)
                for entry in corpus.entries
            ]
            columns[corpus.name] = dict(_PARTS[name](mail))
        report.print_columns(name.capitalize(), _PARTS[name].__doc__ or "", columns)


if __name__ == "__main__":
    main()
