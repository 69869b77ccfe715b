"""A mail site to break: one daemon, a Postfix in each of the four modes, and a next hop.

Mail takes one of five routes: through one of the Postfixes, or `direct` to the proxy, where the
sender sees our own replies. The proxy re-injects into Postfix, as the shipped snippets have it.
For LMTP, the next hop stands in for Dovecot, and the two recipients get different headers.
"""

import contextlib
import time

from tests.faults import disk
from tests.faults.ledger import RECIPIENTS, Ledger
from tests.faults.next_hop import NextHop
from tests.faults.senders import Load, Sender
from tests.faults.teacher import Teacher
from tests.support.daemon import Daemon, free_port, wait_until
from tests.support.lmtp import postfix_with_lmtp
from tests.support.postfix import MODES, Postfix

ROUTES = ("direct", *MODES, "lmtp")
WORKERS = 2
SENDERS_PER_ROUTE = 2
# The after-queue snippet lets Postfix open ten connections to the proxy.
MOST_IN_THE_PROXY = 10 + 2 * SENDERS_PER_ROUTE
MOST_IN_LMTP = 20
QUARANTINED_DOMAIN = "held.example.org"

_POSTFIX_SETTINGS = {
    "minimal_backoff_time": "1s",
    "maximal_backoff_time": "2s",
    "queue_run_delay": "1s",
    "notify_classes": "",  # Reports to the postmaster would be strays.
}


class Rig:
    def __init__(self, folder):
        self.ledger = Ledger()
        self.next_hop = NextHop(self.ledger)
        self.daemon = Daemon(
            folder,
            workers=WORKERS,
            spamd={"allow_learn": True},
            recipients={
                QUARANTINED_DOMAIN: {"thresholds": {"quarantine": 0.99}},
                RECIPIENTS[1]: {"thresholds": {"tag": 0.98}},
            },
        )
        self.teacher = Teacher(self.daemon.ports["spamd"])
        self.postfixes = {}
        self.has_own_disk = False

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.next_hop)
            for mode in MODES:
                port = self.daemon.ports["milter" if mode == "milter" else "proxy"]
                postfix = Postfix(mode, port, self.next_hop.port, **_POSTFIX_SETTINGS)
                self.postfixes[mode] = stack.enter_context(postfix)
            lmtp = f"127.0.0.1:{free_port()}"
            postfix = postfix_with_lmtp(lmtp, None, None, self.next_hop.port, **_POSTFIX_SETTINGS)
            self.postfixes["lmtp"] = stack.enter_context(postfix)
            self.has_own_disk = stack.enter_context(disk.own_filesystem(self.daemon.state_dir))
            self.daemon.configure(
                proxy=self._usual_relay(), lmtp={"listen": lmtp, "relay": self.next_hop.address}
            )
            stack.enter_context(self.daemon)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _usual_relay(self):
        return {"relay": self.postfixes["after-queue"].reinject_address, "relay_timeout": "80s"}

    def port(self, route):
        return self.daemon.ports["proxy"] if route == "direct" else self.postfixes[route].port

    def load(self, mail, routes=ROUTES):
        """On each route, every other sender keeps its connection open."""
        self._senders = [
            (route, Sender(self.port(route), keep_open=number % 2 == 0))
            for route in routes
            for number in range(SENDERS_PER_ROUTE)
        ]
        return Load(self.ledger, mail, self._senders)

    def setbacks(self):
        """Failed attempts on the routes where the sender waits for the proxy's reply."""
        waiting = ("direct", "before-queue")
        return sum(sender.setbacks for route, sender in self._senders if route in waiting)

    def start_afresh(self):
        self.ledger = self.next_hop.ledger = Ledger()
        self.teacher.acknowledged.clear()

    @contextlib.contextmanager
    def exposed_to_next_hop(self, relay_timeout="80s"):
        """Have the proxy relay to the next hop itself, with no Postfix queue to shield it."""
        self.daemon.configure(
            proxy={"relay": self.next_hop.address, "relay_timeout": relay_timeout},
            lmtp={"relay_timeout": relay_timeout},
        )
        try:
            yield
        finally:
            self.daemon.configure(proxy=self._usual_relay(), lmtp={"relay_timeout": "80s"})

    def backlog(self):
        return sum(len(postfix.queued()) for postfix in self.postfixes.values())

    def wait_until_recovered(self):
        """Every worker is up, and a new lesson is acknowledged and goes live."""
        daemon = self.daemon
        wait_until(daemon.healthy, "/healthz", seconds=60)
        wait_until(lambda: daemon.metric("nbmilter_workers") == WORKERS, "all workers", seconds=60)
        version = daemon.metric("nbmilter_model_version")
        wait_until(self.teacher.teach_one, "a lesson to be acknowledged", seconds=60)
        wait_until(lambda: daemon.metric("nbmilter_model_version") > version, "a new model", 60)

    def wait_until_delivered(self, seconds=60):
        deadline = time.monotonic() + seconds
        # A file that moves between queues can escape one look.
        while self.backlog() or self.backlog():
            assert time.monotonic() < deadline, f"{self.backlog()} messages are stuck in Postfix"
            for postfix in self.postfixes.values():
                # Postfix parks a file that it found locked in `incoming`, for up to five minutes.
                if postfix.queued("deferred", "incoming"):
                    postfix.flush()
            time.sleep(0.1)
