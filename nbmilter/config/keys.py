"""How a configuration key is declared. `schema.py` declares them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from nbmilter.errors import UserError


class Conflict(UserError):
    """Values that are each valid but make no sense together."""

    def __init__(self, keys: tuple[str, ...], problem: str) -> None:
        super().__init__(problem)
        self.keys = keys


@dataclass(frozen=True)
class Key:
    read: Callable[[str], Any]
    help: str
    is_list: bool
    needs_restart: bool
    collect: Callable[[Iterable[Any]], tuple[Any, ...]] = tuple
    """Makes a list's value from its items."""


def key(
    default: Any,
    read: Callable[[str], Any],
    help: str,
    *,
    is_list: bool = False,
    needs_restart: bool = False,
    collect: Callable[[Iterable[Any]], tuple[Any, ...]] = tuple,
) -> Any:
    """Declare a key. A callable default is asked when the configuration is loaded."""
    metadata = {"key": Key(read, help, is_list, needs_restart, collect)}
    if callable(default):
        return field(default_factory=default, metadata=metadata)
    return field(default=default, metadata=metadata)
