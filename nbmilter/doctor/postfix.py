"""Postfix's configuration as `postconf` reports it, with `$name` references expanded."""

import functools
import ipaddress
import os
import re
import socket
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from nbmilter.config import values
from nbmilter.config.values import ListenAddress, MaildirAddress, TcpAddress, UnixAddress
from nbmilter.doctor.programs import attempt, run

OVERRIDES = "receive_override_options"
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

    @property
    def key(self) -> str:
        """What `postconf -M` and `-P` call it."""
        return f"{self.name}/{self.type}"

    @property
    def port(self) -> int | None:
        return host_and_port(self.name)[1] if self.type == "inet" else None

    @property
    def is_on_loopback(self) -> bool:
        return self.name.startswith(("127.", "localhost:", "[::1]:"))

    @property
    def is_disabled(self) -> bool:
        """The first pattern that matches decides. `smtp.inet` is the old form of `smtp/inet`."""
        names = (self.type, self.key.lower(), f"{self.name}.{self.type}".lower())
        patterns = (each.lower() for each in self.items("master_service_disable"))
        return next((each[0] != "!" for each in patterns if each.lstrip("!") in names), False)

    @property
    def is_submission(self) -> bool:
        return self.port in (465, 587) or bool(
            re.search("submission|smtps", self.settings["syslog_name"])
        )

    @property
    def takes_logins(self) -> bool:
        is_meant_for_it = self.is_submission or self.is_on("smtpd_sasl_auth_enable")
        return self.program == "smtpd" and is_meant_for_it

    def items(self, setting: str) -> list[str]:
        return list_items(self.settings.get(setting, ""))

    def skips(self, what: str) -> bool:
        """Such as `milters`, for no_milters in receive_override_options."""
        return f"no_{what}" in self.items(OVERRIDES)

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
            return _is_same_port(endpoint, address)
        if not isinstance(address, UnixAddress):
            return False
        # Daemons run in the queue directory, which is also the root of a chrooted one.
        inside = path.lstrip("/") if self.is_chrooted else path
        return Path(self.settings["queue_directory"], inside).resolve() == address.path.resolve()


@dataclass(frozen=True)
class Postfix:
    settings: Mapping[str, str]
    services: tuple[Service, ...]
    disabled: tuple[Service, ...] = ()
    """The entries that master_service_disable turns off. They are not among `services`."""
    written: frozenset[str] = frozenset()
    """The names that main.cf sets."""

    def named(self, name: str, type: str) -> Service | None:
        return next((s for s in self.services if (s.name, s.type) == (name, type)), None)

    def smtpd_at(self, address: ListenAddress | MaildirAddress | None) -> Service | None:
        """The SMTP server that takes connections to this address."""
        for service in self.services:
            if service.type == "inet" and _is_same_port(service.name, address):
                return self._behind(service)
        return None

    def border(self) -> list[Service]:
        """The SMTP servers that take mail from the Internet."""
        entries = self.services + self.disabled  # No other port stands in for a disabled 25.
        listeners = [each for each in entries if each.program in ("smtpd", "postscreen")]
        public = [each for each in listeners if each.port == 25] or [
            each
            for each in listeners
            if each.type == "inet" and not each.is_submission and not self.is_way_back(each)
        ]
        servers = (self._behind(each) for each in public if not each.is_disabled)
        return list({each.key: each for each in servers if each}.values())

    def entrances(self) -> list[Service]:
        """The border, and the SMTP servers on other ports that strangers can reach."""
        others = (each for each in self.services if each.type == "inet" and each.program == "smtpd")
        public = [each for each in others if not (each.is_on_loopback or each.is_submission)]
        return list({each.key: each for each in self.border() + public}.values())

    def submission_services(self) -> list[Service]:
        """SASL that is on in main.cf is also on for a filter's way back, where nobody logs in."""
        return [
            each
            for each in self.services
            if each.takes_logins and (each.is_submission or not each.is_on_loopback)
        ]

    def cleanup_of(self, service: Service) -> Service:
        return self.named(service.settings["cleanup_service_name"], "unix") or service

    def is_way_back(self, service: Service) -> bool:
        """Whether it takes mail back from a filter, and so skips checks that others make."""
        is_local = service.is_on_loopback and service.port != 25
        has_filter = any(each.settings["content_filter"] for each in self.services)
        is_unfiltered = has_filter and not service.settings["content_filter"]
        return is_local and (is_unfiltered or service.skips("unknown_recipient_checks"))

    def _behind(self, listener: Service) -> Service | None:
        if listener.program == "postscreen":
            return self.named(listener.settings["smtpd_service_name"], "pass")
        return listener


def default_folder() -> Path:
    """Also where there is no main.cf."""
    return Path(os.environ.get("MAIL_CONFIG") or default_of("config_directory"))


def config_folder(given: Path | None) -> Path:
    return (given or default_folder()).absolute()


def is_running(folder: Path) -> bool:
    return attempt("postfix", "-c", folder, "status").returncode == 0


@functools.cache
def default_of(setting: str) -> str:
    """In the release of Postfix that is installed."""
    return run("postconf", "-dh", setting).strip()


def read_postfix(config_dir: Path | None, original: Path | None = None) -> Postfix:
    """If `config_dir` holds copies, `$config_directory` stands for the folder of the `original`."""

    def expanded(flags: str) -> Iterator[tuple[str, str]]:
        for name, value in postconf_settings(config_dir, flags):
            yield name, value.replace(str(config_dir), str(original)) if original else value

    main = dict(expanded("-x"))
    options: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name, value in expanded("-xP"):
        entry, _, option = name.rpartition("/")
        options[entry][option] = value
    fields = dict(postconf_settings(config_dir, "-xF"))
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
    return Postfix(
        main,
        tuple(each for each in services if not each.is_disabled),
        tuple(each for each in services if each.is_disabled),
        frozenset(name for name, _ in postconf_settings(config_dir, "-n")),
    )


def list_items(value: str) -> list[str]:
    """The items of a list setting. A group in braces is one item, or part of one."""
    return [value[start:end] for start, end in word_spans(value, ", \t\r\n")]


def word_spans(text: str, separators: str) -> Iterator[tuple[int, int]]:
    """Nothing separates inside braces, which nest."""
    start = depth = 0
    for place, character in enumerate(text):
        if character in "{}":
            depth = max(0, depth + (1 if character == "{" else -1))
        elif character in separators and not depth:
            if start < place:
                yield start, place
            start = place + 1
    if start < len(text):
        yield start, len(text)


def endpoint_of(address: ListenAddress) -> str:
    """As Postfix writes it for a milter or for LMTP."""
    return f"inet:{address}" if isinstance(address, TcpAddress) else str(address)


def host_and_port(endpoint: str) -> tuple[str, int | None]:
    """Of `[inet:][HOST:]PORT`, where the port may be a name."""
    host, _, port = endpoint.removeprefix("inet:").rpartition(":")
    try:
        return host.strip("[]"), int(port) if port.isdecimal() else socket.getservbyname(port)
    except OSError:
        return host.strip("[]"), None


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


def _is_same_port(endpoint: str, address: ListenAddress | MaildirAddress | None) -> bool:
    host, port = host_and_port(endpoint)
    if not isinstance(address, TcpAddress) or port != address.port:
        return False
    if host in _ANY_HOST:
        return is_this_machine(address.host)
    if address.host in _ANY_HOST:
        return is_this_machine(host)
    return bool(ip_addresses(host) & ip_addresses(address.host))


def postconf_settings(config_dir: Path | None, flags: str) -> list[tuple[str, str]]:
    folder = ["-c", str(config_dir.absolute())] if config_dir else []
    lines = (line.partition("=") for line in run("postconf", *folder, flags).splitlines())
    return [(name.strip(), value.strip()) for name, _, value in lines]
