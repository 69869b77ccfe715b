"""Held mail, read and scored again by all that the site has learned since.

Rules hold mail that cannot be scanned. So this may fail here too, and a message that has ended a
worker would end the console.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import TypeVar

from nbmilter.config.schema import Config
from nbmilter.daemon.suspects import Suspects, fingerprint
from nbmilter.learning.builder import current_scanner
from nbmilter.message.document import Message
from nbmilter.policy import Envelope
from nbmilter.reading.reader import read_message
from nbmilter.scanner import Scan, Scanner, site_of
from nbmilter.store.quarantine import Held

T = TypeVar("T")


class Rescanner:
    """Its answers are None for a message that cannot be scanned."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._harmful = Suspects(config.state_dir, on_fault=lambda _: None).harmful

    def read(self, held: Held) -> Message | None:
        return self._attempt(held, lambda raw: read_message(raw, site_of(self._config)))

    def scan(self, held: Held, recipients: tuple[str, ...]) -> Scan | None:
        scanner = self._scanner  # A model that fails to load is not the message's fault.
        stored = held.envelope
        envelope = Envelope(stored.sender, recipients, stored.client)
        return self._attempt(held, lambda raw: scanner.scan(raw, envelope))

    @functools.cached_property
    def _scanner(self) -> Scanner:
        return current_scanner(self._config)

    def _attempt(self, held: Held, work: Callable[[bytes], T]) -> T | None:
        raw = held.read()
        with contextlib.suppress(Exception):
            if fingerprint(raw) not in self._harmful:
                return work(raw)
        return None
