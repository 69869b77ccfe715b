"""nbmilter's own side of a set-up: its config, and a daemon that serves it."""

import itertools
import socket
import time
from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import Path

from nbmilter.config.loader import load_config, schema_keys, written_keys
from nbmilter.config.schema import LISTENERS, Config
from nbmilter.config.values import ListenAddress, TcpAddress
from nbmilter.doctor.programs import answers
from nbmilter.errors import UserError
from nbmilter.setup import systemd, yaml_text
from nbmilter.setup.plan import Edit, PlanStep, edits_for, read_text

START_SECONDS = 20
_RELOAD_SECONDS = 2


class ConfigFile:
    """The config file, as it is and as it is going to be."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.before = self.config = load_config(path)
        self.changes: dict[str, yaml_text.Value] = {}
        self._text = self._edited = read_text(path) or ""

    def set(self, changes: Mapping[str, yaml_text.Value]) -> None:
        self.changes |= changes
        self._edited = yaml_text.with_values(self._edited, self.path, changes)
        self.config = yaml_text.config_of(self._edited, self.path)

    def is_written(self, name: str) -> bool:
        return name in written_keys(self._text.removeprefix("\N{BOM}"), self.path)

    def turn_on(self, section: str, port: int, taken: Container[int] = ()) -> ListenAddress:
        """The listener's address. One that is off gets the first free port from `port` on."""
        if not getattr(self.config, section).listen:
            self.set({f"{section}.listen": str(self.free_address(port, taken))})
        addresses: tuple[ListenAddress, ...] = getattr(self.config, section).listen
        return reachable(next((a for a in addresses if isinstance(a, TcpAddress)), addresses[0]))

    def free_address(self, port: int, taken: Container[int]) -> TcpAddress:
        ours = [address for _, address in listeners(self.config)] + [self.config.proxy.relay]
        candidates = (TcpAddress("127.0.0.1", n) for n in itertools.count(port) if n not in taken)
        return next(each for each in candidates if each not in ours and is_free(each))

    def step(self, wanted: Iterable[tuple[str, ListenAddress]]) -> PlanStep:
        """Saves the file, and sees to it that these listeners answer."""
        edits, wanted = edits_for({self.path: self._edited}), list(wanted)
        silent = [f"{name}.listen, {at}" for name, at in wanted if not answers(name, at)]
        if (silent or needs_restart(self.before, self.config)) and systemd.has_unit_for(self.path):
            return restart_step(edits + systemd.unit_edits(self.config), lambda: wait_for(wanted))
        if not silent:
            # No mail may reach the daemon while it still has the old next hop.
            has_new_hop = any(key.endswith(".relay") for key in self.changes)
            return PlanStep(edits, act=lambda: time.sleep(_RELOAD_SECONDS if has_new_hop else 0))
        spelled = yaml_text.spellings(self._edited)  # A list keeps the addresses that it had.
        listens = [f"`{key}:{spelled[key]}`" for key in self.changes if key.endswith(".listen")]
        by_hand = f"set {', '.join(listens)} there, " if listens else ""
        raise UserError(
            f"nothing was changed: nbmilter does not answer at {silent[0]}, and systemd does not "
            f"run it with {self.path}. "
            + ("Run `nbmilter setup service` first, or " if systemd.has_systemd() else "So ")
            + f"{by_hand}start `nbmilter serve` afresh your own way, and repeat this command"
        )


def undo_step(edits: list[Edit], path: Path) -> PlanStep:
    """For those of the edits that are the daemon's."""
    edits = [edit for edit in edits if is_the_daemons(edit, path)]
    if (
        edits
        and systemd.has_unit_for(path)
        and needs_restart(load_config(path), config_after(edits, path))
    ):
        return PlanStep(
            edits, "Restart nbmilter, if it runs", lambda: systemd.systemctl("try-restart")
        )
    return PlanStep(edits)


def is_the_daemons(edit: Edit, config_path: Path) -> bool:
    return edit.path == config_path or systemd.UNIT_FOLDER in edit.path.parents


def edits_of_others(edits: list[Edit], config_path: Path) -> list[Edit]:
    """Those that `undo_step` leaves out."""
    return [edit for edit in edits if not is_the_daemons(edit, config_path)]


def config_after(edits: list[Edit], path: Path) -> Config:
    texts = [edit.after or "" for edit in edits if edit.path == path]
    return yaml_text.config_of(texts[0], path) if texts else load_config(path)


def listeners(config: Config) -> list[tuple[str, ListenAddress]]:
    return [(name, address) for name in LISTENERS for address in getattr(config, name).listen]


def reachable(address: ListenAddress) -> ListenAddress:
    loopback = {"0.0.0.0": "127.0.0.1", "::": "::1"}
    if isinstance(address, TcpAddress):
        return TcpAddress(loopback.get(address.host, address.host), address.port)
    return address


def is_free(address: TcpAddress) -> bool:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        socket.create_server((address.host, address.port), family=family).close()
    except OSError:
        return False
    return True


def needs_restart(one: Config, other: Config) -> bool:
    pairs = zip(schema_keys(one), schema_keys(other), strict=True)
    return any(key.needs_restart and was != now for (_, key, was), (_, _, now) in pairs)


def wait_for(wanted: Iterable[tuple[str, ListenAddress]]) -> None:
    deadline = time.monotonic() + START_SECONDS
    for name, address in wanted:
        while not answers(name, address):
            if time.monotonic() > deadline:
                raise UserError(
                    f"nbmilter does not answer at {name}.listen, {address}; "
                    "`journalctl -u nbmilter` says why"
                )
            time.sleep(0.1)


def restart_step(edits: list[Edit], wait: Callable[[], None]) -> PlanStep:
    was_active = systemd.unit_is("active")

    def restart() -> None:
        systemd.systemctl("restart")
        wait()

    return PlanStep(
        edits,
        "Restart nbmilter",
        restart,
        lambda: systemd.systemctl("restart" if was_active else "stop"),
    )
