"""Recognises OpenDKIM and OpenDMARC among a service's milters, and reads their settings."""

import contextlib
import itertools
import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nbmilter.doctor.postfix import Postfix, Service
from nbmilter.doctor.routes import Route, routes_from

_USUAL_ENDPOINTS = {"opendkim": r"dkim|:(8891|12301)$", "opendmarc": r"dmarc|:(8893|54321)$"}
_CONFIG_OPTIONS = {"opendkim": "-x", "opendmarc": "-c"}


@dataclass(frozen=True)
class Verifier:
    program: str
    route: Route
    settings: dict[str, str]
    """In lower case. Empty if its config file was not found."""

    @property
    def authserv_id(self) -> str:
        name = self.settings.get("authservid") or self.route.service.settings["myhostname"]
        return (socket.gethostname() if name == "hostname" else name).lower()

    def is_on(self, setting: str) -> bool:
        return self.settings.get(setting, "").startswith(("t", "y", "1"))

    @property
    def believes_the_senders_spf(self) -> bool:
        """OpenDMARC takes the topmost Received-SPF, which is the sender's unless we add one."""
        has_policy_service = any(
            re.search(r"check_policy_service\s+\S*spf", value)
            for name, value in self.route.service.settings.items()
            if name.endswith("_restrictions")
        )
        is_known = self.program == "opendmarc" and bool(self.settings)
        return is_known and not self.is_on("spfignoreresults") and not has_policy_service


def verifiers_of(service: Service, postfix: Postfix) -> list[Verifier]:
    """In the order in which they run. An OpenDKIM that only signs is none."""
    configured = [(name, each) for name in _USUAL_ENDPOINTS for each in _configurations(name)]
    found = []
    for route in (route for route in routes_from(service, postfix) if route.mode == "milter"):
        place = _place(route.endpoint)
        matches = [each for each in configured if _place(each[1].get("socket", "")) == place]
        matches += [
            (n, {}) for n, usual in _USUAL_ENDPOINTS.items() if re.search(usual, route.endpoint)
        ]
        if matches and "v" in matches[0][1].get("mode", "v"):
            found.append(Verifier(matches[0][0], route, matches[0][1]))
    return found


def _place(endpoint: str) -> str:
    """The port or the file's name, from `inet:PORT@HOST`, `inet:HOST:PORT` or `local:PATH`."""
    return re.split("[:/]", endpoint.partition("@")[0])[-1].lower()


def _configurations(program: str) -> Iterator[dict[str, str]]:
    """Of each instance that runs, and then of the packaged one."""
    for words in [*_command_lines(program), []]:
        options = dict(itertools.pairwise(words))
        with contextlib.suppress(OSError):
            path = Path(options.get(_CONFIG_OPTIONS[program], f"/etc/{program}.conf"))
            text = path.read_text(errors="replace").lower()
            settings = dict(re.findall(r"(?m)^[ \t]*(\w+)[ \t]+([^\s#]+)", text))
            yield settings | ({"socket": options["-p"]} if "-p" in options else {})


def _command_lines(program: str) -> Iterator[list[str]]:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_bytes().strip() == program.encode():
                yield (process / "cmdline").read_text(errors="replace").split("\0")
