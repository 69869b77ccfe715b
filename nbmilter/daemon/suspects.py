"""Remembers the messages that workers died of, so that their retries are delivered unscored.

The list is kept on disk, since a sender retries for days. Another release starts a new one, as it
may have mended the fault.
"""

import contextlib
import json
import threading
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import xxhash

from nbmilter.message.header import header_end
from nbmilter.store.files import replacing_state

FILE_NAME = "suspects.json"
_MOST_REMEMBERED = 1000
_STABLE_FIELDS = (b"From:", b"Subject:")


def fingerprint(raw: bytes) -> int:
    """The same on every retry, and in the quarantine, whatever fields are put on top.

    Never 0, and exact as a float.
    """
    body_at = header_end(raw)
    digest = xxhash.xxh3_64(memoryview(raw)[body_at:])
    for name in _STABLE_FIELDS:
        start = 0 if raw.startswith(name) else raw.find(b"\n" + name, 0, body_at) + 1
        if raw.startswith(name, start):
            digest.update(raw[start : raw.find(b"\n", start)])
    return digest.intdigest() >> 12 | 1


class Suspects:
    def __init__(self, state_dir: Path, on_fault: Callable[[str], None]) -> None:
        self._path, self._release = state_dir / FILE_NAME, version("nbmilter")
        self._on_fault = on_fault
        self._saver: threading.Thread | None = None
        self._is_harmful: dict[int, bool] = {}
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            saved = json.loads(self._path.read_bytes())[self._release]
            self._is_harmful = {int(message): bool(is_harmful) for message, is_harmful in saved}

    def accuse(self, message: int, *, may_be_chance: bool) -> None:
        """What may be chance must happen twice, or any `kill -9` would let a spam through."""
        is_repeat = self._is_harmful.pop(message, None) is not None
        self._is_harmful[message] = is_repeat or not may_be_chance
        if len(self._is_harmful) > _MOST_REMEMBERED:
            del self._is_harmful[next(iter(self._is_harmful))]
        # In a thread, because a hung disk may be what the worker died of.
        content = json.dumps({self._release: list(self._is_harmful.items())}).encode()
        self._saver = threading.Thread(target=self._save, args=(self._saver, content), daemon=True)
        self._saver.start()

    def wait_until_saved(self, seconds: float) -> None:
        if self._saver:
            self._saver.join(seconds)

    def _save(self, earlier: threading.Thread | None, content: bytes) -> None:
        if earlier:
            earlier.join()
        try:
            with replacing_state(self._path) as file:
                file.write(content)
        except OSError as error:
            self._on_fault(f"harmful messages will be forgotten at a restart: {error}")

    @property
    def harmful(self) -> frozenset[int]:
        return frozenset(message for message, is_harmful in self._is_harmful.items() if is_harmful)
