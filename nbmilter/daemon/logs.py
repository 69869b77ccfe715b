"""One line per event on standard error, as `key=value` text or as JSON.

Values may come from a message. They are quoted and escaped, so they cannot forge a line or a field.
"""

import json
import os
import re
import sys
import time
from contextlib import suppress

from nbmilter.config.schema import LogSettings

_LEVELS = {"debug": 0, "info": 1, "warning": 2, "error": 3}
_needs_no_quotes = re.compile(r"[!#-<>-\[\]-~]+").fullmatch
_LONGEST_VALUE = 1000


class Log:
    def __init__(self, settings: LogSettings) -> None:
        self.settings = settings

    def info(self, event: str, **fields: object) -> None:
        self._write("info", event, fields)

    def warning(self, event: str, **fields: object) -> None:
        self._write("warning", event, fields)

    def error(self, event: str, **fields: object) -> None:
        self._write("error", event, fields)

    def _write(self, level: str, event: str, fields: dict[str, object]) -> None:
        if _LEVELS[level] < _LEVELS[self.settings.level]:
            return
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        shown = {
            name: value[:_LONGEST_VALUE] if isinstance(value, str) else value
            for name, value in fields.items()
            if value is not None
        }
        if self.settings.format == "json":
            line = json.dumps({"time": now, "level": level, "event": event, **shown}, default=str)
        else:
            pairs = (f"{name}={_quoted(str(value))}" for name, value in shown.items())
            line = " ".join([now, level, event, *pairs])
        # One write keeps the lines of several processes apart. A full log must not stop mail.
        with suppress(OSError):
            os.write(sys.stderr.fileno(), f"{line}\n".encode())


def _quoted(text: str) -> str:
    return text if _needs_no_quotes(text) else json.dumps(text)
