"""The filters that choose messages, in the log and in the quarantine."""

import contextlib
import functools
import time
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any

import click

from nbmilter.config import values
from nbmilter.store.message_log import Query
from nbmilter.store.message_log.record import ACTIONS, VERDICTS

_Command = Callable[..., None]


def read_moment(_context: object, option: click.Parameter, text: str | None) -> float | None:
    """A day without a time is meant whole: it begins for `--since`, and ends for `--until`."""
    if text is None:
        return None
    text = text.strip().lower().removesuffix("ago").strip()
    with contextlib.suppress(ValueError):
        return time.time() - values.duration(text)
    named = {"today": date.today(), "yesterday": date.today() - timedelta(days=1)}
    with contextlib.suppress(ValueError, OverflowError):
        day = (named.get(text) or date.fromisoformat(text)) + timedelta(option.name == "until")
        return datetime(day.year, day.month, day.day).timestamp()
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text.upper()).timestamp()
    raise click.BadParameter(f"{text!r} is not understood; write 2h, 3d or 2026-01-31T09:00, say")


def _read_text(_context: object, _option: object, text: str | None) -> str:
    """An unset variable in a script must not choose every message."""
    if text is not None and not text.strip():
        raise click.BadParameter("it is empty")
    return text or ""


_text = functools.partial(click.option, metavar="TEXT", callback=_read_text)
_moment = functools.partial(click.option, metavar="WHEN", callback=read_moment)
_FILTERS = {
    "sender": _text("--from", "sender", help="Part of From, or of the envelope's sender."),
    "recipient": _text("--to", "recipient", help="Part of a recipient's address."),
    "subject": _text("--subject", help="Part of the subject."),
    "since": _moment("--since", help="A time ago (2h, 3d), today, yesterday, or a date and time."),
    "until": _moment("--until", help="The same. A day is included."),
    "verdicts": click.option(
        "--verdict", "verdicts", type=click.Choice(VERDICTS, case_sensitive=False), multiple=True
    ),
    "actions": click.option(
        "--action", "actions", type=click.Choice(ACTIONS, case_sensitive=False), multiple=True
    ),
}


def query_options(*, without: tuple[str, ...] = ()) -> Callable[[_Command], _Command]:
    """Gives the command `query`. `without` names the fields of it that get no option."""
    names = [name for name in _FILTERS if name not in without]

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def with_query(**given: Any) -> None:
            query = Query(**{name: given.pop(name) for name in names})
            command(query=query, **given)

        decorated: _Command = with_query
        for name in reversed(names):
            decorated = _FILTERS[name](decorated)
        return decorated

    return decorate
