"""The ways in which a Postfix service hands mail to a filter, ours or another."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nbmilter.config.schema import Config, ListenerSettings
from nbmilter.config.values import ListenAddress
from nbmilter.doctor.postfix import Postfix, Service

Mode = Literal["after-queue", "before-queue", "milter", "spamc", "lmtp"]
BYPASSING_TABLES = {
    "milter": ("smtpd_milter_maps",),
    "lmtp": ("transport_maps", "mailbox_transport_maps"),
}
"""The settings whose tables can send some mail past a route of that mode."""
_DELIVERY_SETTINGS = (
    "virtual_transport",
    "mailbox_transport",
    "local_transport",
    "relay_transport",
)


@dataclass(frozen=True)
class Route:
    service: Service
    """What takes the mail in. For LMTP, what delivers it."""
    mode: Mode
    setting: str
    """The Postfix parameter that sets it up."""
    endpoint: str
    transport: Service | None = None
    """What delivers to a content filter, if master.cf has it."""
    default_action: str | None = None
    """What becomes of mail while a milter is down."""

    @property
    def section(self) -> str:
        """The section of our configuration that serves this mode."""
        return {"milter": "milter", "spamc": "spamd", "lmtp": "lmtp"}.get(self.mode, "proxy")

    @property
    def lacks_transport(self) -> bool:
        """It names one that is not in master.cf."""
        return self.mode in ("after-queue", "lmtp") and self.transport is None

    def without_milter(self, items: list[str]) -> list[str]:
        """A list of milters, less the one that this route leads to."""
        return [item for item in items if milter_endpoint(item) != self.endpoint]

    def listener(self, config: Config) -> ListenerSettings:
        listener: ListenerSettings = getattr(config, self.section)
        return listener

    def addresses(self, config: Config) -> list[ListenAddress]:
        """Those of our addresses that it leads to. spamc may use any of spamd's."""
        return [
            address
            for address in self.listener(config).listen
            if self.mode == "spamc" or self.service.reaches(self.endpoint, address)
        ]

    def is_ours(self, config: Config) -> bool:
        return bool(self.addresses(config))

    def __str__(self) -> str:
        return f"{self.setting} = {self.service.settings[self.setting]}"


def all_routes(postfix: Postfix) -> list[Route]:
    on_arrival = [route for service in postfix.services for route in routes_from(service, postfix)]
    return on_arrival + delivery_routes(postfix)


def our_routes(config: Config, postfix: Postfix) -> list[Route]:
    return [route for route in all_routes(postfix) if route.is_ours(config)]


def is_proxied(ours: list[Route]) -> bool:
    return any(route.section == "proxy" for route in ours)


def is_delivering(ours: list[Route]) -> bool:
    return any(route.mode == "lmtp" for route in ours)


def delivery_routes(postfix: Postfix) -> list[Route]:
    """The ways in which Postfix delivers by LMTP."""
    routes = []
    for setting in _DELIVERY_SETTINGS:
        name, _, endpoint = postfix.settings[setting].partition(":")
        transport = postfix.named(name, "unix")
        if transport and transport.program == "lmtp" and endpoint:
            routes.append(Route(transport, "lmtp", setting, endpoint, transport))
        elif transport is None and endpoint.startswith(("inet:", "unix:")):
            missing = Service(name, "unix", ("lmtp",), False, postfix.settings)
            routes.append(Route(missing, "lmtp", setting, endpoint))
    return routes


def routes_from(service: Service, postfix: Postfix) -> list[Route]:
    if service.program == "pickup":
        # It is the cleanup server that calls the milters for local mail.
        milters = _milters(postfix.cleanup_of(service), "non_smtpd_milters")
    elif service.program != "smtpd":
        return []
    elif endpoint := service.settings["smtpd_proxy_filter"]:
        # The message goes to the proxy instead of the queue, so no other filter sees its body.
        return [Route(service, "before-queue", "smtpd_proxy_filter", endpoint)]
    else:
        milters = _milters(service, "smtpd_milters")
    return _content_filter(service, postfix) + ([] if service.skips("milters") else milters)


def _content_filter(service: Service, postfix: Postfix) -> list[Route]:
    name, _, endpoint = service.settings["content_filter"].partition(":")
    if not name:
        return []
    transport = postfix.named(name, "unix")
    words = transport.command if transport else ()
    runs_spamc = any(Path(word.removeprefix("argv=")).name == "spamc" for word in words)
    mode: Mode = "spamc" if runs_spamc else "after-queue"
    return [Route(service, mode, "content_filter", endpoint, transport)]


def milter_endpoint(item: str) -> str:
    """Of `inet:HOST:PORT`, or of `{ inet:HOST:PORT, default_action=accept, ... }`."""
    return re.split(r"[\s,]", item.strip("{} \t"))[0]


def _milters(service: Service, setting: str) -> list[Route]:
    routes = []
    for item in service.items(setting):
        endpoint = milter_endpoint(item)
        own_action = re.search(r"default_action\s*=\s*(\w+)", item)
        action = own_action[1] if own_action else service.settings["milter_default_action"]
        routes.append(Route(service, "milter", setting, endpoint, default_action=action.lower()))
    return routes
