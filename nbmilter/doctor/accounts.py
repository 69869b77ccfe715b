"""Checks that submitted mail is watched, and that no account seems stolen."""

import shlex
from collections.abc import Iterator

from nbmilter.config.schema import Config
from nbmilter.doctor import Diagnosis, problem, warning
from nbmilter.doctor.postfix import Postfix, Service
from nbmilter.doctor.routes import Route
from nbmilter.doctor.wiring import takes_logins
from nbmilter.errors import UserError
from nbmilter.operations.accounts import suspect_accounts


def submission_services(postfix: Postfix) -> list[Service]:
    """SASL that is on in main.cf is also on for a filter's way back, where nobody logs in."""
    return [
        each
        for each in postfix.services
        if takes_logins(each) and (each.is_submission or not each.is_on_loopback)
    ]


def check_watched(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    if not ours or config.outbound.protect == "off":
        return
    enough = ("milter",) if config.outbound.protect == "stop" else ("milter", "after-queue")
    watched = {route.service.key for route in ours if route.mode in enough}
    if names := [each.name for each in submission_services(postfix) if each.key not in watched]:
        effect = "stopped" if config.outbound.protect == "stop" else "noticed"
        yield warning(
            "outbound-unwatched",
            f"Mail that your users send through the service {' or '.join(names)} does not pass "
            f"the milter, so a stolen account would not be {effect}.",
            "Run `nbmilter setup postfix`. Port 25, and a service that has a proxy, need "
            "`--mode milter`. A service with no_milters must lose that option.",
        )


def check_suspects(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    try:
        suspects = suspect_accounts(config)
    except (UserError, OSError) as error:
        yield problem(
            "state-permissions",
            f"The record of accounts cannot be read: {error}",
            "Run doctor as root. If the file is damaged, delete it; habits then form anew.",
        )
        return
    for each in suspects:
        state = "Its mail is deferred" if each.is_stopped else "It is still sending"
        yield problem(
            "stolen-account",
            f"The account {each.account!r} seems stolen: {each.detail}. {state}.",
            f"Change its password, then: nbmilter accounts resume {shlex.quote(each.account)}",
        )
