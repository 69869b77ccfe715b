"""Compare three ways to select features for the SVM, on random sets of training and test mail.

AS is substrings by adaptation, CS substrings by conditional probability, and WS words by frequency.
AS's a, and WS's l and h, are chosen by cross-validation. Test mail has no part in any choice.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from nbmilter import parallel
from nbmilter.classifiers.comparison import substrings, svm_fitting
from nbmilter.classifiers.comparison.suffix_groups import SuffixGroups
from nbmilter.classifiers.words import split_words
from nbmilter.config.schema import SubstringSettings
from nbmilter.evaluation.measures import Confusion, FloatArray, SpamMask, confusion, sign_test
from nbmilter.evaluation.samples import Sample, by_class, require_both_classes
from nbmilter.evaluation.summary import Measurements, Section, TextTable
from nbmilter.progress import Progress

ColumnMask = NDArray[np.bool_]
"""For each feature, whether a trial uses it."""
T = TypeVar("T")

_ADAPTATIONS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
_WORD_RANGES = tuple(product((2, 5, 10, 20, 40, 80), (200, 1000, 8000)))
_METHODS = ("AS", "CS", "WS")
_TOP = 50


@dataclass(frozen=True)
class Experiment:
    sets: int
    train_size: int
    """Messages of each class in a set."""
    test_size: int
    seed: int
    substrings: SubstringSettings
    removed: str
    """AS is tested once more without the pieces of this string."""

    def is_piece(self, substring: str) -> bool:
        return substring in f" {substrings.plain(self.removed)} "


class Trial(NamedTuple):
    features: int
    confusion: Confusion


class SetResult(NamedTuple):
    trials: dict[str, Trial]
    """AS, CS and WS; `shared`, what both AS and CS keep; and `removed`, AS less the pieces."""
    min_adaptation: float
    word_range: tuple[int, int]
    weights: dict[str, float]
    """Of each substring in AS."""


def compare(
    experiment: Experiment, samples: Sequence[Sample], progress: Progress
) -> list[SetResult]:
    each = experiment.train_size + experiment.test_size
    require_both_classes(samples, "the mail to draw sets from", least=each)
    chance = random.Random(experiment.seed)

    def drawn() -> list[Sample]:
        pairs = zip(*(chance.sample(side, each) for side in by_class(samples)), strict=True)
        return [sample for pair in pairs for sample in pair]

    sets, results = (drawn() for _ in range(experiment.sets)), []
    progress("Comparing sets", 0, experiment.sets)
    for result in parallel.map_batches(lambda mail: _run_set(experiment, mail), sets):
        results.append(result)
        progress("Comparing sets", len(results), experiment.sets)
    return results


class _Bench:
    """One set's counts of many features, on which the SVM is tried with any choice of them."""

    def __init__(
        self, rows: Sequence[svm_fitting.Counted], width: int, is_spam: SpamMask, trained: int
    ) -> None:
        self._training = svm_fitting.count_matrix(rows[:trained], width)
        self._tests = svm_fitting.count_matrix(rows[trained:], width)
        self._training_labels, self._test_labels = is_spam[:trained], is_spam[trained:]
        self._idf = svm_fitting.inverse_document_frequency(self._training)

    def best(self, choices: Mapping[T, ColumnMask]) -> T:
        def cross_validated_f(choice: T) -> float:
            vectors = svm_fitting.unit_tf_idf(self._training, self._idf * choices[choice])
            margins = svm_fitting.cross_validate(vectors, self._training_labels)
            return confusion(self._training_labels, margins).mean_f_measure

        return max(choices, key=cross_validated_f)

    def weights(self, columns: ColumnMask) -> tuple[FloatArray, float]:
        vectors = svm_fitting.unit_tf_idf(self._training, self._idf * columns)
        return svm_fitting.fit_margin(vectors, self._training_labels)

    def trial(self, columns: ColumnMask) -> Trial:
        weights, bias = self.weights(columns)
        margins = svm_fitting.unit_tf_idf(self._tests, self._idf * columns) @ weights + bias
        return Trial(int(columns.sum()), confusion(self._test_labels, margins))


def _run_set(experiment: Experiment, samples: Sequence[Sample]) -> SetResult:
    """`samples` are the training mail, then the test mail."""
    trained = 2 * experiment.train_size
    texts = [substrings.searchable_text(sample.document) for sample in samples]
    is_spam = np.array([sample.is_spam for sample in samples])

    names, adaptation, conditional = _candidate_substrings(texts[:trained], experiment.substrings)
    matcher = substrings.SubstringMatcher(names)
    bench = _Bench([matcher.count(text) for text in texts], len(names), is_spam, trained)
    min_adaptation = bench.best({a: adaptation >= a for a in _ADAPTATIONS})
    adapted = adaptation >= min_adaptation
    pieces = np.array([experiment.is_piece(name) for name in names], dtype=bool)
    word_range, word_trial = _try_words(texts, is_spam, trained)
    trials = {
        "AS": bench.trial(adapted),
        "CS": bench.trial(conditional),
        "WS": word_trial,
        "shared": bench.trial(adapted & conditional),
        "removed": bench.trial(adapted & ~pieces),
    }
    weights, _ = bench.weights(adapted)
    by_name = {names[column]: float(weights[column]) for column in np.flatnonzero(adapted)}
    return SetResult(trials, min_adaptation, word_range, by_name)


def _candidate_substrings(
    texts: Sequence[str], settings: SubstringSettings
) -> tuple[list[str], FloatArray, ColumnMask]:
    """Each substring that a trial may use, its adaptation, and whether it is in CS."""
    least, limit = substrings.frequency_range(texts, settings)
    groups = SuffixGroups(texts, least)
    chosen = np.flatnonzero(groups.frequency < limit)
    adaptation = groups.adaptation(chosen)
    conditional = substrings.passes_conditional(groups, chosen, settings)
    used = conditional | (adaptation >= min(_ADAPTATIONS))
    return groups.representatives(chosen[used]), adaptation[used], conditional[used]


def _try_words(
    texts: Sequence[str], is_spam: SpamMask, trained: int
) -> tuple[tuple[int, int], Trial]:
    messages = [split_words(text) for text in texts]
    vocabulary = Counter(word for words in messages[:trained] for word in words)
    column_of = {word: column for column, word in enumerate(vocabulary)}
    found = [[column_of[word] for word in words if word in column_of] for words in messages]
    rows = [np.unique(np.array(columns, dtype=np.intp), return_counts=True) for columns in found]
    bench = _Bench(rows, len(vocabulary), is_spam, trained)
    frequency = np.array(list(vocabulary.values()))
    choices = {(low, high): (low <= frequency) & (frequency < high) for low, high in _WORD_RANGES}
    word_range = bench.best(choices)
    return word_range, bench.trial(choices[word_range])


def summarise(experiment: Experiment, results: Sequence[SetResult]) -> Measurements:
    sets = [_summarise_set(result) for result in results]
    return {
        "train_size": experiment.train_size,
        "test_size": experiment.test_size,
        "min_frequency": experiment.substrings.min_frequency,
        "max_frequency": experiment.substrings.max_frequency,
        "removed": experiment.removed,
        "sets": sets,
        "mean": {
            measure: {name: fmean(s[measure][name] for s in sets) for name in sets[0][measure]}
            for measure in ("f_measure", "false_positives", "features")
        },
        "sign_tests": {
            measure: {
                rival: sign_test(
                    [sign * (s[measure]["AS"] - s[measure][rival]) for s in sets]
                )._asdict()
                for rival in ("CS", "WS")
            }
            for measure, sign in (("f_measure", +1), ("false_positives", -1))
        },
        "top_substrings": _top_substrings(experiment, results),
    }


def _summarise_set(result: SetResult) -> Measurements:
    trials = result.trials.items()
    sizes = {name: trial.features for name, trial in trials}
    return {
        "f_measure": {name: trial.confusion.mean_f_measure for name, trial in trials},
        "false_positives": {name: trial.confusion.false_positives for name, trial in trials},
        "features": sizes | {f"{m} only": sizes[m] - sizes["shared"] for m in ("AS", "CS")},
        "min_adaptation": result.min_adaptation,
        "word_range": result.word_range,
    }


def _top_substrings(experiment: Experiment, results: Sequence[SetResult]) -> list[Measurements]:
    """By mean weight. In a set that did not select it, a substring weighs nothing."""
    weights: dict[str, float] = defaultdict(float)
    for result in results:
        for substring, weight in result.weights.items():
            weights[substring] += weight / len(results)
    return [
        {"substring": name, "weight": weights[name], "is_piece": experiment.is_piece(name)}
        for name in sorted(weights, key=lambda name: -abs(weights[name]))[:_TOP]
    ]


def describe(summary: Measurements) -> list[Section]:
    introduction = (
        f"{len(summary['sets'])} sets, each of {summary['train_size']} spam and as many ham to "
        f"train the SVM and {summary['test_size']} of each to test it. AS: substrings by "
        "adaptation. CS: substrings by conditional probability. WS: words. AS and CS share "
        f"l = {summary['min_frequency']} and h = {summary['max_frequency']}."
    )
    return [
        introduction,
        _per_set_table(summary, "F-measure (mean of spam and ham)", "f_measure", ".2%", ".2%"),
        _per_set_table(summary, "False positives", "false_positives", "d", ".1f"),
        _features_table(summary),
        _sign_test_table(summary),
        _subset_table(summary),
        _top_table(summary),
    ]


def _per_set_table(
    summary: Measurements, title: str, measure: str, each: str, mean: str
) -> TextTable:
    rows = [
        [str(number), *(format(figures[measure][method], each) for method in _METHODS)]
        for number, figures in enumerate(summary["sets"], start=1)
    ]
    rows.append(["mean", *(format(summary["mean"][measure][method], mean) for method in _METHODS)])
    return TextTable(title, ["set", *_METHODS], rows)


def _features_table(summary: Measurements) -> TextTable:
    names = [*_METHODS, "shared", "AS only", "CS only"]
    rows = [
        [
            str(number),
            *(f"{figures['features'][name]:,}" for name in names),
            *map(str, (figures["min_adaptation"], *figures["word_range"])),
        ]
        for number, figures in enumerate(summary["sets"], start=1)
    ]
    rows.append(["mean", *(f"{summary['mean']['features'][n]:,.0f}" for n in names), "", "", ""])
    title = "Features, and what cross-validation chose"
    return TextTable(title, ["set", *names, "AS a", "WS l", "WS h"], rows)


def _sign_test_table(summary: Measurements) -> TextTable:
    claims = {"f_measure": "higher F than", "false_positives": "fewer false positives than"}
    rows = [
        [
            f"AS has {claim} {rival}",
            *(str(test[outcome]) for outcome in ("wins", "ties", "losses")),
            f"{test['p_value']:.4f}",
        ]
        for measure, claim in claims.items()
        for rival, test in summary["sign_tests"][measure].items()
    ]
    title = "One-sided sign tests, with ties counted against AS"
    return TextTable(title, ["", "wins", "ties", "losses", "p"], rows)


def _subset_table(summary: Measurements) -> TextTable:
    mean = summary["mean"]
    subsets = {
        "AS": "all of AS",
        "shared": "only what AS shares with CS",
        "removed": f"AS less the pieces of {summary['removed']!r}",
    }
    rows = [
        [
            description,
            f"{mean['features'][name]:,.0f}",
            f"{mean['f_measure'][name]:.2%}",
            f"{100 * (mean['f_measure'][name] - mean['f_measure']['AS']):+.2f}",
            f"{mean['false_positives'][name]:.1f}",
        ]
        for name, description in subsets.items()
    ]
    headings = ["", "features", "F-measure", "change", "false positives"]
    return TextTable("Parts of AS, on average", headings, rows)


def _top_table(summary: Measurements) -> TextTable:
    top = summary["top_substrings"]
    rows = [[repr(s["substring"]), f"{s['weight']:+.3f}", "*" * s["is_piece"]] for s in top]
    title = (
        f"The {len(top)} substrings of AS with the greatest mean weight (+ is spam); "
        f"* marks the {sum(s['is_piece'] for s in top)} pieces of {summary['removed']!r}"
    )
    return TextTable(title, [], rows)
