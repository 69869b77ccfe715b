"""Checks on what the way to nbmilter and back inherits from the rest of a site's Postfix."""

import shlex
from collections.abc import Iterable, Iterator

from nbmilter.config.schema import Config
from nbmilter.config.values import TcpAddress
from nbmilter.doctor.blueprint import (
    LMTP_TRANSPORT,
    PACE,
    PROXY_TIMEOUT,
    REINJECTION,
    TRANSPORT,
    Setting,
)
from nbmilter.doctor.finding import Finding, problem, warning
from nbmilter.doctor.postfix import Postfix, Service
from nbmilter.doctor.reinjection import release_address
from nbmilter.doctor.routes import Route

_TRANSPORTS = {"after-queue": TRANSPORT, "lmtp": LMTP_TRANSPORT}
_ADDRESS_MAPPINGS = (
    "virtual_alias_maps",
    "canonical_maps",
    "sender_canonical_maps",
    "recipient_canonical_maps",
    "masquerade_domains",
    "always_bcc",
    "sender_bcc_maps",
    "recipient_bcc_maps",
)


def check_options(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Finding]:
    for route in ours:
        if route.mode in _TRANSPORTS and route.transport:
            is_ipv6 = route.endpoint.removeprefix("inet:").count(":") > 1
            unused = "_bind_address" if is_ipv6 else "_bind_address6"
            options = _TRANSPORTS[route.mode].options
            yield from _compare(
                route.transport, (s for s in options if not s.name.endswith(unused))
            )
        elif route.mode == "before-queue":
            yield from _compare(route.service, [PROXY_TIMEOUT])
    is_proxied = any(route.section == "proxy" for route in ours)
    for address in (is_proxied and config.proxy.relay, release_address(config, ours)):
        if isinstance(address, TcpAddress) and (service := postfix.smtpd_at(address)):
            yield from _compare(service, REINJECTION.options)


def _compare(service: Service, wanted: Iterable[Setting]) -> Iterator[Finding]:
    for setting in wanted:
        if setting.harm and not setting.is_met_by(service):
            value = service.settings[setting.name] or "(empty)"
            option = f"{service.key}/{setting.name}={setting.value}"
            yield Finding(
                setting.harm.severity,
                "inherited-setting",
                f"The service {service.name} has {setting.name} = {value}, "
                f"so {setting.harm.effect}.",
                f"postconf -P {shlex.quote(option)}",
            )


def check_pace(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Finding]:
    for route in ours:
        if route.mode not in _TRANSPORTS or (transport := route.transport) is None:
            continue
        for setting in PACE:
            name = f"{transport.name}_{setting.name}"
            if route.mode == "lmtp" and name in postfix.written:
                continue  # How fast mailboxes are filled is for the site to say.
            if setting.harm and not setting.tolerates(transport, name):
                yield Finding(
                    setting.harm.severity,
                    "inherited-setting",
                    f"The queue manager has {name} = {transport.settings[name]}, "
                    f"so {setting.harm.effect}.",
                    f"postconf {name}={setting.value}",
                )


def check_address_mappings(
    config: Config, postfix: Postfix, ours: list[Route]
) -> Iterator[Finding]:
    """Aliases and automatic copies must be applied exactly once."""
    back = _last_hop(config, postfix)
    mapping = next((name for name in _ADDRESS_MAPPINGS if postfix.settings[name]), None)
    if back is None or mapping is None:
        return
    for route in (route for route in ours if route.section == "proxy"):
        is_mapped_first = route.mode == "after-queue" and _maps_addresses(route.service)
        if is_mapped_first and _maps_addresses(back):
            yield warning(
                "address-mappings",
                f"{mapping} is applied both before and after nbmilter, which can duplicate mail.",
                f"Add no_address_mappings to receive_override_options of {route.service.name}.",
            )
        elif not is_mapped_first and not _maps_addresses(back):
            yield problem(
                "address-mappings",
                f"{mapping} is applied neither before nor after nbmilter, so mail can bounce.",
                f"Give {back.name} receive_override_options without no_address_mappings.",
            )


def _last_hop(config: Config, postfix: Postfix) -> Service | None:
    """The re-injection service, unless it hands mail to a further filter."""
    relay = config.proxy.relay
    service = postfix.smtpd_at(relay) if isinstance(relay, TcpAddress) else None
    return None if service is None or service.settings["content_filter"] else service


def _maps_addresses(service: Service) -> bool:
    return "no_address_mappings" not in service.items("receive_override_options")


def check_displaced_filter(
    config: Config, postfix: Postfix, ours: list[Route]
) -> Iterator[Finding]:
    """The proxy's entries override content_filter, which may be the site's virus scanner."""
    theirs, back = postfix.settings["content_filter"], _last_hop(config, postfix)
    is_ours = any(str(route) == f"content_filter = {theirs}" for route in ours)
    if theirs and back and not is_ours and any(route.section == "proxy" for route in ours):
        yield warning(
            "filter-skipped",
            f"Mail that passes nbmilter's proxy no longer passes content_filter = {theirs}.",
            f"To keep that filter, set `-o content_filter={theirs}` on the service {back.name}.",
        )
