"""Serves /metrics and /healthz, from threads of the supervisor."""

import itertools
import json
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from nbmilter.config.schema import Config
from nbmilter.daemon import counters
from nbmilter.daemon.children import Child
from nbmilter.daemon.counters import Table
from nbmilter.daemon.gauges import gauge, labelled_gauge
from nbmilter.daemon.http_server import BoundedServer
from nbmilter.daemon.model_metrics import model_metrics, model_problems
from nbmilter.store.model_info import ModelInfo

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass
class Condition:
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


def health(condition: Condition) -> tuple[HTTPStatus, dict[str, object]]:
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
    def __init__(self, table: Table, condition: Condition) -> None:
        self._table = table
        self._condition = condition

    def collect(self) -> Iterator[Metric]:
        yield from self._counters()
        yield from self._histograms()
        yield from model_metrics(self._condition.model)
        yield from self._state()
        if self._condition.config.cluster.url:
            yield from self._cluster()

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

    def _cluster(self) -> Iterator[Metric]:
        total = self._table.total
        lag = time.monotonic() - max(total(*counters.CLUSTER_SYNCED_AT), self._condition.started)
        yield gauge("cluster_lag_seconds", "Time since this server was last in step.", lag)
        yield gauge("cluster_connected", "1 if Redis answers.", total(*counters.CLUSTER_CONNECTED))
        pending = total(*counters.CLUSTER_PENDING)
        yield gauge("cluster_pending_lessons", "Changes that Redis does not have yet.", pending)


def serve_monitoring(listener: socket.socket, table: Table, condition: Condition) -> None:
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
