"""Postfix's configuration as `postconf` reports it, with `$name` references expanded."""

import ipaddress
import os
import re
import shutil
import socket
import subprocess
from collections import ChainMap, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nbmilter.config import values
from nbmilter.config.values import ListenAddress, TcpAddress, UnixAddress
from nbmilter.errors import UserError

_ANY_HOST = ("", "0.0.0.0", "::")
_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 604800}


@dataclass(frozen=True)
class Service:
    """An entry of master.cf."""

    name: str
    type: str
    command: tuple[str, ...]
    is_chrooted: bool
    settings: Mapping[str, str]
    """main.cf, with this entry's `-o` options on top."""

    @property
    def program(self) -> str:
        return self.command[0]

    def items(self, setting: str) -> list[str]:
        """A list setting. A group in braces is one item."""
        return re.findall(r"\{[^}]*\}|[^\s,]+", self.settings.get(setting, ""))

    def is_on(self, setting: str) -> bool:
        return self.settings[setting].lower() == "yes"

    def number(self, setting: str) -> int:
        """A count, or a time in seconds. Postfix itself complains of anything else."""
        found = re.fullmatch(r"(\d+)([smhdw]?)", self.settings[setting])
        return int(found[1]) * _SECONDS.get(found[2], 1) if found else 0

    def lists(self, setting: str, host: str) -> bool:
        """Whether a list of networks, such as mynetworks, may hold this host."""
        addresses = [ipaddress.ip_address(address) for address in ip_addresses(host)]
        for item in self.items(setting):
            try:
                network = values.network(item.removeprefix("!"))
            except ValueError:
                return True  # A host name or a lookup table, which only Postfix can evaluate.
            if any(address in network for address in addresses):
                return not item.startswith("!")
        return False

    def reaches(self, endpoint: str, address: ListenAddress | None) -> bool:
        """Whether this service, told to connect to `endpoint`, would arrive at `address`."""
        if (path := socket_path(endpoint)) is None:
            return isinstance(address, TcpAddress) and _is_same_port(endpoint, address)
        if not isinstance(address, UnixAddress):
            return False
        # Daemons run in the queue directory, which is also the root of a chrooted one.
        inside = path.lstrip("/") if self.is_chrooted else path
        return Path(self.settings["queue_directory"], inside).resolve() == address.path.resolve()


@dataclass(frozen=True)
class Postfix:
    settings: Mapping[str, str]
    services: tuple[Service, ...]

    def named(self, name: str, type: str) -> Service | None:
        return next((s for s in self.services if (s.name, s.type) == (name, type)), None)

    def smtpd_at(self, address: TcpAddress) -> Service | None:
        """The SMTP server that takes connections to this address."""
        for service in self.services:
            if service.type == "inet" and _is_same_port(service.name, address):
                if service.program == "postscreen":
                    return self.named(service.settings["smtpd_service_name"], "pass")
                return service
        return None


def read_postfix(config_dir: Path | None) -> Postfix:
    main = dict(_postconf(config_dir, "-x"))
    options: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name, value in _postconf(config_dir, "-xP"):
        entry, _, option = name.rpartition("/")
        options[entry][option] = value
    fields = dict(_postconf(config_dir, "-xF"))
    # Before compatibility level 1, a chroot field of `-` means yes.
    chroot_marks = ("y", "-") if main["compatibility_level"] == "0" else ("y",)
    services = tuple(
        Service(
            name=fields[f"{entry}/service"],
            type=fields[f"{entry}/type"],
            command=tuple(fields[f"{entry}/command"].split()),
            is_chrooted=fields[f"{entry}/chroot"] in chroot_marks,
            settings=ChainMap(options[entry], main),
        )
        for entry in (name.removesuffix("/service") for name in fields if name.endswith("/service"))
    )
    return Postfix(main, services)


def socket_path(endpoint: str) -> str | None:
    kind, _, path = endpoint.partition(":")
    return path if kind in ("unix", "local") else None


def ip_addresses(host: str) -> set[str]:
    try:
        return {str(found[4][0]) for found in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        return set()


def is_this_machine(host: str) -> bool:
    """Whether the host has an address that a socket here can bind."""
    for address in ip_addresses(host):
        family = socket.AF_INET if ipaddress.ip_address(address).version == 4 else socket.AF_INET6
        try:
            with socket.socket(family, socket.SOCK_DGRAM) as probe:
                probe.bind((address, 0))
        except OSError:
            continue
        return True
    return False


def _is_same_port(endpoint: str, address: TcpAddress) -> bool:
    """`endpoint` is `[inet:][HOST:]PORT`, where the port may be a name."""
    host, _, port = endpoint.removeprefix("inet:").rpartition(":")
    host = host.strip("[]")
    if _port_number(port) != address.port:
        return False
    if host in _ANY_HOST:
        return is_this_machine(address.host)
    if address.host in _ANY_HOST:
        return is_this_machine(host)
    return bool(ip_addresses(host) & ip_addresses(address.host))


def _port_number(port: str) -> int | None:
    try:
        return int(port) if port.isdecimal() else socket.getservbyname(port)
    except OSError:
        return None


def _postconf(config_dir: Path | None, flags: str) -> list[tuple[str, str]]:
    program = shutil.which("postconf", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
    if program is None:
        raise UserError("postconf was not found; run doctor where Postfix is installed")
    folder = ["-c", str(config_dir.absolute())] if config_dir else []
    result = subprocess.run(
        [program, *folder, flags], capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode != 0:
        raise UserError(f"Postfix's configuration cannot be read: {result.stderr.strip()}")
    lines = (line.partition("=") for line in result.stdout.splitlines())
    return [(name.strip(), value.strip()) for name, _, value in lines]
