"""One self-contained HTML page about a run. It loads nothing, and all text in it is escaped."""

import importlib.util
from collections.abc import Sequence
from html import escape

import numpy as np

from nbmilter.errors import UserError
from nbmilter.evaluation.measures import spam_probability
from nbmilter.evaluation.protocols import CurvePoint, Mistake, Run
from nbmilter.evaluation.summary import Summary, describe
from nbmilter.evaluation.tables import Section, Table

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


def check_available() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise UserError("--report needs matplotlib: pip install 'nbmilter[report]'")


def render(run: Run, summary: Summary, curve: Sequence[CurvePoint]) -> str:
    sections = describe(summary)
    return "\n".join(
        [
            _HEAD,
            *(_section(section) for section in sections if isinstance(section, str)),
            '<div class="tables">',
            *(_section(section) for section in sections if isinstance(section, Table)),
            '</div><h2>Charts</h2><div class="charts">',
            *_figures(run, summary["thresholds"]["tag"]["threshold"], curve),
            "</div>",
            *_mistakes("Worst false positives: ham called spam", run.false_positives),
            *_mistakes("Worst false negatives: spam called ham", run.false_negatives),
            "</html>\n",
        ]
    )


def _figures(run: Run, tag: float, curve: Sequence[CurvePoint]) -> list[str]:
    from nbmilter.evaluation import charts

    is_spam, log_odds = run.is_spam, run.log_odds
    figures = {
        "ROC curve": (
            charts.roc(is_spam, log_odds),
            "The spam that can be caught for each share of ham lost.",
        ),
        "Score distributions": (
            charts.distributions(is_spam, log_odds, tag),
            "Where the colours overlap, no threshold is always right. The end bars hold outliers.",
        ),
        "Calibration": (
            charts.calibration(is_spam, log_odds),
            "On the diagonal, a probability means what it says. Labels count messages.",
        ),
        "Learning curve": (
            charts.learning_curve(curve),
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
    evidence = Table("", ["evidence", "field", "weight"], rows)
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
