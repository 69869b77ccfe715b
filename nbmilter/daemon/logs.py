"""One line per event on standard error, as `key=value` text or as JSON.

Values may come from a message. They are quoted and escaped, so they cannot forge a line or a field.

Mail never waits for the log, be it a pipe that nobody reads or a file on a hung disk. Standard
error is shared with whoever started us, so it cannot be made non-blocking. A pipe of our own, which
is, takes its place in every process, and so covers tracebacks and libraries too. One thread of the
supervisor copies from there, and only that thread ever waits. A line that finds the pipe full is
dropped and counted.
"""

import atexit
import functools
import json
import os
import re
import select
import threading
import time
from collections.abc import Callable

from nbmilter.config.schema import LogSettings
from nbmilter.daemon.counters import ERRORS, LOG_LINES_DROPPED, CounterRow
from nbmilter.frontends.service import ErrorKind

STDERR = 2
_PRIORITIES = {"debug": 7, "info": 6, "warning": 4, "error": 3}
"""Syslog's, by level."""
_level_of = re.compile(rb'(?:\S+Z |\{"time": "\S+", "level": ")(debug|info|warning)\b').match
_FLUSH_SECONDS = 2
_needs_no_quotes = re.compile(r"[!#-<>-\[\]-~]+").fullmatch
_LONGEST_VALUE = 1000


class Log:
    def __init__(self, settings: LogSettings, row: CounterRow | None = None) -> None:
        self.settings = settings
        self._row = row

    def info(self, event: str, **fields: object) -> None:
        self._write("info", event, fields)

    def warning(self, event: str, **fields: object) -> None:
        self._write("warning", event, fields)

    def error(self, event: str, **fields: object) -> None:
        self._write("error", event, fields)

    def fault(self, kind: ErrorKind, detail: str) -> None:
        if self._row:
            self._row.count(ERRORS, kind)
        self.error("fault", kind=kind, detail=detail)

    def count_dropped(self) -> None:
        if self._row:
            self._row.count(LOG_LINES_DROPPED)

    def _write(self, level: str, event: str, fields: dict[str, object]) -> None:
        if _PRIORITIES[level] > _PRIORITIES[self.settings.level]:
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


def fill_closed_streams() -> None:
    """Otherwise the next file opened would become standard error, and get the log."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= STDERR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def unblock_stderr(count_dropped: Callable[[], None] = lambda: None) -> None:
    """For the rest of this process's life. Lines for systemd's journal also get their priority."""
    outside, has_priorities = os.dup(STDERR), is_journal(STDERR)
    source, inlet = os.pipe()
    os.set_blocking(inlet, False)
    _replace_stderr(inlet)

    def copy_lines() -> None:
        with os.fdopen(source, "rb") as lines:
            for line in lines:
                try:
                    _write_all(outside, _with_priority(line) if has_priorities else line)
                except OSError:
                    count_dropped()

    def flush() -> None:
        _replace_stderr(os.open(os.devnull, os.O_WRONLY))
        copier.join(_FLUSH_SECONDS)

    copier = threading.Thread(target=copy_lines, daemon=True)
    copier.start()
    atexit.register(flush)


def is_journal(descriptor: int) -> bool:
    """The variable alone proves nothing, since a process whose output is redirected inherits it."""
    stream = os.fstat(descriptor)
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


def _with_priority(line: bytes) -> bytes:
    """The journal takes the prefix off. A line that is no event, as in a traceback, is an error."""
    level = _level_of(line)
    return b"<%d>%s" % (_PRIORITIES[level[1].decode() if level else "error"], line)


def _replace_stderr(descriptor: int) -> None:
    os.dup2(descriptor, STDERR)
    os.close(descriptor)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # Another of its owners made it non-blocking.
            select.select([], [descriptor], [])
