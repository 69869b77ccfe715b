"""The figures of the comparison, as plain data for JSON and as tables for people."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from nbmilter.evaluation.comparison import Experiment, SetResult
from nbmilter.evaluation.measures import sign_test
from nbmilter.evaluation.summary import Summary
from nbmilter.evaluation.tables import Section, Table

_METHODS = ("AS", "CS", "WS")
_TOP = 50


def summarise(experiment: Experiment, results: Sequence[SetResult]) -> Summary:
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


def _summarise_set(result: SetResult) -> Summary:
    trials = result.trials.items()
    sizes = {name: trial.features for name, trial in trials}
    return {
        "f_measure": {name: trial.confusion.mean_f_measure for name, trial in trials},
        "false_positives": {name: trial.confusion.false_positives for name, trial in trials},
        "features": sizes | {f"{m} only": sizes[m] - sizes["shared"] for m in ("AS", "CS")},
        "min_adaptation": result.min_adaptation,
        "word_range": result.word_range,
    }


def _top_substrings(experiment: Experiment, results: Sequence[SetResult]) -> list[Summary]:
    """By mean weight. In a set that did not select it, a substring weighs nothing."""
    weights: dict[str, float] = defaultdict(float)
    for result in results:
        for substring, weight in result.weights.items():
            weights[substring] += weight / len(results)
    return [
        {"substring": name, "weight": weights[name], "is_piece": experiment.is_piece(name)}
        for name in sorted(weights, key=lambda name: -abs(weights[name]))[:_TOP]
    ]


def describe(summary: Summary) -> list[Section]:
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


def _per_set_table(summary: Summary, title: str, measure: str, each: str, mean: str) -> Table:
    rows = [
        [str(number), *(format(figures[measure][method], each) for method in _METHODS)]
        for number, figures in enumerate(summary["sets"], start=1)
    ]
    rows.append(["mean", *(format(summary["mean"][measure][method], mean) for method in _METHODS)])
    return Table(title, ["set", *_METHODS], rows)


def _features_table(summary: Summary) -> Table:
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
    return Table(title, ["set", *names, "AS a", "WS l", "WS h"], rows)


def _sign_test_table(summary: Summary) -> Table:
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
    return Table(title, ["", "wins", "ties", "losses", "p"], rows)


def _subset_table(summary: Summary) -> Table:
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
    return Table("Parts of AS, on average", headings, rows)


def _top_table(summary: Summary) -> Table:
    top = summary["top_substrings"]
    rows = [[repr(s["substring"]), f"{s['weight']:+.3f}", "*" * s["is_piece"]] for s in top]
    title = (
        f"The {len(top)} substrings of AS with the greatest mean weight (+ is spam); "
        f"* marks the {sum(s['is_piece'] for s in top)} pieces of {summary['removed']!r}"
    )
    return Table(title, [], rows)
