"""A real `nbmilter serve` on loopback, and the commands that go with it."""

import contextlib
import itertools
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import psutil
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.requirements import need_server

NBMILTER = [sys.executable, "-m", "nbmilter"]
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _own_ports():
    """Below those that Linux gives to clients, and dealt out among pytest's processes.

    A port may lie unbound for seconds, and Postfix exits if another process takes it meanwhile.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(12_000 + worker, 32_768, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
    return itertools.cycle(random.SystemRandom().sample(ports, len(ports)))


_ports = _own_ports()


def free_port():
    for port in itertools.islice(_ports, 1000):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port on loopback is free")


def wait_until(condition, what="the condition", seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def merged(base, changes):
    result = dict(base)
    for name, value in changes.items():
        both_sections = isinstance(value, dict) and isinstance(base.get(name), dict)
        result[name] = merged(base[name], value) if both_sections else value
    return result


class Daemon:
    """Every listener gets a free port, and the proxy relays into `maildir` unless told otherwise.

    Commands work whether or not it is started. `with Daemon(...)` starts and stops it.
    """

    def __init__(self, folder, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.config_path = self.folder / "nbmilter.yaml"
        self.state_dir = self.folder / "state"
        self.maildir = self.folder / "Maildir"
        self.ports = {name: free_port() for name in ("proxy", "milter", "spamd", "metrics")}
        self.settings = {name: {"listen": f"127.0.0.1:{port}"} for name, port in self.ports.items()}
        self.settings |= {"state_dir": str(self.state_dir), "workers": 1}
        self.settings["proxy"]["relay"] = f"maildir:{self.maildir}"
        self.process = None
        self.configure(**settings)

    def configure(self, **changes):
        """Edit the config file, and wait until a running daemon has it in every worker."""
        if merged(self.settings, changes) == self.settings and self.config_path.exists():
            return
        reloads = self.running and self.reloads("config")
        self.write_config(**changes)
        if self.running:
            wait_until(lambda: self.reloads("config") > reloads, "the config to reload")

    def write_config(self, **changes):
        self.settings = merged(self.settings, changes)
        self.config_path.write_text(yaml.safe_dump(self.settings))

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def start(self, **popen_options):
        need_server()
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*NBMILTER, "serve", "-c", self.config_path],
                start_new_session=True,
                **{"stdout": log, "stderr": log} | popen_options,
            )
        try:
            wait_until(lambda: not self.running or self.healthy(), "the daemon to start")
            assert self.running, self.log()
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self):
        if self.running:
            self.process.terminate()
            try:
                self.process.wait(45)
            finally:
                self.kill()

    def kill(self):
        """kill -9 of the supervisor and all of its children."""
        if self.process is None:
            return
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def children(self, role="worker"):
        """psutil processes of one role: `worker`, `trainer` or `console`."""
        module = "nbmilter.console.server" if role == "console" else f"nbmilter.daemon.{role}"
        found = []
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.Error):
                if module in child.cmdline():
                    found.append(child)
        return found

    def run(self, *arguments, stdin=b"", check=True):
        command = [*NBMILTER, *map(str, arguments), "-c", self.config_path]
        result = subprocess.run(command, input=stdin, capture_output=True, timeout=900)
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
        assert not check or result.returncode == 0, result.stderr
        return result

    def json(self, *arguments, stdin=b""):
        return json.loads(self.run(*arguments, "--json", stdin=stdin).stdout)

    def wait_for_model(self):
        """Wait until every worker serves all that the journal holds."""

        def serves_latest():
            return self.metric("nbmilter_model_version") == self.json("status")["version"]

        wait_until(serves_latest, "the latest model")

    def log(self):
        return (self.folder / "log").read_text()

    def get(self, route):
        with _direct.open(f"http://127.0.0.1:{self.ports['metrics']}{route}", timeout=10) as page:
            return page.read().decode()

    def healthy(self):
        try:
            return bool(self.get("/healthz"))
        except OSError:
            return False

    def metric(self, name, **labels):
        """The sum of the samples that have this name and these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics"))
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def reloads(self, what, result="ok"):
        return self.metric("nbmilter_reloads_total", what=what, result=result)
