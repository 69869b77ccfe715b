"""Checks on the way from Postfix to nbmilter, and on which mail takes it."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from nbmilter.config.schema import Config
from nbmilter.config.values import TcpAddress, UnixAddress
from nbmilter.doctor import Diagnosis, problem, warning
from nbmilter.doctor.postfix import (
    Postfix,
    default_of,
    endpoint_of,
    host_and_port,
    ip_addresses,
    socket_path,
)
from nbmilter.doctor.routes import Route, all_routes, is_delivering, routes_from
from nbmilter.doctor.tables import lines_of_tables

# How the milters of rspamd and SpamAssassin are usually named.
_OTHER_SPAM_FILTER = re.compile(r":11332$|rspamd|spamass")


def check_wired(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    if (
        not ours
        and config.spamd.listen
        and not (config.proxy.listen or config.milter.listen or config.lmtp.listen)
    ):
        yield warning(
            "not-wired",
            "Only the spamd listener is on, and Postfix does not run spamc.",
            "Nothing, if procmail or another program runs spamc. Otherwise turn on milter.listen.",
        )
    elif postfix.disabled and not postfix.border() and not is_delivering(ours):
        yield problem(
            "not-wired",
            "master_service_disable turns off the service that takes mail from outside.",
            "postconf -X master_service_disable",
        )
    elif not ours:
        others = ", ".join(dict.fromkeys(map(str, all_routes(postfix))))
        yield problem(
            "not-wired",
            "Postfix sends no mail to nbmilter." + (f" It has {others}." if others else ""),
            _how_to_wire(config),
        )
    elif not is_delivering(ours) and (public := postfix.smtpd_at(TcpAddress("0.0.0.0", 25))):
        # Another filter on port 25 may pass mail on to a service that is wired to us.
        is_chained = any(route.mode != "milter" for route in routes_from(public, postfix))
        if not is_chained and all(route.service != public for route in ours):
            yield problem(
                "not-wired",
                f"Mail to port 25 (service {public.name}) does not pass through nbmilter.",
                _how_to_wire(config),
            )


def _how_to_wire(config: Config) -> str:
    return f"{_by_hand(config)} `nbmilter setup postfix` does that."


def _by_hand(config: Config) -> str:
    if config.milter.listen:
        return f"Add {endpoint_of(config.milter.listen[0])} to smtpd_milters, and reload Postfix."
    if config.lmtp.listen:
        return f"Point virtual_transport or mailbox_transport at {config.lmtp.listen[0]}."
    if config.proxy.listen:
        return (
            f"Point content_filter or smtpd_proxy_filter at {config.proxy.listen[0]}, as the "
            "snippets in conf/postfix do, or turn on milter.listen and add it to smtpd_milters."
        )
    return "Turn on milter.listen, such as 127.0.0.1:10027, and add it to smtpd_milters."


def check_chroot(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    queue = postfix.settings["queue_directory"]
    for route in all_routes(postfix):
        path = socket_path(route.endpoint)
        address = UnixAddress(Path(path)) if path else None
        if address in route.listener(config).listen and route not in ours:
            name = f"nbmilter/{route.section}.sock"
            yield problem(
                "chroot",
                f"The service {route.service.name} is chrooted, so it looks for {address} "
                f"under {queue} and does not find it.",
                f"Use TCP. Or set {route.section}.listen to unix:{queue}/{name}, and write "
                f"unix:{name} in {route.setting}.",
            )


def check_protocols(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    """Postfix neither connects nor listens outside inet_protocols. Its master exits if told to."""
    uses = [(route.service, route.endpoint) for route in ours if route.mode != "spamc"]
    if way_back := postfix.smtpd_at(config.proxy.relay):
        uses.append((way_back, way_back.name))
    for service, endpoint in uses:
        host = "" if socket_path(endpoint) else host_and_port(endpoint)[0]
        needed = {"ipv6" if ":" in address else "ipv4" for address in ip_addresses(host)}
        protocols = service.settings["inet_protocols"].lower()
        if needed and not any(each in protocols for each in ("all", *needed)):
            yield problem(
                "not-wired",
                f"Postfix has inet_protocols = {protocols}, and so cannot use {endpoint}.",
                f"Add {min(needed)} to inet_protocols and restart Postfix, or give nbmilter "
                "addresses that Postfix can use.",
            )


def check_other_filters(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    for route in all_routes(postfix):
        if route not in ours and _OTHER_SPAM_FILTER.search(route.endpoint):
            yield warning(
                "other-filter",
                f"{route.endpoint} in {route.setting} looks like another spam filter. Whichever "
                "runs last decides the X-Spam headers, and the other may still reject mail.",
                "Remove it, unless it also signs with DKIM or scans for viruses.",
            )
    for service in postfix.services:
        modes = [r.mode for r in ours if r.service == service and r.mode != "lmtp"]
        if len(modes) > 1:
            yield warning(
                "scored-twice",
                f"The service {service.name} sends mail to nbmilter twice: {' and '.join(modes)}.",
                "Keep one of them.",
            )


def check_milter_maps(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    """The table's milters take the place of smtpd_milters. DISABLE is meant to skip them all."""
    for route in (route for route in ours if route.setting == "smtpd_milters"):
        tables = route.service.settings.get("smtpd_milter_maps", "")
        for place, line in {"smtpd_milter_maps": tables, **lines_of_tables(tables)}.items():
            milters = re.findall(r"\b(?:inet|unix|local):[^\s,}]+", line)
            if milters and not any(replace(route, endpoint=m).is_ours(config) for m in milters):
                yield warning(
                    "milter-bypassed",
                    f"Clients that match {place} get other milters, and do not pass nbmilter.",
                    f"Add {route.endpoint} there, unless their mail should stay unscored.",
                )
                break


def check_transport(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    for route in ours:
        if route.lacks_transport:
            yield problem(
                "not-wired",
                f"{route} names a transport that is not in master.cf, so mail stays in the queue.",
                f"nbmilter setup postfix --mode {route.mode}",
            )
        if route.mode != "after-queue" or route.transport is None:
            continue
        name = route.transport.name
        if not route.transport.is_on("smtp_send_xforward_command"):
            yield problem(
                "xforward",
                f"The transport {name} sends no XFORWARD, so nbmilter sees neither the client's "
                "address nor the queue id.",
                f"postconf -P {name}/unix/smtp_send_xforward_command=yes",
            )
        if route.transport.settings["smtp_line_length_limit"] != "0":
            yield warning(
                "folded-lines",
                f"The transport {name} folds long lines, which breaks their DKIM signature.",
                f"postconf -P {name}/unix/smtp_line_length_limit=0",
            )


def check_reject(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    keys = {"thresholds.reject": config.thresholds} | {
        f"recipients.{name}.thresholds.reject": settings.thresholds
        for name, settings in config.recipients.items()
    }
    key = next((key for key, thresholds in keys.items() if thresholds.reject is not None), None)
    if key and any(route.mode == "after-queue" for route in ours):
        yield warning(
            "reject-after-queue",
            f"{key} is on, but an after-queue content_filter never rejects, since that would "
            "bounce. Such mail is quarantined if that is on, and otherwise tagged.",
            "To reject at the door, move to the milter or smtpd_proxy_filter.",
        )


def check_size_limit(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    for route in ours:
        theirs = route.service.settings["message_size_limit"]
        if theirs.isdecimal() and not 0 < int(theirs) <= config.limits.message_size:
            yield problem(
                "size-limit",
                f"Postfix accepts messages of {f'{theirs} bytes' if int(theirs) else 'any size'}, "
                f"but limits.message_size is {config.limits.message_size}.",
                f"Raise limits.message_size to {theirs} or more, or lower message_size_limit."
                if int(theirs)
                else f"postconf message_size_limit={config.limits.message_size}",
            )


def check_default_action(
    config: Config, postfix: Postfix, ours: list[Route]
) -> Iterator[Diagnosis]:
    best = default_of("milter_default_action")
    fix = f"Set milter_default_action = {best}, so that senders try again."
    for action in (route.default_action for route in ours):
        situation = f"The milter's default action is {action}: while nbmilter is down or restarting"
        if action == "reject":
            yield problem("milter-default-action", f"{situation}, all mail bounces.", fix)
        elif action == "accept":
            yield warning(
                "milter-default-action",
                f"{situation}, mail is delivered unscored, with any X-Spam headers it came with.",
                fix,
            )
        elif action == "quarantine":
            yield warning(
                "milter-default-action", f"{situation}, all mail goes to the hold queue.", fix
            )
        elif (action, best) == ("tempfail", "shutdown"):
            effect = "and afterwards, every message on a connection that was open fails."
            yield warning("milter-default-action", f"{situation}, {effect}", fix)


def check_local_mail(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    for route in (route for route in ours if route.setting == "non_smtpd_milters"):
        service = route.service
        others = route.without_milter(service.items(route.setting))
        option = f"{route.setting}={', '.join(others)}"
        if service.settings[route.setting] == postfix.settings[route.setting]:
            fix = f"postconf {shlex.quote(option)}"
        else:
            fix = f"postconf -P {shlex.quote(f'{service.key}/{option}')}"
        yield warning(
            "local-mail",
            "non_smtpd_milters includes nbmilter, so mail from cron, web forms and Sieve redirects "
            "is scored, and can be taken for spam.",
            fix,
        )


def missing_own_hosts(config: Config, postfix: Postfix, ours: list[Route]) -> list[str]:
    names = {postfix.settings["myhostname"]} | {r.service.settings["myhostname"] for r in ours}
    known = {*config.own_hosts, "localhost"}
    # As in reading mail, the entry `mx` stands for mx.example.org too.
    return sorted(n for n in map(str.lower, names) if not {n, n.partition(".")[0]} & known)


def check_own_hosts(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    if missing := missing_own_hosts(config, postfix, ours):
        yield warning(
            "own-hosts",
            f"Postfix calls itself {' and '.join(missing)}, which is not in own_hosts. A "
            "Received line that other software here writes under that name is learned as evidence.",
            f"Before you train, set own_hosts: [{', '.join([*config.own_hosts, *missing])}]",
        )


def check_outbound(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    policy = config.policy
    # The proxy looks for logins only when it is asked to, and before the queue it finds none.
    proxy_skips = policy.skip_authenticated and bool(config.authentication.own_domains)
    modes = {
        "milter": (
            policy.skip_authenticated or policy.leave_outbound,
            "Set policy.skip_authenticated: true",
        ),
        "after-queue": (proxy_skips or policy.leave_outbound, "Set policy.leave_outbound: true"),
        "before-queue": (False, "Have users send through a service without smtpd_proxy_filter."),
    }
    for mode, (is_spared, fix) in modes.items():
        names = [r.service.name for r in ours if r.mode == mode and r.service.takes_logins]
        if names and not is_spared:
            yield warning(
                "outbound-scored",
                f"Mail that your users send through the service {' or '.join(names)} is scored, "
                "and can be tagged or refused as spam.",
                fix,
            )


def check_watched(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    if not ours or config.outbound.protect == "off":
        return
    enough = ("milter",) if config.outbound.protect == "stop" else ("milter", "after-queue")
    watched = {route.service.key for route in ours if route.mode in enough}
    if names := [each.name for each in postfix.submission_services() if each.key not in watched]:
        effect = "stopped" if config.outbound.protect == "stop" else "noticed"
        yield warning(
            "outbound-unwatched",
            f"Mail that your users send through the service {' or '.join(names)} does not pass "
            f"the milter, so a stolen account would not be {effect}.",
            "Run `nbmilter setup postfix`. Port 25, and a service that has a proxy, need "
            "`--mode milter`. A service with no_milters must lose that option.",
        )
