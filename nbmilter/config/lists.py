"""The lists of a configuration: tuples whose look-up costs the same however long they are.

Like `tuple` itself, each returns an instance of its own kind unchanged, so its index is built once.
"""

import ipaddress
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Self, TypeVar

from nbmilter.config.values import Network

T = TypeVar("T")


class _Indexed(tuple[T, ...]):
    def __new__(cls, items: Iterable[T] = ()) -> Self:
        return items if isinstance(items, cls) else super().__new__(cls, items)


class Patterns(_Indexed[str]):
    """Addresses and domains."""

    def __contains__(self, pattern: object) -> bool:
        return pattern in self._members

    @cached_property
    def _members(self) -> frozenset[str]:
        return frozenset(self)


class Logins(_Indexed[tuple[str, str]]):
    """Pairs of a login name and its address."""

    @cached_property
    def addresses(self) -> dict[str, str]:
        return dict(self)


class Networks(_Indexed[Network]):
    def longest_prefix(self, client: str) -> int:
        """Of the networks that hold this IP address; -1 if none does, or it is no address."""
        try:
            address = ipaddress.ip_address(client)
        except ValueError:
            return -1
        address = getattr(address, "ipv4_mapped", None) or address
        number, bits = int(address), address.max_prefixlen
        for (version, length), prefixes in self._longest_first:
            if version == address.version and number >> (bits - length) in prefixes:
                return length
        return -1

    @cached_property
    def _longest_first(self) -> list[tuple[tuple[int, int], set[int]]]:
        prefixes: defaultdict[tuple[int, int], set[int]] = defaultdict(set)
        for network in self:
            host_bits = network.max_prefixlen - network.prefixlen
            prefix = int(network.network_address) >> host_bits
            prefixes[network.version, network.prefixlen].add(prefix)
        return sorted(prefixes.items(), reverse=True)
