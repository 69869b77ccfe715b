"""Run every check. None of them changes a setting or sends mail."""

from dataclasses import dataclass
from pathlib import Path

from nbmilter.config.schema import Config
from nbmilter.doctor import inheritance, machine, model, reinjection, wiring
from nbmilter.doctor.finding import Finding
from nbmilter.doctor.postfix import read_postfix
from nbmilter.doctor.routes import Route, all_routes

# Each takes our configuration, Postfix's, and the routes by which Postfix reaches us.
_CHECKS = (
    wiring.check_wired,
    wiring.check_chroot,
    wiring.check_transport,
    wiring.check_other_filters,
    wiring.check_reject,
    wiring.check_size_limit,
    wiring.check_default_action,
    wiring.check_local_mail,
    wiring.check_own_hosts,
    inheritance.check_options,
    inheritance.check_pace,
    inheritance.check_address_mappings,
    inheritance.check_displaced_filter,
    reinjection.check_relay,
    reinjection.check_release,
    reinjection.check_spamc_pipe,
    machine.check_listening,
    machine.check_sockets,
    machine.check_state,
    model.check_model,
)


@dataclass(frozen=True)
class Examination:
    routes: list[Route]
    findings: list[Finding]
    """Problems first."""

    @property
    def problems(self) -> int:
        return sum(finding.severity == "problem" for finding in self.findings)


def examine(config: Config, postfix_dir: Path | None) -> Examination:
    postfix = read_postfix(postfix_dir)
    ours = [route for route in all_routes(postfix) if route.is_ours(config)]
    # Services that share a setting from main.cf give the same finding.
    found = dict.fromkeys(finding for check in _CHECKS for finding in check(config, postfix, ours))
    return Examination(ours, sorted(found, key=lambda finding: finding.severity != "problem"))
