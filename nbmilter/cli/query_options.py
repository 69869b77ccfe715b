"""The filters that choose messages, in the log and in the quarantine."""

import functools
from collections.abc import Callable
from typing import Any

import click

from nbmilter.config import values
from nbmilter.store.message_log import Query
from nbmilter.store.message_log.record import ACTIONS, VERDICTS

_Command = Callable[..., None]


def read_moment(_context: object, option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else values.moment(text, is_end=option.name == "until")
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _read_text(_context: object, _option: object, text: str | None) -> str:
    """An unset variable in a script must not choose every message."""
    if text is not None and not text.strip():
        raise click.BadParameter("it is empty")
    return text or ""


_text = functools.partial(click.option, metavar="TEXT", callback=_read_text)
_moment = functools.partial(click.option, metavar="WHEN", callback=read_moment)
_FILTERS = {
    "sender": _text("--from", "sender", help="Part of From, the envelope's sender or the login."),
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
