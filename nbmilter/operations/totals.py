"""What the filter did, in sums over the message log.

A message counts once in each row of a table, under the gravest verdict of its copies in that row.
"""

import datetime
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmilter.config.schema import Config
from nbmilter.operations.messages import opened_log, require_log
from nbmilter.policy.verdict import points
from nbmilter.store.journal import Journal
from nbmilter.store.message_log import Query
from nbmilter.store.message_log.figures import Figures, figures_of
from nbmilter.store.message_log.query import Columns, short_identity
from nbmilter.store.message_log.record import FATES, VERDICTS

Grouping = Literal["domain", "user", "sender", "day"]

SCORE_EDGES = range(-20, 31)
"""Of the histogram, in points. Its first and last bars also hold all that lies beyond them."""

_HAM, _UNSURE, _SPAM = map(VERDICTS.index, ("ham", "unsure", "spam"))
_SIEVE = 2**20


class Totals(NamedTuple):
    messages: int = 0
    ham: int = 0
    unsure: int = 0
    spam: int = 0
    unscored: int = 0
    """Skipped, or passed after an error."""
    held: int = 0
    """Put in a quarantine, whether or not it is still there."""
    released: int = 0
    rejected: int = 0
    missed: int = 0
    """Not called spam, and since taught as spam by a person."""
    wrongly_flagged: int = 0
    """Called spam, and since taught as ham by a person."""


class Overview(NamedTuple):
    totals: Totals
    buckets: list[Totals]
    scores: list[int]
    """How many scored copies lie between each two of `SCORE_EDGES`."""


def overview(config: Config, edges: Sequence[float], viewer: str | None = None) -> Overview:
    """Of the mail between the first and the last of these rising times, with a bucket for each gap.

    All is zero while `lookback` is off.
    """
    query = Query(since=edges[0], until=edges[-1], viewer=viewer)
    figures = _read(config, query)
    places = np.searchsorted(edges, figures["time"], "right") - 1
    buckets = _totals(config, query, figures, places, len(edges) - 1)
    scores = figures["log_odds"][figures["verdict"] >= _HAM] * points(1.0) - SCORE_EDGES[0]
    bars = len(SCORE_EDGES) - 1
    histogram = np.bincount(scores.clip(0, bars - 1).astype(np.intp), minlength=bars)
    return Overview(sum_of(buckets), buckets, histogram.tolist())


def report(config: Config, query: Query, by: Grouping) -> tuple[dict[str, Totals], Totals]:
    """The rows, days in order and the others busiest first, and the totals of all messages."""
    require_log(config)
    names: dict[bytes, int] = {}
    groups: list[int] = []

    def naming(blocks: Iterable[tuple[Columns, Sequence[int]]]) -> Iterator[Any]:
        column, name_in = _NAMES[by]
        place_of = functools.cache(lambda line: names.setdefault(name_in(line), len(names)))
        for columns, rows in blocks:
            lines = columns(column).split(b"\n")
            groups.extend([place_of(lines[row]) for row in rows])
            yield columns, rows

    figures = _read(config, query, iter if by == "day" else naming)
    if not len(figures):
        return {}, Totals()
    if by == "day":
        days = _days(figures["time"].min(), figures["time"].max())
        starts = [datetime.datetime.combine(day, datetime.time()).timestamp() for day in days]
        places = np.searchsorted(starts, figures["time"], "right") - 1
        totals = _totals(config, query, figures, places, len(days))
        rows = {str(day): each for day, each in zip(days, totals, strict=True) if each.messages}
        return rows, sum_of(totals)
    order = np.lexsort((np.array(groups), figures["number"]))
    figures, places = figures.take(order), np.array(groups).take(order)
    totals = _totals(config, query, figures, places, len(names))
    named = zip((name.decode() or "-" for name in names), totals, strict=True)
    (whole,) = _totals(config, query, figures, np.zeros_like(places), 1)
    return dict(sorted(named, key=lambda row: (-row[1].messages, row[0]))), whole


def sum_of(totals: Iterable[Totals]) -> Totals:
    return Totals(*map(sum, zip(*totals, strict=True)))


def _first(line: bytes) -> bytes:
    return line.lstrip(b"\t").partition(b"\t")[0]


_NAMES: dict[str, tuple[str, Callable[[bytes], bytes]]] = {
    "domain": ("recipient", lambda line: b"".join(_first(line).rsplit(b"@", 1)[1:])),
    "user": ("users", _first),
    "sender": ("sender", _first),
}
"""The column that names a copy's row, and how to find the name in a line of it."""


def _read(config: Config, query: Query, passing: Callable[[Any], Any] = iter) -> Figures:
    with opened_log(config) as log:
        if log is None:
            return figures_of(())
        with log.reading():
            return figures_of(passing(log.matching_rows(query)))


def _days(first: float, last: float) -> list[datetime.date]:
    start, end = map(datetime.date.fromtimestamp, (first, last))
    return [start + datetime.timedelta(days) for days in range((end - start).days + 1)]


def _totals(
    config: Config, query: Query, figures: Figures, places: NDArray[np.intp], count: int
) -> list[Totals]:
    """`places` gives each copy's row. A message's copies in one row must be together."""
    if not len(figures):
        return [Totals()] * count
    numbers = figures["number"]
    is_first = np.append(True, (numbers[1:] != numbers[:-1]) | (places[1:] != places[:-1]))
    firsts, others = is_first.nonzero()[0], (~is_first).nonzero()[0]
    owners = np.searchsorted(firsts, others) - 1

    def gravest(values: NDArray[Any]) -> NDArray[Any]:
        found = values[firsts]
        np.maximum.at(found, owners, values[others])
        return found

    rows, fates, verdicts = places[firsts], figures["fate"].copy(), gravest(figures["verdict"])
    is_released = gravest(fates == FATES.index("released"))
    as_ham, as_spam = _taught(config, query, figures["identity"][firsts])
    by_verdict = np.bincount(rows * len(VERDICTS) + verdicts, minlength=count * len(VERDICTS))
    by_verdict = by_verdict.reshape(count, -1)
    flags = (
        gravest(fates == FATES.index("held")) | is_released,
        is_released,
        gravest(fates == FATES.index("rejected")),
        as_spam & (verdicts != _SPAM),
        as_ham & (verdicts == _SPAM),
    )
    columns = [
        by_verdict.sum(axis=1),
        *by_verdict.T[[_HAM, _UNSURE, _SPAM]],
        by_verdict[:, :_HAM].sum(axis=1),
        *(np.bincount(rows[each], minlength=count) for each in flags),
    ]
    return list(itertools.starmap(Totals, np.column_stack(columns).tolist()))


def _taught(config: Config, query: Query, identities: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Two rows: which of these messages a person has taught as ham, and which as spam."""
    taught = np.zeros((2, len(identities)), np.bool_)
    if not Journal.exists(config.state_dir):
        return taught
    with Journal(config.state_dir) as journal, journal.reading():
        labels = list(journal.votes.labels_since(query.since or 0, query.viewer))
    voted = np.array([short_identity(identity.hex()) for identity, _ in labels], np.int64)
    is_spam = np.array([label for _, label in labels], np.bool_)
    # Few messages have a vote, and a table of low bits finds them without sorting the rest.
    sieve = np.zeros(_SIEVE, np.bool_)
    sieve[voted & _SIEVE - 1] = True
    likely = sieve[identities & _SIEVE - 1].nonzero()[0]
    for row, chosen in zip(taught, (~is_spam, is_spam), strict=True):
        row[likely] = np.isin(identities[likely], voted[chosen])
    return taught
