"""Checks that what `authentication.trusted` believes is the verifiers' word, and no sender's."""

from collections.abc import Iterable, Iterator

from nbmilter.config.schema import Config
from nbmilter.doctor import Diagnosis, problem, warning
from nbmilter.doctor.postfix import Postfix, Service
from nbmilter.doctor.routes import Route, routes_from
from nbmilter.doctor.tables import look_up
from nbmilter.doctor.verifiers import RECEIVED_SPF, RESULTS, policy_services_of, verifiers_of
from nbmilter.message.authentication import is_believed

TABLE_FILE = "authentication.header_checks"
CHECK_SPF_ITSELF = "Set SPFIgnoreResults and SPFSelfValidate to true in opendmarc.conf"
_SETUP = "`nbmilter setup postfix`"


def ids_in(trusted: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(entry.partition("/")[0] for entry in trusted))


def pass_in(authserv_id: str, method: str) -> str:
    return f"{RESULTS}: {authserv_id}; {method}=pass"


def removes(field: str, service: Service, postfix: Postfix) -> bool:
    """Whether header_checks, which run before the milters do, take this field out."""
    action = look_up(field, _header_checks(service, postfix), postfix).upper()
    return action.startswith(("IGNORE", "STRIP", "REJECT", "DISCARD"))


def _header_checks(service: Service, postfix: Postfix) -> list[str]:
    tables = postfix.cleanup_of(service).items("header_checks")
    return [] if service.skips("header_body_checks") else tables


def check_border(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    trusted = config.authentication.trusted
    for service in postfix.entrances() if trusted else ():
        verifiers = verifiers_of(service, postfix)
        local = {service.settings["myhostname"].lower(), *(v.authserv_id for v in verifiers)}
        for name in ids_in(trusted):
            methods = ["dmarc", "spf"] if is_believed(name, "spf", trusted) else ["dmarc"]
            if all(removes(pass_in(name, method), service, postfix) for method in methods):
                continue
            message = (
                f"authentication.trusted has {name}, and the service {service.name} lets in "
                "Authentication-Results that a sender wrote in that name."
            )
            fix = f"{_SETUP} adds the header_checks that remove them."
            if name not in local:
                fix = "Nothing, if that gateway removes them and all mail comes through it."
            yield (problem if name in local else warning)("forged-results", message, fix)
        for each in (v for v in verifiers if is_believed(v.authserv_id, "dmarc", trusted)):
            forgeries = {
                RESULTS: pass_in(each.authserv_id, "spf"),
                RECEIVED_SPF: f"{RECEIVED_SPF}: pass",
            }
            for name, field in forgeries.items():
                if each.believes_forged(name) and not removes(field, service, postfix):
                    yield problem(
                        "forged-results",
                        f"OpenDMARC believes the SPF result in a sender's own {name}, so a forgery "
                        "can pass.",
                        f"{CHECK_SPF_ITSELF}.",
                    )


def check_spf(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    trusted = config.authentication.trusted
    for service in postfix.border():
        for each in verifiers_of(service, postfix):
            if each.lacks_spf or each.may_lack_spf:
                is_relied_on = each.lacks_spf and is_believed(each.authserv_id, "dmarc", trusted)
                doubt = "" if each.lacks_spf else ", unless your policy service or milter is one"
                yield (problem if is_relied_on else warning)(
                    "dmarc-without-spf",
                    f"OpenDMARC has no source of SPF results{doubt}. Without one, it fails good "
                    "mail that is not signed.",
                    f"{CHECK_SPF_ITSELF}, restart it, and run {_SETUP}.",
                )
        tables = [table for table in _header_checks(service, postfix) if TABLE_FILE in table]
        results = [pass_in(name, "spf") for name in ids_in(trusted)] + [f"{RECEIVED_SPF}: pass"]
        lost = {field.partition(":")[0] for field in results if look_up(field, tables, postfix)}
        for policy in policy_services_of(service, postfix):
            if lost.intersection(policy.fields):
                yield (problem if policy.is_known else warning)(
                    "spf-removed",
                    f"{TABLE_FILE} removes any SPF result that the policy service "
                    f"{policy.endpoint} writes, so DMARC can fail good mail.",
                    f"{_SETUP} mends that table.",
                )


def check_order(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Diagnosis]:
    trusted = ids_in(config.authentication.trusted)
    for service in postfix.border() if trusted and ours else ():
        milters = [route for route in routes_from(service, postfix) if route.mode == "milter"]
        place = next((n for n, route in enumerate(milters) if route in ours), len(milters))
        late = [v.program for v in verifiers_of(service, postfix) if v.route in milters[place:]]
        if late:
            yield problem(
                "verifier-order",
                f"nbmilter runs before {' and '.join(late)}, and so sees no results.",
                f"Put nbmilter last in smtpd_milters, as {_SETUP} does.",
            )
        elif not place and service.settings["myhostname"].lower() in trusted:
            yield warning(
                "verifier-order",
                f"On the service {service.name}, no milter sees the message before nbmilter, so "
                "none has written the Authentication-Results that it trusts.",
                "Put OpenDKIM and OpenDMARC in smtpd_milters, and use no smtpd_proxy_filter.",
            )
