"""The report's charts, each as the text of an SVG image. No text from mail goes into them."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter, StrMethodFormatter

from nbmilter.evaluation.measures import Labels, Scores, roc_curve, spam_probability
from nbmilter.evaluation.protocols import CurvePoint

_SPAM, _HAM, _GUIDE = "#c2410c", "#1d4ed8", "#6b7280"
_CALIBRATION_EDGES = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
_PLAIN_NUMBER = "{x:,g}"


def roc(is_spam: Labels, log_odds: Scores) -> str:
    ham, spam = roc_curve(is_spam, log_odds)
    # The axis is logarithmic, so "no false positives" is drawn at its left edge.
    least = min(0.05, 50 / (~is_spam).sum())
    axes = _axes("false positives", "spam caught")
    axes.plot(np.maximum(100 * ham, least), spam, color=_SPAM)
    axes.set(xscale="log", xlim=(least, 100))
    lowest = spam[100 * ham <= least].max()
    axes.set_ylim(max(0, lowest - 0.02), 1.002)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}%"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _svg(axes)


def distributions(is_spam: Labels, log_odds: Scores, tag: float) -> str:
    low, high = np.percentile(log_odds, [0.5, 99.5])
    bins = np.linspace(min(low, -5), max(high, 5), 61).tolist()
    shown = np.clip(log_odds, bins[0], bins[-1])
    axes = _axes("log-odds of spam", "messages")
    axes.hist(shown[~is_spam], bins, color=_HAM, alpha=0.6, label="ham", log=True)
    axes.hist(shown[is_spam], bins, color=_SPAM, alpha=0.6, label="spam", log=True)
    if 0 < tag < 1:
        axes.axvline(np.log(tag / (1 - tag)), color=_GUIDE, linestyle="--", label=f"tag {tag:g}")
    axes.yaxis.set_major_formatter(StrMethodFormatter(_PLAIN_NUMBER))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return _svg(axes)


def calibration(is_spam: Labels, log_odds: Scores) -> str:
    probability = spam_probability(log_odds)
    bands = np.digitize(probability, _CALIBRATION_EDGES)
    members = [bands == band for band in np.unique(bands)]
    claimed = [probability[member].mean() for member in members]
    actual = [is_spam[member].mean() for member in members]
    axes = _axes("probability given", "share that was spam")
    axes.plot([0, 1], [0, 1], color=_GUIDE, linestyle="--")
    axes.plot(claimed, actual, "o-", color=_SPAM)
    for number, member in enumerate(members):
        point, offset = (claimed[number], actual[number]), (0, -14 if number % 2 else 7)
        label = f"{member.sum():,}"
        axes.annotate(label, point, offset, textcoords="offset points", ha="center", fontsize=8)
    axes.set(xlim=(-0.07, 1.07), ylim=(-0.1, 1.1))
    return _svg(axes)


def learning_curve(points: Sequence[CurvePoint]) -> str:
    axes = _axes("messages learned", "(1-AUC)%")
    axes.plot([p.learned for p in points], [p.ranking_error for p in points], "o-", color=_SPAM)
    axes.set_xscale("log")
    axes.set_yscale("symlog", linthresh=0.01, linscale=0.5)
    axes.set(xlim=(5, 2 * max([50, *(p.learned for p in points)])), ylim=(-0.002, 100))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter(_PLAIN_NUMBER))
    return _svg(axes)


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5.2, 3.5), layout="constrained").add_subplot()
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.grid(color="#e5e7eb")
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _svg(axes: Axes) -> str:
    image = io.StringIO()
    assert isinstance(axes.figure, Figure)
    # With a fixed salt and no date, the same run gives the same page.
    with rc_context({"svg.hashsalt": "nbmilter", "svg.fonttype": "none"}):
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        axes.figure.savefig(image, format="svg", metadata=no_metadata)
    text = image.getvalue()
    return text[text.index("<svg") :]
