"""Python imports this at start when its folder is on PYTHONPATH. It breaks a daemon from within.

There is no `os.memfd_create`, the supervisor has less patience, and a message's X-Sabotage field
says what scoring it does.
"""

import os
import signal
import sys
import time

vars(os).pop("memfd_create", None)

if "serve" in sys.orig_argv:
    from nbmilter.daemon import children, rollout, stderr

    children._HUNG_SECONDS["worker"] = 2
    rollout._OVERDUE_SECONDS = stderr._FLUSH_SECONDS = 0.3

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
