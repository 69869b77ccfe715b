"""The front ends under uvloop in a thread, on a service that a test can steer and break."""

import asyncio
import dataclasses
import socket
import threading

import uvloop
import yaml

from nbmilter import policy
from nbmilter.config.loader import parse_config
from nbmilter.frontends.listener import Capacity
from nbmilter.frontends.lmtp import LmtpFrontend
from nbmilter.frontends.milter import MilterFrontend
from nbmilter.frontends.proxy import ProxyFrontend
from nbmilter.frontends.spamd import SpamdFrontend
from nbmilter.scanner import Scan
from tests.support.daemon import merged, wait_until

HAM = b"From: a@example.net\r\nSubject: lunch\r\n\r\nAt noon?\r\n"
SPAM = b"From: a@example.net\r\nSubject: offer\r\n\r\nWin the jackpot\r\n"


class Frontends:
    """Is their FilterService too: mail that holds "jackpot" is spam, and all else is ham."""

    def __init__(self, folder, relay, new_loop=uvloop.new_event_loop):
        self.reset(folder, relay)
        self.capacity = Capacity(self)
        self.ports, self.listeners = {}, []
        self._loop = new_loop()
        self._loop.set_exception_handler(lambda _, context: self._crashes.append(context))
        self._crashes = []
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        for kind in (ProxyFrontend, MilterFrontend, SpamdFrontend):
            listener = socket.create_server(("127.0.0.1", 0))
            self.ports[kind.name] = listener.getsockname()[1]
            self.serve(kind, listener)
        return self

    def __exit__(self, *_):
        self.drain(0).result(10)
        self.wait_until_idle()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        assert self._crashes == []

    def serve(self, kind, listener):
        self.listeners.append(kind(self, self.capacity))
        asyncio.run_coroutine_threadsafe(self.listeners[-1].start(listener), self._loop).result()

    def serve_lmtp(self, dovecot):
        listener = socket.create_server(("127.0.0.1", 0))
        self.ports["lmtp"] = port = listener.getsockname()[1]
        self.configure(lmtp={"listen": f"127.0.0.1:{port}", "relay": dovecot})
        self.serve(LmtpFrontend, listener)
        return port

    def drain(self, seconds):
        """A future."""

        async def drain_all():
            await asyncio.gather(*(frontend.drain(seconds) for frontend in self.listeners))

        return asyncio.run_coroutine_threadsafe(drain_all(), self._loop)

    def wait_until_idle(self):
        capacity = self.capacity
        wait_until(lambda: (capacity.connections, capacity.bytes_held) == (0, 0), "no clients", 10)

    def reset(self, folder, relay):
        self.folder = folder
        self.scanned, self.records, self.errors, self.lessons = [], [], [], []
        self.copies = []
        self.treatments = []
        self.scans_fail = False
        self._settings = {"state_dir": "state", "proxy": {"relay": relay}}
        self.configure()

    def configure(self, **changes):
        self._settings = merged(self._settings, changes)
        self.config = parse_config(yaml.safe_dump(self._settings), self.folder / "nbmilter.yaml")

    @property
    def error_kinds(self):
        return [kind for kind, _ in self.errors]

    def wait_for_records(self, count=1):
        wait_until(lambda: len(self.records) >= count, "the message to be recorded", 10)
        return self.records

    def scan(self, raw, envelope):
        self.scanned.append((raw, envelope))
        if self.scans_fail:
            return Scan(policy.failed(self.config, "7"), len(raw))
        log_odds = 6.0 if b"jackpot" in raw else -6.0
        return Scan(policy.decide(self.config, envelope, log_odds, "7"), len(raw))

    def record(self, frontend, scan, envelope, next_queue_id=None):
        self.records.append((frontend, scan.verdict.action, envelope, next_queue_id))

    def verdict_for(self, scan, envelope, recipient):
        if scan.verdict.category in ("error", "skipped"):
            return scan.verdict
        alone = dataclasses.replace(envelope, recipients=(recipient,))
        log_odds = 6.0 if b"jackpot" in self.scanned[-1][0] else -6.0
        return policy.decide(self.config, alone, log_odds, "7")

    def record_copy(self, scan, envelope, recipient, verdict):
        self.copies.append((recipient, verdict.action))

    def remember(self, frontend, scan, envelope, treatments, is_continuation):
        self.treatments += [(each.recipient, each.fate) for each in treatments]

    async def watch_account(self, scan, envelope):
        return False

    def report_error(self, kind, detail):
        self.errors.append((kind, detail))

    async def teach(self, raw, is_spam, user):
        is_new = (raw, is_spam, user) not in self.lessons
        self.lessons.append((raw, is_spam, user))
        return is_new


def without_our_headers(message):
    """The message below the X-Spam lines at its top, of which there must be some."""
    assert message.startswith(b"X-Spam-")
    while message.startswith(b"X-Spam-"):
        message = message.partition(b"\n")[2]
    return message
