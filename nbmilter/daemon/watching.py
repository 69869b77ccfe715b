"""Notices an edited config file, and decides whether it is fit to go live."""

import dataclasses
import time
from pathlib import Path
from typing import Any

from nbmilter.config.loader import (
    ConfigError,
    parse_config,
    read_config_text,
    schema_keys,
    written_keys,
)
from nbmilter.config.schema import Config
from nbmilter.store.files import FileState, file_state

_SETTLE_SECONDS = 0.3


class ConfigWatcher:
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._seen: FileState = None
        self._changed_at: float | None = None
        self._text = ""
        self._inode: int | None = None
        self._keys: set[str] = set()

    def has_new_version(self) -> bool:
        """True once, when the file has changed and then been left alone for a moment."""
        state = file_state(self.path) if self.path else None
        if state != self._seen:
            self._seen, self._changed_at = state, time.monotonic()
        elif self._changed_at and time.monotonic() - self._changed_at >= _SETTLE_SECONDS:
            self._changed_at = None
            return True
        return False

    def read(self, *, is_requested: bool) -> tuple[Config, list[str]]:
        """The config, and the keys that went back to their defaults. Raises ConfigError."""
        if self.path is None:
            return Config(), []
        self._seen, self._changed_at = file_state(self.path), None
        text = read_config_text(self.path)
        config, keys = parse_config(text, self.path), written_keys(text, self.path)
        inode = self._seen[0] if self._seen else None
        if self._keys and not keys and "{}" not in text:
            raise ConfigError(f"{self.path}: the file is empty; write {{}} to ask for the defaults")
        if not is_requested and inode == self._inode and self._looks_cut_short(text, keys):
            raise ConfigError(
                f"{self.path}: the file looks half-written, as it ends before thresholds that it "
                "had; finish it or, if it is meant so, reload with SIGHUP"
            )
        dropped = sorted(self._keys - keys)
        self._text, self._inode, self._keys = text, inode, keys
        return config, dropped

    def _looks_cut_short(self, text: str, keys: set[str]) -> bool:
        """Only a file that is written in place can be: one that is renamed there is whole."""
        had, has = ({key for key in each if "thresholds." in key} for each in (self._keys, keys))
        is_prefix = self._text.startswith(text) and bool(self._text[len(text) :].strip())
        ends_mid_line = self._text.endswith("\n") and not text.endswith("\n")
        if had - has:
            return is_prefix or ends_mid_line or not has
        return bool(had) and is_prefix and ends_mid_line


def keep_fixed_keys(running: Config, edited: Config) -> tuple[Config, list[str]]:
    """The edited config, but with the running value of each key that needs a restart."""
    was = {name: value for name, _, value in schema_keys(running)}
    waiting = [
        name for name, key, value in schema_keys(edited) if key.needs_restart and value != was[name]
    ]
    for name in waiting:
        edited = _with(edited, name, was[name])
    return edited, waiting


def _with(section: Any, dotted: str, value: object) -> Any:
    name, _, rest = dotted.partition(".")
    inner = _with(getattr(section, name), rest, value) if rest else value
    return dataclasses.replace(section, **{name: inner})
