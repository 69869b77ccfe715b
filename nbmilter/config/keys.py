"""How a configuration key is declared, and the lists that keys hold. `schema.py` declares them.

The lists are tuples whose look-up costs the same however long they are.
"""

import ipaddress
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nbmilter.config.patterns import PatternSet, has_wildcard
from nbmilter.config.values import Network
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


class Patterns(tuple[str, ...]):
    """Addresses and domains. Those of the allow and block lists may have wildcards."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Patterns, (tuple(self),)  # Each process builds its own index.

    def __contains__(self, pattern: object) -> bool:
        return pattern in self._members

    @cached_property
    def _members(self) -> frozenset[str]:
        return frozenset(self)

    @cached_property
    def wildcards(self) -> PatternSet | None:
        patterns = list(filter(has_wildcard, self))
        return PatternSet(patterns) if patterns else None


class Logins(tuple[tuple[str, str], ...]):
    """Pairs of a login name and its address."""

    @cached_property
    def addresses(self) -> dict[str, str]:
        return dict(self)


class Networks(tuple[Network, ...]):
    def longest_prefix(self, client: str) -> int:
        """Of the networks that hold this IP address; -1 if none does, or it is no address."""
        return next((network.prefixlen for network in self._holding(client)), -1)

    def matching(self, clients: Iterable[str]) -> set[Network]:
        return {network for client in clients for network in self._holding(client)}

    def _holding(self, client: str) -> Iterator[Network]:
        try:
            address = ipaddress.ip_address(client)
        except ValueError:
            return
        address = getattr(address, "ipv4_mapped", None) or address
        number, bits = int(address), address.max_prefixlen
        for (version, length), networks in self._longest_first:
            if version == address.version and (prefix := number >> (bits - length)) in networks:
                yield networks[prefix]

    @cached_property
    def _longest_first(self) -> list[tuple[tuple[int, int], dict[int, Network]]]:
        by_prefix: defaultdict[tuple[int, int], dict[int, Network]] = defaultdict(dict)
        for network in self:
            host_bits = network.max_prefixlen - network.prefixlen
            prefix = int(network.network_address) >> host_bits
            by_prefix[network.version, network.prefixlen][prefix] = network
        return sorted(by_prefix.items(), reverse=True)
