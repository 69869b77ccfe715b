"""Checks that what `authentication.trusted` believes is the verifiers' word, and no sender's."""

from collections.abc import Iterator

from nbmilter.config.schema import Config
from nbmilter.doctor.finding import Finding, problem, warning
from nbmilter.doctor.postfix import Postfix, Service
from nbmilter.doctor.programs import attempt
from nbmilter.doctor.routes import Route, routes_from
from nbmilter.doctor.verifiers import verifiers_of

FORGED_SPF = "Received-SPF: pass"
_SETUP = "`nbmilter setup postfix`"


def forged_results(authserv_id: str) -> str:
    return f"Authentication-Results: {authserv_id}; dmarc=pass"


def cleanup_of(service: Service, postfix: Postfix) -> Service:
    return postfix.named(service.settings["cleanup_service_name"], "unix") or service


def removes(field: str, service: Service, postfix: Postfix) -> bool:
    """Whether header_checks, which run before the milters do, take this field out."""
    if "no_header_body_checks" in service.items("receive_override_options"):
        return False
    for table in cleanup_of(service, postfix).items("header_checks"):
        folder = postfix.settings["config_directory"]
        if action := attempt("postmap", "-c", folder, "-q", field, table).stdout.split():
            return action[0].upper() in ("IGNORE", "STRIP", "REJECT", "DISCARD")
    return False


def check_border(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Finding]:
    for service in postfix.border() if config.authentication.trusted else ():
        verifiers = verifiers_of(service, postfix)
        local = {service.settings["myhostname"].lower(), *(v.authserv_id for v in verifiers)}
        for name in config.authentication.trusted:
            if removes(forged_results(name), service, postfix):
                continue
            message = (
                f"authentication.trusted has {name}, and the service {service.name} lets in "
                "Authentication-Results that a sender wrote in that name."
            )
            fix = f"{_SETUP} adds the header_checks that remove them."
            if name not in local:
                fix = "Nothing, if that gateway removes them and all mail comes through it."
            yield (problem if name in local else warning)("forged-results", message, fix)
        is_fooled = any(verifier.believes_the_senders_spf for verifier in verifiers)
        if is_fooled and not removes(FORGED_SPF, service, postfix):
            yield warning(
                "forged-results",
                "OpenDMARC believes a Received-SPF that the sender wrote, so a forgery can pass.",
                "Set SPFIgnoreResults and SPFSelfValidate to true in opendmarc.conf.",
            )


def check_order(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Finding]:
    for service in postfix.border() if config.authentication.trusted and ours else ():
        milters = [route for route in routes_from(service, postfix) if route.mode == "milter"]
        place = next((n for n, route in enumerate(milters) if route in ours), len(milters))
        late = [v.program for v in verifiers_of(service, postfix) if v.route in milters[place:]]
        if late:
            yield problem(
                "verifier-order",
                f"nbmilter runs before {' and '.join(late)}, and so sees no results.",
                f"Put nbmilter last in smtpd_milters, as {_SETUP} does.",
            )
        elif not place and service.settings["myhostname"].lower() in config.authentication.trusted:
            yield warning(
                "verifier-order",
                f"On the service {service.name}, no milter sees the message before nbmilter, so "
                "none has written the Authentication-Results that it trusts.",
                "Put OpenDKIM and OpenDMARC in smtpd_milters, and use no smtpd_proxy_filter.",
            )
