"""Serves /metrics and /healthz, from threads of the supervisor."""

import contextlib
import itertools
import json
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from nbmilter.config.schema import Config
from nbmilter.daemon import counters
from nbmilter.daemon.children import Child
from nbmilter.daemon.counters import CounterTable
from nbmilter.errors import UserError
from nbmilter.operations.accounts import suspect_accounts
from nbmilter.store.model_info import ModelInfo
from nbmilter.store.records import TEACHERS

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"

MOST_CLIENTS = 32
_PAUSE_AFTER_FAULT_SECONDS = 0.1


@dataclass
class DaemonCondition:
    """What the supervisor knows of the daemon."""

    config: Config
    model: ModelInfo
    workers: Sequence[Child]
    model_bytes: int = 0
    is_serving: bool = False
    needs_restart: bool = False
    reload_is_good: dict[str, bool] = field(default_factory=lambda: {"config": True, "model": True})
    started: float = field(default_factory=time.monotonic)
    workers_behind: dict[str, int] = field(default_factory=dict)
    """By subject, how many have not taken the latest in good time."""

    @property
    def live_workers(self) -> int:
        return sum(worker.is_responsive for worker in self.workers)


def describe_lag(what: str, workers: int) -> str:
    return f"the latest {what} has not reached {workers} of the workers"


def health(condition: DaemonCondition) -> tuple[HTTPStatus, dict[str, object]]:
    """Healthy means that a message sent now would be scanned."""
    live, wanted = condition.live_workers, len(condition.workers)
    is_up = condition.is_serving and live > 0
    problems = [
        f"the last {what} reload failed"
        for what, is_good in condition.reload_is_good.items()
        if not is_good
    ]
    problems += [describe_lag(*lag) for lag in condition.workers_behind.items()]
    if live < wanted:
        problems.append(f"{live} of {wanted} workers respond")
    problems += model_problems(condition.model)
    status = "down" if not is_up else "degraded" if problems else "ok"
    report = {
        "status": status,
        "model": condition.model.name,
        "workers": live,
        "problems": problems,
    }
    return HTTPStatus.OK if is_up else HTTPStatus.SERVICE_UNAVAILABLE, dict(report)


class Metrics(Collector):
    def __init__(self, table: CounterTable, condition: DaemonCondition) -> None:
        self._table = table
        self._condition = condition

    def collect(self) -> Iterator[Metric]:
        yield from self._counters()
        yield from self._histograms()
        yield from model_metrics(self._condition.model)
        yield from self._state()
        with contextlib.suppress(UserError, OSError):  # The workers report a fault of that file.
            suspects = len(suspect_accounts(self._condition.config))
            yield gauge("suspect_accounts", "Accounts that seem stolen.", suspects)
        if self._condition.config.cluster.url:
            yield from self._cluster()
        if self._condition.config.console.url and self._condition.config.console.listen:
            yield from self._notices()

    def _counters(self) -> Iterator[Metric]:
        for counter in counters.COUNTERS:
            family = CounterMetricFamily(counter.name, counter.help, labels=counter.labels)
            for values in counter.values:
                family.add_metric(values, self._table.total(counter.name, *values))
            yield family

    def _histograms(self) -> Iterator[Metric]:
        for name, text, bounds in counters.HISTOGRAMS:
            edges = [*map(floatToGoString, bounds), "+Inf"]
            counts = (self._table.total(name, str(bucket)) for bucket in range(len(edges)))
            buckets = list(zip(edges, itertools.accumulate(counts), strict=True))
            yield HistogramMetricFamily(name, text, buckets, self._table.total(name, "sum"))

    def _state(self) -> Iterator[Metric]:
        condition = self._condition
        reloads = {
            what: int(is_good and what not in condition.workers_behind)
            for what, is_good in condition.reload_is_good.items()
        }
        yield labelled_gauge(
            "last_reload_successful", "0 if the last reload failed.", "what", reloads
        )
        yield gauge("model_size_bytes", "Memory that workers share.", condition.model_bytes)
        yield gauge("workers", "Workers that respond.", condition.live_workers)
        yield gauge("workers_configured", "Workers wanted.", len(condition.workers))
        yield gauge("restart_needed", "1 if an edit awaits a restart.", condition.needs_restart)

    def _notices(self) -> Iterator[Metric]:
        ran_at = self._table.total(*counters.NOTICES_RAN_AT)
        yield gauge("notices_last_run_timestamp_seconds", "When all due notices were out.", ran_at)
        requests = self._table.total(*counters.RELEASE_REQUESTS)
        yield gauge("release_requests", "Held copies that users have asked for.", requests)

    def _cluster(self) -> Iterator[Metric]:
        total = self._table.total
        lag = time.monotonic() - max(total(*counters.CLUSTER_SYNCED_AT), self._condition.started)
        yield gauge("cluster_lag_seconds", "Time since this server was last in step.", lag)
        yield gauge("cluster_connected", "1 if Redis answers.", total(*counters.CLUSTER_CONNECTED))
        pending = total(*counters.CLUSTER_PENDING)
        yield gauge("cluster_pending_lessons", "Changes that Redis does not have yet.", pending)


def serve_monitoring(
    listener: socket.socket, table: CounterTable, condition: DaemonCondition
) -> None:
    metrics = Metrics(table, condition)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            route = self.path.partition("?")[0]
            if route == "/metrics":
                self._answer(HTTPStatus.OK, _METRICS_TYPE, generate_latest(metrics))
            elif route == "/healthz":
                status, report = health(condition)
                self._answer(status, "application/json", json.dumps(report).encode() + b"\n")
            else:
                self._answer(HTTPStatus.NOT_FOUND, "text/plain", b"Try /metrics or /healthz\n")

        do_HEAD = do_GET

        def _answer(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    # It is never shut down, so it need not wake to look whether it should be.
    server = BoundedServer(listener, Handler)
    threading.Thread(target=server.serve_forever, args=[3600], daemon=True).start()


def model_metrics(info: ModelInfo) -> Iterator[Metric]:
    corrections = CounterMetricFamily(
        "nbmilter_corrections", "Single lessons that the model had wrong.", labels=["label"]
    )
    corrections.add_metric(["ham"], info.false_positives)
    corrections.add_metric(["spam"], info.false_negatives)
    yield corrections
    lessons = {"spam": info.spam_messages, "ham": info.ham_messages}
    yield labelled_gauge("model_messages", "The site's lessons in the model.", "label", lessons)
    yield gauge("model_timestamp_seconds", "When the model last changed.", info.created)
    yield gauge("model_version", "The version in service.", info.head.version)
    yield gauge("model_starter", "1 while the starter serves.", info.recipe.on_starter)
    yield from _teaching(info)


def _teaching(info: ModelInfo) -> Iterator[Metric]:
    votes = CounterMetricFamily("nbmilter_votes", "Votes cast here.", labels=["teacher", "label"])
    for labels in itertools.product(TEACHERS, ("ham", "spam")):
        votes.add_metric(labels, info.votes_cast.get(" ".join(labels), 0))
    yield votes
    health = info.health
    yield gauge("doubted_votes", "Lessons that get under half their weight.", info.doubted_votes)
    yield gauge("known_ham_tagged_ratio", "Of a sample of ham lessons.", health.ham_tagged)
    yield gauge("known_spam_missed_ratio", "Of a sample of spam lessons.", health.spam_missed)
    yield gauge("model_declined", "1 if too many of those are wrong.", health.needs_attention)
    causes: dict[str, int] = {teacher: teacher == health.suspect for teacher in TEACHERS}
    yield labelled_gauge("model_decline_cause", "1 for the likely cause.", "teacher", causes)
    yield gauge("expiry_waiting_lessons", "Lessons awaiting `model expire`.", health.expiry_waiting)


def model_problems(info: ModelInfo) -> list[str]:
    """Any of these makes /healthz say "degraded"."""
    problems = {
        "the model gets too many of its own lessons wrong; run `nbmilter doctor`": (
            info.health.has_declined
        ),
        "a new model was mended or held back; run `nbmilter doctor`": info.health.remedy,
        "a large expiry waits for `nbmilter model expire`": info.health.expiry_waiting,
    }
    return [text for text, is_so in problems.items() if is_so]


def gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"nbmilter_{name}", text, value)


def labelled_gauge(name: str, text: str, label: str, values: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(f"nbmilter_{name}", text, labels=[label])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family


class BoundedServer(ThreadingHTTPServer):
    """An HTTP server whose clients cannot use up the process's descriptors or threads.

    When it is full the oldest client makes room, so idle ones never keep a scraper out.
    """

    def __init__(self, listener: socket.socket, handler: type[BaseHTTPRequestHandler]) -> None:
        super().__init__(("", 0), handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self._clients: list[socket.socket] = []
        self._change = threading.Condition()

    def get_request(self) -> tuple[socket.socket, Any]:
        with self._change:
            if len(self._clients) >= MOST_CLIENTS:
                with contextlib.suppress(OSError):
                    self._clients[0].shutdown(socket.SHUT_RDWR)
                self._change.wait_for(lambda: len(self._clients) < MOST_CLIENTS)
        try:
            client, address = self.socket.accept()
        except OSError:
            time.sleep(_PAUSE_AFTER_FAULT_SECONDS)  # The client still waits, so this would spin.
            raise
        with self._change:
            self._clients.append(client)
        return client, address

    def close_request(self, request: Any) -> None:
        with self._change:
            request.close()
            self._clients.remove(request)
            self._change.notify()

    def handle_error(self, request: object, client_address: object) -> None:
        """A scraper that hangs up is not worth a traceback in the log."""
