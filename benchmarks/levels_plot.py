"""A picture of what a daemon held through a soak."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

Tables = Mapping[str, Sequence[Mapping[str, float]]]
"""By title: for each sample, the value of each line."""


def save_plot(path: Path, sent: Sequence[int], tables: Tables) -> None:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, (title, rows) in zip(figure.subplots(1, len(tables)), tables.items(), strict=True):
        for name in rows[0]:
            axes.plot([each / 1000 for each in sent], [row[name] for row in rows], label=name)
        highest = max(max(row.values()) for row in rows)
        axes.set(title=title, xlabel="Thousands of messages", ylim=(0, 1.35 * highest))
        axes.legend(ncols=2, fontsize="small", frameon=False, loc="upper left")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "soak"}):
        figure.savefig(path, metadata={"Date": None})
