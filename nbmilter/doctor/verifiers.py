"""Recognises what writes authentication results: OpenDKIM, OpenDMARC and policy services."""

import contextlib
import itertools
import re
import socket
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from nbmilter.config import values
from nbmilter.doctor.postfix import Postfix, Service, is_this_machine, list_items, socket_path
from nbmilter.doctor.routes import Route, milter_endpoint, routes_from

_USUAL_ENDPOINTS = {"opendkim": r"dkim|:(8891|12301)$", "opendmarc": r"dmarc|:(8893|54321)$"}
_CONFIG_OPTIONS = {"opendkim": "-x", "opendmarc": "-c"}
_POLICYD_SPF_CONFIG = "/etc/postfix-policyd-spf-python/policyd-spf.conf"
# For some clients, each of these settings leaves out its field.
_POLICYD_SPF_EXCEPTION = re.compile(
    r"(?im)^\s*((\w*Whitelist\w*|\w+_pass_restriction|Per_User)[ \t]*=[ \t]*\S"
    r"|Mail_From_reject\s*=\s*No_Check)"
)
_POLICYD_SPF_SKIPS = re.compile(r"(?m)^\s*skip_addresses[ \t]*=([^\n#]*)")
_REFUSES_BY_A_LIST = re.compile(r"reject_(rbl|rhsbl)\w*")
_PERMITS_NO_STRANGER = re.compile(
    r"(reject|defer)\w*|warn_if_reject|permit_(inet_interfaces|sasl_authenticated)"
)
RESULTS, RECEIVED_SPF = "Authentication-Results", "Received-SPF"


@dataclass(frozen=True)
class PolicyService:
    """What it prepends meets header_checks, which cannot tell that from a sender's forgery."""

    endpoint: str
    fields: tuple[str, ...] = (RESULTS, RECEIVED_SPF)
    """Those in which it may report on SPF."""
    is_known: bool = False
    misses_no_stranger: bool = False
    """Then its field is above any that a stranger wrote."""


@dataclass(frozen=True)
class Verifier:
    program: str
    route: Route
    settings: dict[str, str]
    """In lower case. Empty if its config file was not found."""
    policy_services: list[PolicyService]
    follows_unknown_milter: bool

    @property
    def authserv_id(self) -> str:
        return _id(self.settings.get("authservid") or self.route.service.settings["myhostname"])

    @property
    def ids_it_believes(self) -> set[str]:
        others = list_items(self.settings.get("trustedauthservids", ""))
        return {self.authserv_id, *map(_id, others)}

    def is_on(self, setting: str) -> bool:
        return self.settings.get(setting, "").startswith(("t", "y", "1"))

    @property
    def lacks_spf(self) -> bool:
        """Then OpenDMARC fails all mail that has no signature. It is so as Debian installs it."""
        if self.program != "opendmarc" or not self.settings or self.is_on("spfselfvalidate"):
            return False
        is_told = self.follows_unknown_milter or any(each.fields for each in self.policy_services)
        return self.is_on("spfignoreresults") or not is_told

    @property
    def may_lack_spf(self) -> bool:
        """Nothing that we know gives it SPF results, though a program that we do not know could."""
        is_told = any(each.is_known and each.fields for each in self.policy_services)
        return self.believes_forged(RESULTS) and not (is_told or self.is_on("spfselfvalidate"))

    def believes_forged(self, field: str) -> bool:
        """Whether OpenDMARC takes a sender's word on SPF in this field, if that gets in."""
        if self.program != "opendmarc" or not self.settings or self.is_on("spfignoreresults"):
            return False
        # It takes a pass in any Authentication-Results, but only the topmost Received-SPF.
        return field == RESULTS or not any(
            each.misses_no_stranger and field in each.fields for each in self.policy_services
        )


def verifiers_of(service: Service, postfix: Postfix) -> list[Verifier]:
    """In the order in which they run. An OpenDKIM that only signs is none."""
    configured = [(name, each) for name in _USUAL_ENDPOINTS for each in _configurations(name)]
    found, has_unknown, policies = [], False, policy_services_of(service, postfix)
    for route in (route for route in routes_from(service, postfix) if route.mode == "milter"):
        place = _place(route.endpoint)
        matches = [each for each in configured if _place(each[1].get("socket", "")) == place]
        matches += [
            (n, {}) for n, usual in _USUAL_ENDPOINTS.items() if re.search(usual, route.endpoint)
        ]
        has_unknown |= not matches
        if matches and "v" in matches[0][1].get("mode", "v"):
            found.append(Verifier(matches[0][0], route, matches[0][1], policies, has_unknown))
    return found


def policy_services_of(service: Service, postfix: Postfix) -> list[PolicyService]:
    found = {}
    for value in (value for value in service.settings.values() if "check_policy" in value.lower()):
        for endpoint in re.findall(r"(?i)check_policy_service[\s,{]+([^\s,}]+)", value):
            name = (socket_path(endpoint) or "").rpartition("private/")[2]
            spawned, is_asked = postfix.named(name, "unix"), _is_always_asked(endpoint, service)
            found[name or endpoint] = _policy_service(endpoint, spawned, is_asked)
    # An access table can call one too, for some mail.
    for spawned in (each for each in postfix.services if each.program == "spawn"):
        found.setdefault(spawned.name, PolicyService(spawned.name))
    return list(found.values())


def _is_always_asked(endpoint: str, service: Service) -> bool:
    """A restriction that permits a client ends its list, and any table or class may be one."""
    for stage in ("client", "helo", "sender", "relay", "recipient", "data"):
        items = iter(service.items(f"smtpd_{stage}_restrictions"))
        for item in map(str.lower, items):
            if item == "check_policy_service" and milter_endpoint(next(items, "")) == endpoint:
                return True
            if _REFUSES_BY_A_LIST.fullmatch(item):
                next(items, None)
            elif item == "permit_mynetworks" and _are_this_machine(service.items("mynetworks")):
                continue
            elif not _PERMITS_NO_STRANGER.fullmatch(item):
                break
    return False


def _are_this_machine(networks: Iterable[str]) -> bool:
    """Any other machine may pass on a stranger's mail, as a backup MX does."""
    for text in networks:
        try:
            network = values.network(text)
        except ValueError:
            return False  # A host name or a lookup table.
        first = getattr(network[0], "ipv4_mapped", None) or network[0]
        if not (first.is_loopback or (network.num_addresses == 1 and is_this_machine(str(first)))):
            return False
    return True


def _policy_service(endpoint: str, spawned: Service | None, is_always_asked: bool) -> PolicyService:
    """Of all there are, only policyd-spf says in a file what it writes."""
    command = " ".join(spawned.command if spawned else ())
    if found := re.search(r"/policyd-spf(?: (\S+))?$", command):
        with contextlib.suppress(OSError):
            text = Path(found[1] or _POLICYD_SPF_CONFIG).read_text(errors="replace")
            kind = ["SPF", *re.findall(r"(?m)^\s*Header_Type\s*=\s*(\w+)", text)][-1]
            fields = {"SPF": (RECEIVED_SPF,), "AR": (RESULTS,)}.get(kind, ())
            skipped = list_items(",".join(_POLICYD_SPF_SKIPS.findall(text)))
            is_exempting = _POLICYD_SPF_EXCEPTION.search(text) or not _are_this_machine(skipped)
            misses_none = is_always_asked and not is_exempting
            return PolicyService(endpoint, fields, is_known=True, misses_no_stranger=misses_none)
    return PolicyService(endpoint)


def _id(name: str) -> str:
    return (socket.gethostname() if name == "hostname" else name).lower()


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
            settings = dict(re.findall(r"(?m)^[ \t]*(\w+)[ \t]+([^\n#]*[^\s#])", text))
            yield settings | ({"socket": options["-p"]} if "-p" in options else {})


def _command_lines(program: str) -> Iterator[list[str]]:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_bytes().strip() == program.encode():
                yield (process / "cmdline").read_text(errors="replace").split("\0")
