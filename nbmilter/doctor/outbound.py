"""Checks on what becomes of the mail that the site's own users send."""

from collections.abc import Iterator

from nbmilter.config.schema import Config
from nbmilter.doctor.finding import Finding, warning
from nbmilter.doctor.postfix import Postfix, Service
from nbmilter.doctor.routes import Route


def check_outbound(config: Config, postfix: Postfix, ours: list[Route]) -> Iterator[Finding]:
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
        names = [r.service.name for r in ours if r.mode == mode and takes_logins(r.service)]
        if names and not is_spared:
            yield warning(
                "outbound-scored",
                f"Mail that your users send through the service {' or '.join(names)} is scored, "
                "and can be tagged or refused as spam.",
                fix,
            )


def takes_logins(service: Service) -> bool:
    is_meant_for_it = service.is_submission or service.is_on("smtpd_sasl_auth_enable")
    return service.program == "smtpd" and is_meant_for_it
