"""One self-contained HTML page about a run. It loads nothing, and all text in it is escaped.

The charts are SVG images within the page. No text from mail goes into them.
"""

import io
from collections.abc import Sequence
from html import escape

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter, StrMethodFormatter

from nbmilter.evaluation.measures import FloatArray, SpamMask, roc_curve, spam_probability
from nbmilter.evaluation.protocols import CurvePoint, Mistake, Run
from nbmilter.evaluation.summary import Measurements, Section, TextTable, describe

_SPAM, _HAM, _GUIDE = "#c2410c", "#1d4ed8", "#6b7280"
_CALIBRATION_EDGES = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
_PLAIN_NUMBER = "{x:,g}"
_EXCERPT = 400
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>nbmilter evaluation</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #111827; background: white;
       max-width: 68rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.2rem; }
h3, caption { font-size: 1rem; font-weight: 600; margin: 0 0 .3rem; text-align: left; }
caption { white-space: nowrap; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #e5e7eb; }
th { font-weight: normal; }
tr > :first-child { text-align: left; padding-left: 0; }
.tables { display: flex; flex-wrap: wrap; gap: 1.5rem 3rem; align-items: start; }
.charts, article { display: grid; gap: 1rem 2rem; align-items: start;
                   grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)); }
figure { margin: 0; }
svg { width: 100%; height: auto; }
article { border-top: 1px solid #9ca3af; padding: 1rem 0; overflow-wrap: anywhere; }
article table { width: 100%; font-size: .85rem; }
article tr > :not(:first-child) { white-space: nowrap; }
blockquote { margin: .5rem 0; font-size: .9rem; }
small, figcaption, th { color: #4b5563; }
</style>
<h1>nbmilter evaluation</h1>
"""


def render(run: Run, summary: Measurements, curve: Sequence[CurvePoint]) -> str:
    sections = describe(summary)
    return "\n".join(
        [
            _HEAD,
            *(_section(section) for section in sections if isinstance(section, str)),
            '<div class="tables">',
            *(_section(section) for section in sections if isinstance(section, TextTable)),
            '</div><h2>Charts</h2><div class="charts">',
            *_charts(run, summary["thresholds"]["tag"]["threshold"], curve),
            "</div>",
            *_mistakes("Worst false positives: ham called spam", run.false_positives),
            *_mistakes("Worst false negatives: spam called ham", run.false_negatives),
            "</html>\n",
        ]
    )


def _charts(run: Run, tag: float, curve: Sequence[CurvePoint]) -> list[str]:
    is_spam, log_odds = run.is_spam, run.log_odds
    figures = {
        "ROC curve": (
            _roc_chart(is_spam, log_odds),
            "The spam that can be caught for each share of ham lost.",
        ),
        "Score distributions": (
            _distribution_chart(is_spam, log_odds, tag),
            "Where the colours overlap, no threshold is always right. The end bars hold outliers.",
        ),
        "Calibration": (
            _calibration_chart(is_spam, log_odds),
            "On the diagonal, a probability means what it says. Labels count messages.",
        ),
        "Learning curve": (
            _learning_chart(curve),
            "If it still falls at the right, more training mail will help.",
        ),
    }
    return [
        f"<figure><h3>{title}</h3>{image}<figcaption>{caption}</figcaption></figure>"
        for title, (image, caption) in figures.items()
    ]


def _mistakes(title: str, mistakes: Sequence[Mistake]) -> list[str]:
    return [f"<h2>{title}</h2>", *([_mistake(m) for m in mistakes] or ["<p>None.</p>"])]


def _mistake(mistake: Mistake) -> str:
    source, document = mistake.sample.source, mistake.sample.document
    excerpt = document.text[:_EXCERPT] + "…" * (len(document.text) > _EXCERPT)
    probability = spam_probability(np.array(mistake.log_odds))
    rows = [[piece.feature, piece.field, f"{piece.weight:+.2f}"] for piece in mistake.evidence]
    evidence = TextTable("", ["evidence", "field", "weight"], rows)
    return (
        f"<article><div><h3>{escape(document.subject or '(no subject)')}</h3>"
        f"<small>Probability {probability:.4f}, log-odds {mistake.log_odds:+.2f}, "
        f"with {mistake.learned:,} messages learned. "
        f"<bdi>{escape(source)}</bdi></small><blockquote>{escape(excerpt)}</blockquote></div>"
        f"{_section(evidence if rows else 'The model knew nothing about this message.')}</article>"
    )


def _section(section: Section) -> str:
    if isinstance(section, str):
        return f"<p>{escape(section)}</p>"
    caption = f"<caption>{escape(section.title)}</caption>" if section.title else ""
    rows = [_row("th", section.headings), *(_row("td", row) for row in section.rows)]
    return f"<table>{caption}{''.join(rows)}</table>"


def _row(tag: str, cells: Sequence[str]) -> str:
    joined = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)
    return f"<tr>{joined}</tr>" if cells else ""


def _roc_chart(is_spam: SpamMask, log_odds: FloatArray) -> str:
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


def _distribution_chart(is_spam: SpamMask, log_odds: FloatArray, tag: float) -> str:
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


def _calibration_chart(is_spam: SpamMask, log_odds: FloatArray) -> str:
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


def _learning_chart(points: Sequence[CurvePoint]) -> str:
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
