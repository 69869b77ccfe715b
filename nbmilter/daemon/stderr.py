"""Keeps a standard error that nobody reads from stopping the daemon.

Ours is shared with whoever started us, so it cannot be made non-blocking. A pipe of our own, which
is, takes its place in every process, and so covers tracebacks and libraries too. One thread of the
supervisor copies from there, and only that thread ever waits.
"""

import atexit
import os
import select
import stat
import threading
from collections.abc import Callable

STDERR = 2
_FLUSH_SECONDS = 2


def fill_closed_streams() -> None:
    """Otherwise the next file opened would become standard error, and get the log."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= STDERR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def unblock_stderr(count_dropped: Callable[[], None]) -> None:
    """For the rest of this process's life. A plain file waits for no reader, and is left alone."""
    if stat.S_ISREG(os.fstat(STDERR).st_mode):
        return
    outside = os.dup(STDERR)
    source, inlet = os.pipe()
    os.set_blocking(inlet, False)
    _replace_stderr(inlet)

    def copy_lines() -> None:
        with os.fdopen(source, "rb") as lines:
            for line in lines:
                try:
                    _write_all(outside, line)
                except OSError:
                    count_dropped()

    def flush() -> None:
        _replace_stderr(os.open(os.devnull, os.O_WRONLY))
        copier.join(_FLUSH_SECONDS)

    copier = threading.Thread(target=copy_lines, daemon=True)
    copier.start()
    atexit.register(flush)


def _replace_stderr(descriptor: int) -> None:
    os.dup2(descriptor, STDERR)
    os.close(descriptor)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # Another of its owners made it non-blocking.
            select.select([], [descriptor], [])
