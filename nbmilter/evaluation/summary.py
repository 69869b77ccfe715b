"""The figures of an online or holdout run, as plain data for JSON and as tables for people.

The tables are laid out here for a terminal. The HTML report shows the same ones.
"""

import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

from rich.cells import cell_len

from nbmilter.config.schema import THRESHOLD_NAMES, Thresholds
from nbmilter.evaluation import measures
from nbmilter.evaluation.protocols import Run

Measurements = dict[str, Any]

_FALSE_POSITIVE_RATES = {"0.1%": 0.001, "1%": 0.01}
_WIDTH = 100


class TextTable(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


Section = str | TextTable


def summarise(run: Run, thresholds: Thresholds, seed: int) -> Measurements:
    """The top level is at probability 0.5, as papers report it. `thresholds` has the site's own."""
    is_spam, log_odds = run.is_spam, run.log_odds
    in_use = {name: getattr(thresholds, name) for name in THRESHOLD_NAMES}
    return {
        "protocol": run.protocol,
        "classifier": run.settings.classifier,
        "features": list(run.settings.features),
        "trained": run.trained,
        "tested": len(is_spam),
        "spam": int(is_spam.sum()),
        "ham": int((~is_spam).sum()),
        **_at_threshold(run, 0.5),
        "one_minus_auc_percent": measures.ranking_error(is_spam, log_odds),
        "one_minus_auc_interval": measures.ranking_error_interval(is_spam, log_odds, seed),
        "spam_caught_at_false_positives": {
            name: measures.spam_caught(is_spam, log_odds, rate)
            for name, rate in _FALSE_POSITIVE_RATES.items()
        },
        "thresholds": {name: _at_threshold(run, p) for name, p in in_use.items() if p is not None},
        "notes": run.notes,
    }


def _at_threshold(run: Run, probability: float) -> Measurements:
    confusion = measures.confusion(run.is_spam, run.log_odds, probability)
    return {
        "threshold": probability,
        **confusion._asdict(),
        "precision": confusion.precision,
        "recall": confusion.recall,
        "f_measure": confusion.f_measure,
        "false_positive_rate": confusion.false_positive_rate,
    }


def describe(summary: Measurements) -> list[Section]:
    introduction = (
        f"{summary['protocol'].capitalize()} test of {summary['classifier']} "
        f"on {', '.join(summary['features'])}: trained on {summary['trained']:,} messages, "
        f"tested on {summary['spam']:,} spam and {summary['ham']:,} ham."
    )
    tables = [_confusion_table(summary), _threshold_table(summary), _ranking_table(summary)]
    return [introduction, *summary["notes"], *tables]


def _confusion_table(summary: Measurements) -> TextTable:
    return TextTable(
        "Confusion matrix at probability 0.5",
        ["", "called spam", "called ham"],
        [
            ["spam", f"{summary['true_positives']:,}", f"{summary['false_negatives']:,}"],
            ["ham", f"{summary['false_positives']:,}", f"{summary['true_negatives']:,}"],
        ],
    )


def _threshold_table(summary: Measurements) -> TextTable:
    levels = summary["thresholds"]
    if all(level["threshold"] != 0.5 for level in levels.values()):
        levels = {"even odds": summary} | levels
    return TextTable(
        "At each threshold",
        ["", "precision", "recall", "F-measure", "false positives"],
        [
            [
                f"{name} {level['threshold']:g}",
                *(f"{level[measure]:.4f}" for measure in ("precision", "recall", "f_measure")),
                f"{level['false_positives']:,} ({level['false_positive_rate']:.2%})",
            ]
            for name, level in levels.items()
        ],
    )


def _ranking_table(summary: Measurements) -> TextTable:
    low, high = summary["one_minus_auc_interval"]
    error = f"{summary['one_minus_auc_percent']:.3f}"
    rows = [["(1-AUC)%, lower is better", error, f"95% interval {low:.3f} to {high:.3f}"]]
    for name, caught in summary["spam_caught_at_false_positives"].items():
        allowed = int(_FALSE_POSITIVE_RATES[name] * summary["ham"])
        remark = f"allows {allowed:,} of {summary['ham']:,} ham"
        rows.append([f"spam caught at {name} false positives", f"{caught:.2%}", remark])
    return TextTable("Over all thresholds", [], rows)


def as_text(sections: Iterable[Section]) -> str:
    return "\n\n".join(
        _lay_out(section) if isinstance(section, TextTable) else textwrap.fill(section, _WIDTH)
        for section in sections
    )


def _lay_out(table: TextTable) -> str:
    """The first column is set to the left, and the others, which hold figures, to the right."""
    rows = [table.headings, *table.rows] if table.headings else table.rows
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = [table.title]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        figures = [gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True)]
        lines.append("   ".join([f"  {row[0]}{gaps[0]}", *figures]).rstrip())
    return "\n".join(lines)
