"""A mail site to break: one daemon, a Postfix in each of the four modes, and a next hop.

Mail goes through one of the Postfixes, or straight to a front end, where the sender sees our own
replies. The proxy re-injects into Postfix, as the shipped snippets have it, unless told not to.
For LMTP, the next hop stands in for Dovecot, and the two recipients get different headers.
"""

import contextlib
import re
import time

from tests.faults import disk
from tests.faults.ledger import RECIPIENTS, Ledger
from tests.faults.next_hop import NextHop
from tests.faults.senders import Load, Sender
from tests.faults.straight import LmtpSender, MilterSender, SpamdSender
from tests.faults.teacher import Teacher
from tests.support.daemon import Daemon, free_port, wait_until
from tests.support.lmtp import postfix_with_lmtp
from tests.support.postfix import MODES, Postfix

THROUGH_POSTFIX = (*MODES, "lmtp")
ROUTES = ("direct", *THROUGH_POSTFIX)
"""Those that begin with SMTP. `direct` leads to the proxy."""
STRAIGHT = {
    "direct": ("proxy", Sender),
    "direct-milter": ("milter", MilterSender),
    "direct-lmtp": ("lmtp", LmtpSender),
    "direct-spamd": ("spamd", SpamdSender),
}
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
    "lmtp_line_length_limit": "0",  # Or Postfix folds long lines, and a body seems altered.
    "notify_classes": "",  # Reports to the postmaster would be strays.
}


class _WatchedDaemon(Daemon):
    def metric(self, name, **labels):
        """Faults poll this, and parsing the whole page would take the CPU from the mail."""
        lines = re.findall(rf"(?m)^{name}(\{{.*\}})? (\S+)$", self.get("/metrics"))
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(float(value) for has, value in lines if all(each in has for each in wanted))


class Rig:
    def __init__(self, folder, ledger=None, *, reinjects=True):
        self._reinjects = reinjects
        self.ledger = ledger or Ledger()
        self.next_hop = NextHop(self.ledger)
        self.daemon = _WatchedDaemon(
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
        self._senders = []
        self.has_own_disk = False

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.next_hop)
            for mode in MODES:
                port = self.daemon.ports["milter" if mode == "milter" else "proxy"]
                postfix = Postfix(mode, port, self.next_hop.port, **_POSTFIX_SETTINGS)
                self.postfixes[mode] = stack.enter_context(postfix)
            self.daemon.ports["lmtp"] = free_port()
            lmtp = f"127.0.0.1:{self.daemon.ports['lmtp']}"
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
        postfix = self.postfixes["after-queue"].reinject_address
        relay = postfix if self._reinjects else self.next_hop.address
        return {"relay": relay, "relay_timeout": "80s"}

    def port(self, route):
        if route in STRAIGHT:
            return self.daemon.ports[STRAIGHT[route][0]]
        return self.postfixes[route].port

    def load(self, mail, routes=ROUTES):
        """On each route, every other sender keeps its connection open."""
        senders = [
            (route, self._sender(route, keep_open=number % 2 == 0))
            for route in routes
            for number in range(SENDERS_PER_ROUTE)
        ]
        self._senders += senders
        return Load(self.ledger, mail, senders)

    def _sender(self, route, keep_open):
        kind = STRAIGHT[route][1] if route in STRAIGHT else Sender
        return kind(self.port(route), keep_open=keep_open)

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
