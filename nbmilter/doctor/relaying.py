"""Checks on the entries of master.cf that relay mail to nbmilter and back into Postfix.

The way back serves the proxy, and mail that is released from the quarantine. Each entry inherits
the rest of the site's settings, which were not written for it.
"""

import shlex
import smtplib
from collections.abc import Iterable, Iterator

from nbmilter.config.schema import Config
from nbmilter.config.values import MaildirAddress, TcpAddress
from nbmilter.doctor import Diagnosis, problem, warning
from nbmilter.doctor.blueprint import (
    PACE,
    PROXY_TIMEOUT,
    REINJECTION,
    TRANSPORTS,
    Setting,
)
from nbmilter.doctor.postfix import Postfix, Service, host_and_port
from nbmilter.doctor.routes import Route, is_proxied

_TIMEOUT = 5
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


def check_relay(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    proxied = [route for route in ours if route.section == "proxy"]
    is_intended = config.proxy.listen and not ours and not config.milter.listen
    if not (proxied or is_intended):
        return
    relay = config.proxy.relay
    if isinstance(relay, MaildirAddress):
        if proxied:
            yield warning(
                "relay-to-maildir",
                f"Mail for every recipient ends in {relay.path}, and never returns to Postfix.",
                "Set proxy.relay to Postfix's re-injection port.",
            )
        return
    service = postfix.smtpd_at(relay)
    yield from _check_answers("proxy.relay", relay, service)
    if service is None:
        return
    for route in (route for route in ours if route.service == service):
        yield (problem if route.section == "proxy" else warning)(
            "loop" if route.section == "proxy" else "scored-twice",
            f"The re-injection service {service.name} sends mail back to nbmilter: {route}.",
            f"Give proxy.relay a service of its own, with `-o {route.setting}=` in master.cf.",
        )
    # On one machine, the proxy connects from the address that it connects to.
    if not service.lists("smtpd_authorized_xforward_hosts", relay.host):
        yield problem(
            "xforward",
            f"The re-injection service {service.name} does not authorise XFORWARD, so Postfix "
            "takes remote mail for local and may rewrite its headers.",
            f"postconf -P '{service.key}/smtpd_authorized_xforward_hosts=127.0.0.0/8,[::1]'",
        )
    if any(_size_limit(service) < _size_limit(route.service) for route in proxied):
        yield problem(
            "size-limit",
            f"The re-injection service {service.name} has a lower message_size_limit than the "
            "service that takes the mail, so large messages are not delivered.",
            "Remove or raise its message_size_limit in master.cf.",
        )


def release_address(config: Config, ours: list[Route]) -> TcpAddress | None:
    """Where `quarantine release` sends mail, if any is held and the proxy does not send there."""
    thresholds = [config.thresholds, *(each.thresholds for each in config.recipients.values())]
    is_miltered = config.milter.quarantine == "maildir" and any(r.mode == "milter" for r in ours)
    is_any_held = any(each.quarantine is not None for each in thresholds) or any(
        rule.withholds for rule in config.all_rules
    )
    if not ((is_proxied(ours) or is_miltered) and is_any_held):
        return None
    next_hop = config.quarantine.release_to or config.proxy.relay
    is_the_proxys = is_proxied(ours) and next_hop == config.proxy.relay
    return None if isinstance(next_hop, MaildirAddress) or is_the_proxys else next_hop


def check_release(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    if (next_hop := release_address(config, ours)) is None:
        return
    service = postfix.smtpd_at(next_hop)
    yield from _check_answers("`quarantine release`", next_hop, service)
    if any(route.service == service for route in ours):
        yield problem(
            "loop",
            f"Mail released to {next_hop} passes through nbmilter, and is quarantined again.",
            "Point quarantine.release_to at a re-injection service that has no filter.",
        )


def check_spamc_pipe(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    if any(route.mode == "spamc" and route.service.program == "pickup" for route in ours):
        yield problem(
            "loop",
            "The spamc pipe re-injects with sendmail, and content_filter sends that mail back.",
            "Move content_filter from main.cf to the smtp service in master.cf.",
        )


def _check_answers(user: str, address: TcpAddress, service: Service | None) -> Iterator[Diagnosis]:
    try:
        smtplib.SMTP(address.host, address.port, "localhost", _TIMEOUT).quit()
    except OSError as error:
        yield problem(
            "next-hop-down",
            f"{user} sends to {address}, where no SMTP server answers: {error}.",
            "Start or reload Postfix, and read its log."
            if service
            else f"Add the re-injection service from conf/postfix to master.cf, on {address}.",
        )


def _size_limit(service: Service) -> float:
    return service.number("message_size_limit") or float("inf")


def check_options(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    for route in ours:
        if route.mode in TRANSPORTS and route.transport:
            is_ipv6 = ":" in host_and_port(route.endpoint)[0]
            unused = "_bind_address" if is_ipv6 else "_bind_address6"
            options = TRANSPORTS[route.mode].options
            yield from _compare(
                route.transport, (s for s in options if not s.name.endswith(unused))
            )
        elif route.mode == "before-queue":
            yield from _compare(route.service, [PROXY_TIMEOUT])
    relay = config.proxy.relay if is_proxied(ours) else None
    for address in (relay, release_address(config, ours)):
        if service := postfix.smtpd_at(address):
            yield from _compare(service, REINJECTION.options)


def _compare(service: Service, wanted: Iterable[Setting]) -> Iterator[Diagnosis]:
    for setting in wanted:
        if setting.harm and not setting.is_met_by(service):
            value = service.settings[setting.name] or "(empty)"
            option = f"{service.key}/{setting.name}={setting.value}"
            yield Diagnosis(
                setting.harm.severity,
                "inherited-setting",
                f"The service {service.name} has {setting.name} = {value}, "
                f"so {setting.harm.effect}.",
                f"postconf -P {shlex.quote(option)}",
            )


def check_pace(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    for route in ours:
        if route.mode not in TRANSPORTS or (transport := route.transport) is None:
            continue
        for setting in PACE:
            name = f"{transport.name}_{setting.name}"
            if route.mode == "lmtp" and name in postfix.written:
                continue  # How fast mailboxes are filled is for the site to say.
            if setting.harm and not setting.tolerates(transport, name):
                yield Diagnosis(
                    setting.harm.severity,
                    "inherited-setting",
                    f"The queue manager has {name} = {transport.settings[name]}, "
                    f"so {setting.harm.effect}.",
                    f"postconf {name}={setting.value}",
                )


def check_address_mappings(
    config: Config, postfix: Postfix, ours: list[Route]
) -> Iterator[Diagnosis]:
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
    service = postfix.smtpd_at(config.proxy.relay)
    return None if service is None or service.settings["content_filter"] else service


def _maps_addresses(service: Service) -> bool:
    return not service.skips("address_mappings")


def check_displaced_filter(
    config: Config, postfix: Postfix, ours: list[Route]
) -> Iterator[Diagnosis]:
    """The proxy's entries override content_filter, which may be the site's virus scanner."""
    theirs, back = postfix.settings["content_filter"], _last_hop(config, postfix)
    is_ours = any(str(route) == f"content_filter = {theirs}" for route in ours)
    if theirs and back and not is_ours and is_proxied(ours):
        yield warning(
            "filter-skipped",
            f"Mail that passes nbmilter's proxy no longer passes content_filter = {theirs}.",
            f"To keep that filter, set `-o content_filter={theirs}` on the service {back.name}.",
        )
