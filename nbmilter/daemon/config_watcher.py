"""Notices an edited config file, and decides whether it is fit to go live.

`check-config` asks the same question here, so it and a reload cannot disagree.
"""

import dataclasses
import importlib.util
import re
import time
from pathlib import Path
from typing import Any

from nbmilter.classifiers import registry
from nbmilter.config.loader import (
    ConfigError,
    parse_config,
    read_config_text,
    schema_keys,
    written_keys,
)
from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.store.files import FileState, file_state

_QUIET_SECONDS = 0.3
_PATIENCE_SECONDS = 5


class MaybeUnfinished(ConfigError):
    """Cut short at the end of a line, or shortened on purpose: only time can tell."""


class ConfigWatcher:
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._seen: FileState = None
        self._read_at: float | None = None
        self._doubted: FileState = None
        self._text = ""
        self._inode: int | None = None
        self._keys: set[str] = set()

    def has_new_version(self) -> bool:
        """True when the file has changed and then been left alone for long enough."""
        state = file_state(self.path) if self.path else None
        if state != self._seen:
            self._seen, self._read_at = state, time.monotonic() + _QUIET_SECONDS
        return self._read_at is not None and time.monotonic() >= self._read_at

    @property
    def has_just_changed(self) -> bool:
        """The file may still be being written."""
        return self._read_at is not None

    def read(self, *, is_requested: bool, is_start: bool = False) -> tuple[Config, list[str]]:
        """The config, and the keys that went back to their defaults. Raises UserError.

        At the start there is no earlier config to fall back on, so one with `doubts` is taken.
        """
        if self.path is None:
            return Config(), []
        self._seen, self._read_at = file_state(self.path), None
        text = read_config_text(self.path)
        config, keys = parse_config(text, self.path), written_keys(text, self.path)
        if not keys and not re.search(r"(?m)^[^#\n]*\{\s*\}", text):
            doubt = f"{self.path}: the file is empty; write {{}} to ask for the defaults"
            config = dataclasses.replace(config, doubts=(doubt,))
        if config.doubts and not is_start:
            raise ConfigError("; ".join(config.doubts))
        _check_runnable(config)
        inode = self._seen[0] if self._seen else None
        if not is_requested:
            self._check_whole(text, keys, is_in_place=inode == self._inode)
        dropped = sorted(self._keys - keys)
        self._text, self._inode, self._keys = text, inode, keys
        return config, dropped

    def _check_whole(self, text: str, keys: set[str], is_in_place: bool) -> None:
        lost = self._keys - keys
        is_prefix = self._text.startswith(text) and bool(self._text[len(text) :].strip())
        if self._text.endswith("\n") and not text.endswith("\n") and (lost or is_prefix):
            raise ConfigError(
                f"{self.path}: the file looks half-written, as it stops in the middle of a line; "
                "end the line, or reload with SIGHUP"
            )
        had, has = (any("thresholds." in key for key in each) for each in (self._keys, keys))
        is_doubtful = is_in_place and lost and (is_prefix or (had and not has))
        if is_doubtful and self._doubted != self._seen:
            self._doubted, self._read_at = self._seen, time.monotonic() + _PATIENCE_SECONDS
            raise MaybeUnfinished(
                f"{self.path}: the file may be half-written, as it lacks "
                f"{', '.join(sorted(lost))}; "
                f"it goes live in {_PATIENCE_SECONDS} seconds unless it changes"
            )


def _check_runnable(config: Config) -> None:
    """What a valid config also needs from this installation."""
    registry.check_available(config.model)
    if config.shadow.sample:
        registry.check_available(config.shadow)
    if config.cluster.url and importlib.util.find_spec("redis") is None:
        raise UserError("cluster.url needs the redis package; install nbmilter's `redis` extra")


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
