"""One line per event on standard error, as `key=value` text or as JSON.

Values may come from a message. They are quoted and escaped, so they cannot forge a line or a field.
A line that standard error will not take is dropped and counted: see `stderr.py`.
"""

import functools
import json
import os
import re
import select
import time

from nbmilter.config.schema import LogSettings
from nbmilter.daemon.counters import LOG_LINES_DROPPED, Row
from nbmilter.daemon.stderr import STDERR

_LEVELS = {"debug": 0, "info": 1, "warning": 2, "error": 3}
_needs_no_quotes = re.compile(r"[!#-<>-\[\]-~]+").fullmatch
_LONGEST_VALUE = 1000


class Log:
    def __init__(self, settings: LogSettings, row: Row | None = None) -> None:
        self.settings = settings
        self._row = row

    def info(self, event: str, **fields: object) -> None:
        self._write("info", event, fields)

    def warning(self, event: str, **fields: object) -> None:
        self._write("warning", event, fields)

    def error(self, event: str, **fields: object) -> None:
        self._write("error", event, fields)

    def count_dropped(self) -> None:
        if self._row:
            self._row.count(LOG_LINES_DROPPED)

    def _write(self, level: str, event: str, fields: dict[str, object]) -> None:
        if _LEVELS[level] < _LEVELS[self.settings.level]:
            return
        # A pipe takes a write of this size whole or not at all, so lines are never cut or mixed.
        longest = _LONGEST_VALUE
        while len(line := self._line(level, event, fields, longest)) > select.PIPE_BUF and longest:
            longest //= 2
        try:
            os.write(STDERR, line)
        except OSError:
            self.count_dropped()

    def _line(self, level: str, event: str, fields: dict[str, object], longest: int) -> bytes:
        now = _timestamp(int(time.time()))
        shown = {
            name: value[:longest] if isinstance(value, str) else value
            for name, value in fields.items()
            if value is not None
        }
        if self.settings.format == "json":
            line = json.dumps({"time": now, "level": level, "event": event, **shown}, default=str)
        else:
            pairs = [
                f"{name}={text if _needs_no_quotes(text) else json.dumps(text)}"
                for name, text in zip(shown, map(str, shown.values()), strict=True)
            ]
            line = " ".join([now, level, event, *pairs])
        return f"{line}\n".encode()


@functools.lru_cache(maxsize=1)
def _timestamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))
