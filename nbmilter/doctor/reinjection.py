"""Checks on the way back into Postfix, for the proxy's mail and for released mail."""

import smtplib
from collections.abc import Iterator

from nbmilter.config.schema import Config
from nbmilter.config.values import MaildirAddress, TcpAddress
from nbmilter.doctor.finding import Finding, problem, warning
from nbmilter.doctor.postfix import Postfix, Service
from nbmilter.doctor.routes import Route

_TIMEOUT = 5


def check_relay(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Finding]:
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
            f"postconf -P '{service.name}/{service.type}/smtpd_authorized_xforward_hosts="
            "127.0.0.0/8,[::1]'",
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
    is_proxied = any(route.section == "proxy" for route in ours)
    is_miltered = config.milter.quarantine == "maildir" and any(r.mode == "milter" for r in ours)
    if not (is_proxied or is_miltered) or all(each.quarantine is None for each in thresholds):
        return None
    next_hop = config.quarantine.release_to or config.proxy.relay
    if isinstance(next_hop, MaildirAddress) or (is_proxied and next_hop == config.proxy.relay):
        return None
    return next_hop


def check_release(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Finding]:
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


def check_spamc_pipe(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Finding]:
    if any(route.mode == "spamc" and route.service.program == "pickup" for route in ours):
        yield problem(
            "loop",
            "The spamc pipe re-injects with sendmail, and content_filter sends that mail back.",
            "Move content_filter from main.cf to the smtp service in master.cf.",
        )


def _check_answers(user: str, address: TcpAddress, service: Service | None) -> Iterator[Finding]:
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
