"""A stand-alone rspamd with no modules: its Bayes classifier on a private Redis, and its milter."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.corpus import Entry
from benchmarks.machine import output_of, program, scratch
from tests.support.daemon import free_port, wait_until

# What bears on Bayes is set as in Debian's options.inc and statistic.conf, but for min_learns.
_CONFIG = """
options {{
    filters = "";
    tempdir = "{folder}";
    hs_cache_dir = "{folder}";
    pidfile = "{folder}/rspamd.pid";
    url_tld = "/usr/share/rspamd/effective_tld_names.dat";
    classify_headers = ["User-Agent", "X-Mailer", "Content-Type", "X-MimeOLE"];
    allow_raw_input = true;
    words_decay = 600;
    disable_monitoring = true;
    dns {{ nameserver = ["127.0.0.1:{unused_port}"]; timeout = 0.01s; retransmits = 1; }}
}}
logging {{ type = "file"; filename = "{folder}/rspamd.log"; level = "notice"; }}
actions {{ reject = 150; add_header = 4; }}
group "statistics" {{
    symbols {{ "BAYES_SPAM" {{ weight = 5.1; }} "BAYES_HAM" {{ weight = -3.0; }} }}
}}
classifier "bayes" {{
    tokenizer {{ name = "osb"; }}
    cache {{ }}
    new_schema = true;
    store_tokens = false;
    signatures = false;
    min_tokens = 11;
    min_learns = 1;
    per_user = {per_user};
    backend = "redis";
    servers = "127.0.0.1:{redis_port}";
    timeout = 30s;
    learn_condition = 'return require("lua_bayes_learn").can_learn';
    statfile {{ symbol = "BAYES_HAM"; spam = false; }}
    statfile {{ symbol = "BAYES_SPAM"; spam = true; }}
}}
worker "controller" {{
    bind_socket = "127.0.0.1:{controller_port}";
    secure_ip = "127.0.0.1";
    stats_path = "{folder}/stats.ucl";
    count = 1;
}}
worker "rspamd_proxy" {{
    bind_socket = "127.0.0.1:{milter_port}";
    milter = yes;
    count = 1;
    upstream "local" {{ default = yes; self_scan = yes; }}
}}
"""


def version() -> str:
    return output_of(program("rspamd"), "--version").split()[-1]


class Rspamd:
    def __init__(self, controller_port: int, milter_port: int, pids: list[int]) -> None:
        self.milter_port = milter_port
        self.pids = pids
        self._controller_port = controller_port

    def _request(self, route: str, raw: bytes = b"", user: str | None = None) -> Any:
        connection = http.client.HTTPConnection("127.0.0.1", self._controller_port, timeout=120)
        with contextlib.closing(connection):
            connection.request("POST", route, raw, {"Deliver-To": user} if user else {})
            response = connection.getresponse()
            body = response.read()
        if response.status >= 500:
            raise RuntimeError(f"rspamd answered {response.status} to {route}: {body!r}")
        return json.loads(body.decode(errors="replace") or "{}")

    def score(self, raw: bytes, user: str | None = None) -> float:
        """The points that Bayes gives the message: none when it has no opinion."""
        symbols = self._request("/checkv2", raw, user)["symbols"]
        return sum(
            symbols[name]["score"] for name in ("BAYES_SPAM", "BAYES_HAM") if name in symbols
        )

    def scanned(self) -> int:
        return int(self._request("/stat")["scanned"])

    def learn(self, entry: Entry, user: str | None = None) -> None:
        """rspamd declines a message that it knows or that has too few words, as it would in use."""
        self._request(f"/learn{entry.label}", entry.path.read_bytes(), user)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def _server(command: list[str | Path], port: int) -> Iterator[int]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            # rspamd first compiles its list of top-level domains, for ten seconds or more.
            wait_until(lambda: _is_listening(port), f"{command[0]} to start", seconds=300)
            yield process.pid
        finally:
            process.terminate()


@contextlib.contextmanager
def running(*, per_user: bool = False) -> Iterator[Rspamd]:
    ports = {f"{name}_port": free_port() for name in ("redis", "controller", "milter", "unused")}
    with scratch() as folder:
        config = folder / "rspamd.conf"
        config.write_text(_CONFIG.format(folder=folder, per_user=json.dumps(per_user), **ports))
        redis: list[str | Path] = [program("redis-server"), "--bind", "127.0.0.1", "--save", ""]
        redis += ["--port", str(ports["redis_port"]), "--dir", folder]
        rspamd: list[str | Path] = [program("rspamd"), "--no-fork", "--config", config]
        rspamd += [f"--var={name}={folder}" for name in ("DBDIR", "RUNDIR", "LOCAL_CONFDIR")]
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            rspamd += ["--user", "nobody", "--group", "nogroup"]
        with (
            _server(redis, ports["redis_port"]) as redis_pid,
            _server(rspamd, ports["controller_port"]) as rspamd_pid,
        ):
            yield Rspamd(ports["controller_port"], ports["milter_port"], [rspamd_pid, redis_pid])


def online_scores(entries: list[Entry]) -> list[float]:
    with running() as rspamd:
        scores = []
        for entry in entries:
            scores.append(rspamd.score(entry.path.read_bytes()))
            rspamd.learn(entry)
        return scores
