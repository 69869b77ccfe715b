"""The main process. It handles no mail: it binds the sockets, keeps its children alive, and puts
each new config and model in service once it has checked it.
"""

import contextlib
import errno
import os
import resource
import shutil
import signal
import socket
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from nbmilter.config.schema import LISTENERS, Config, ListenerSettings, LogSettings
from nbmilter.config.values import ListenAddress, TcpAddress, UnixAddress
from nbmilter.daemon import counters
from nbmilter.daemon.children import Child
from nbmilter.daemon.config_watcher import ConfigWatcher
from nbmilter.daemon.counters import CounterTable
from nbmilter.daemon.logs import Log, fill_closed_streams, unblock_stderr
from nbmilter.daemon.monitoring import DaemonCondition, serve_monitoring
from nbmilter.daemon.reloading import Reloader, Rollout
from nbmilter.daemon.suspects import Suspects
from nbmilter.daemon.worker import DRAIN_SECONDS
from nbmilter.errors import UserError
from nbmilter.learning.recipe import starter_snapshot
from nbmilter.store.clock import Clock
from nbmilter.store.files import announcing_daemon, make_state_dir
from nbmilter.store.journal import Journal

_TICK_SECONDS = 0.2
_WATCHDOG_SECONDS = 1
_RELOAD_SECONDS = 2
_REPAIR_SECONDS = 15
_STARTUP_SECONDS = 60
_SAVE_SECONDS = 2

BACKLOG = 1024


class Supervisor:
    def __init__(self, config_path: Path | None) -> None:
        fill_closed_streams()
        self._log = Log(LogSettings())
        unblock_stderr(lambda: self._log.count_dropped())
        self._must_stop = self._must_reload = False
        self._next_watchdog = 0.0
        watcher = ConfigWatcher(config_path)
        config, _ = watcher.read(is_requested=True, is_start=True)
        self._table = CounterTable.create(rows=counters.FIRST_WORKER_ROW + config.workers)
        self._row = self._table.rows[counters.SUPERVISOR_ROW]
        self._log = Log(config.log, self._row)
        self._listeners: dict[str, socket.socket] = {}
        self._console_listeners: dict[str, socket.socket] = {}
        self._suspects = Suspects(config.state_dir, partial(self._log.fault, "store"))
        self._harmful_as_sent: frozenset[int] = frozenset()
        self._trainer = Child("trainer", self._table, counters.TRAINER_ROW, {}, self._suspects)
        self._console = Child(
            "console", self._table, counters.CONSOLE_ROW, self._console_listeners, self._suspects
        )
        self._workers = [
            Child("worker", self._table, row, self._listeners, self._suspects)
            for row in range(counters.FIRST_WORKER_ROW, len(self._table.rows))
        ]
        starter = starter_snapshot()
        self._condition = DaemonCondition(config, starter.info, self._workers)
        self._rollout = Rollout(self._workers, [self._trainer, self._console])
        self._rollout.put("config", config)
        self._reloader = Reloader(watcher, self._rollout, self._condition, self._row, self._log)
        self._reloader.serve(starter.for_scoring())

    @property
    def _config(self) -> Config:
        return self._condition.config

    @property
    def _children(self) -> list[Child]:
        console = [self._console] if self._console_listeners else []
        return [*self._workers, self._trainer, *console]

    def run(self) -> None:
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "_must_reload", True))
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_must_stop", True))
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        make_state_dir(self._config.state_dir)
        with announcing_daemon(self._config.state_dir), contextlib.ExitStack() as sockets:
            self._bind(sockets)
            try:
                self._start()
                while not self._must_stop:
                    self._tick()
                    time.sleep(_TICK_SECONDS)
            finally:
                self._stop()

    def _bind(self, sockets: contextlib.ExitStack) -> None:
        for name in LISTENERS:
            settings: ListenerSettings = getattr(self._config, name)
            for address in settings.listen:
                try:
                    listener = sockets.enter_context(listening(name, settings, address))
                except UserError as error:
                    if name != "console":
                        raise
                    self._log.fault("console", f"{error}. Mail is filtered all the same")
                    continue
                if name == "metrics":
                    serve_monitoring(listener.dup(), self._table, self._condition)
                elif name == "console":
                    self._console_listeners[f"{name} {address}"] = listener
                else:
                    self._listeners[f"{name} {address}"] = listener

    def _start(self) -> None:
        if doubts := self._config.doubts:
            self._condition.reload_is_good["config"] = False
            detail = f"{'; '.join(doubts)}. Until then, mail is filtered and nothing is deleted"
            self._log.error("reload_failed", what="config", detail=detail)
        self._warn_of_harmful_messages()
        Clock.read(self._config.state_dir)  # Before anything is dated with this time.
        self._trainer.start(self._rollout.updates_for(self._trainer))
        self._await_site_model()
        for worker in self._workers:
            worker.start(self._rollout.updates_for(worker))
        self._wait_for(
            lambda: all(each.is_responsive or not each.is_running for each in self._workers),
            _STARTUP_SECONDS,
        )
        if not self._condition.live_workers and not self._must_stop:
            raise UserError("no worker could start; the lines above say why")
        self._condition.is_serving = True
        addresses = {name: getattr(self._config, name).listen for name in LISTENERS}
        self._log.info(
            "started",
            **{name: ",".join(map(str, each)) for name, each in addresses.items() if each},
            workers=len(self._workers),
            model=self._condition.model.name,
            state_dir=self._config.state_dir,
        )
        _tell_systemd("READY=1")

    def _await_site_model(self) -> None:
        """If the snapshot is lost, give the trainer a moment before falling back on the starter."""
        has_journal = Journal.exists(self._config.state_dir)

        def may_go_on() -> bool:
            self._reloader.reload_model()
            is_loaded = self._condition.model.head.version > 0
            return is_loaded or not has_journal or self._trainer.is_responsive

        self._wait_for(may_go_on, _REPAIR_SECONDS)
        self._reloader.reload_model()

    def _tick(self) -> None:
        if self._must_reload:
            self._must_reload = False
            _tell_systemd("RELOADING=1")
            self._reloader.step(is_requested=True)
            self._wait_for(self._rollout.advance, _RELOAD_SECONDS)
            _tell_systemd("READY=1")
        self._reloader.step()
        self._row[counters.CONFIG_REFUSED] = not self._condition.reload_is_good["config"]
        self._row[counters.MODEL_REFUSED] = not self._condition.reload_is_good["model"]
        self._row[counters.RESTART_NEEDED] = self._condition.needs_restart
        for child in self._children:
            self._keep_alive(child)
        if time.monotonic() >= self._next_watchdog:
            self._next_watchdog = time.monotonic() + _WATCHDOG_SECONDS
            _tell_systemd("WATCHDOG=1")

    def _keep_alive(self, child: Child) -> None:
        if fate := child.reap_if_failed():
            self._report(child, fate)
            with contextlib.suppress(OSError):  # It is tried again below.
                self._warn_of_harmful_messages()
        try:
            if child.may_start and not self._must_stop:
                child.start(self._rollout.updates_for(child))
                self._warn_of_harmful_messages()
        except OSError as error:
            self._report(child, f"cannot start a {child.role}: {error}")

    def _warn_of_harmful_messages(self) -> None:
        if (harmful := self._suspects.harmful) != self._harmful_as_sent:
            self._rollout.put("suspects", harmful)
            self._harmful_as_sent = harmful

    def _report(self, child: Child, fate: str) -> None:
        if not self._must_stop:
            self._log.fault("console" if child is self._console else "worker", fate)

    def _stop(self) -> None:
        self._condition.is_serving = False
        _tell_systemd("STOPPING=1")
        for listener in (self._listeners | self._console_listeners).values():
            listener.close()
        children = self._children
        for child in children:
            child.terminate()
        deadline = time.monotonic() + DRAIN_SECONDS + 5
        while any(child.is_running for child in children) and time.monotonic() < deadline:
            for child in children:
                child.reap_if_failed()
            time.sleep(0.02)
        for child in children:
            child.kill()
        self._suspects.wait_until_saved(_SAVE_SECONDS)
        self._log.info("stopped")

    def _wait_for(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline and not self._must_stop:
            time.sleep(0.005)


@contextlib.contextmanager
def listening(
    name: str, settings: ListenerSettings, address: ListenAddress
) -> Iterator[socket.socket]:
    try:
        listener = _tcp(address) if isinstance(address, TcpAddress) else _unix(address, settings)
    except (OSError, LookupError) as error:
        raise UserError(
            f"{name}.listen: cannot listen on {address}: {_explained(error)}"
        ) from error
    try:
        with listener:
            yield listener
    finally:
        if isinstance(address, UnixAddress) and _is_abandoned(address):
            address.path.unlink(missing_ok=True)


def _explained(error: Exception) -> str:
    if getattr(error, "errno", None) == errno.EAFNOSUPPORT:
        return "this machine has no IPv6; remove that address"
    if getattr(error, "errno", None) == errno.EADDRNOTAVAIL:
        return "this machine has no such address (for ::1, IPv6 is off); remove it"
    return str(error)


def _tcp(address: TcpAddress) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    listener = socket.create_server((address.host, address.port), family=family, backlog=BACKLOG)
    # Accepted sockets inherit it. Without it, every connection stalls for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _unix(address: UnixAddress, settings: ListenerSettings) -> socket.socket:
    if _is_abandoned(address):
        address.path.unlink()
    address.path.parent.mkdir(parents=True, exist_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(str(address.path))
        # Nobody can connect before listen(), so the permissions are in place in time.
        address.path.chmod(settings.socket_mode)
        if group := settings.socket_group:
            shutil.chown(address.path, group=int(group) if group.isdecimal() else group)
        listener.listen(BACKLOG)
    except BaseException:
        listener.close()
        raise
    return listener


def _is_abandoned(address: UnixAddress) -> bool:
    if not address.path.is_socket():
        return False
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(address.path)) == errno.ECONNREFUSED


def _tell_systemd(state: str) -> None:
    """See sd_notify(3)."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.setblocking(False)
        channel.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
