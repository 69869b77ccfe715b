"""Results as sentences and tables, laid out for a terminal. The HTML report shows the same ones."""

import textwrap
from collections.abc import Iterable
from typing import NamedTuple

from rich.cells import cell_len

_WIDTH = 100


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


Section = str | Table


def as_text(sections: Iterable[Section]) -> str:
    return "\n\n".join(
        _lay_out(section) if isinstance(section, Table) else textwrap.fill(section, _WIDTH)
        for section in sections
    )


def _lay_out(table: Table) -> str:
    """The first column is set to the left, and the others, which hold figures, to the right."""
    rows = [table.headings, *table.rows] if table.headings else table.rows
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = [table.title]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        figures = [gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True)]
        lines.append("   ".join([f"  {row[0]}{gaps[0]}", *figures]).rstrip())
    return "\n".join(lines)
