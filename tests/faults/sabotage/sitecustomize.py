"""Python imports this at start when its folder is on PYTHONPATH. It breaks a daemon from within.

There is no `os.memfd_create`, the supervisor has less patience, and a message's X-Sabotage field
says what scoring it does. With HUNG_DISK set, a write to the file `log` never returns.
"""

import os
import signal
import sys
import time
from pathlib import Path

vars(os).pop("memfd_create", None)

if "HUNG_DISK" in os.environ:
    _write = os.write

    def _hanging(descriptor, data):
        if Path(f"/proc/self/fd/{descriptor}").readlink().name == "log":
            time.sleep(3600)
        return _write(descriptor, data)

    os.write = _hanging

if "serve" in sys.orig_argv:
    from nbmilter.daemon import children, logs, reloading

    children._HUNG_SECONDS["worker"] = 2
    reloading._OVERDUE_SECONDS = logs._FLUSH_SECONDS = 0.3

if "nbmilter.daemon.worker" in sys.orig_argv:
    from nbmilter.scanner import Scanner

    _EFFECTS = {
        b"exit": lambda: os._exit(70),
        b"kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
        b"hang": lambda: time.sleep(60),
        b"slow": lambda: time.sleep(0.4),
        b"shout": lambda: print("a traceback\n" * 20_000, file=sys.stderr),
    }
    _scan = Scanner.scan

    def _sabotaged(self, raw, envelope):
        for name, effect in _EFFECTS.items():
            if b"X-Sabotage: " + name in raw:
                effect()
        return _scan(self, raw, envelope)

    Scanner.scan = _sabotaged
