"""Run every check. None of them changes a setting or sends mail."""

from dataclasses import dataclass
from pathlib import Path

from nbmilter.config.schema import Config
from nbmilter.doctor import (
    Diagnosis,
    authentication,
    delivery,
    machine,
    problem,
    relaying,
    warning,
    wiring,
)
from nbmilter.doctor.postfix import Postfix, default_folder, read_postfix
from nbmilter.doctor.programs import find_program
from nbmilter.doctor.routes import Route, our_routes

# Each takes our configuration, Postfix's, and the routes by which Postfix reaches us.
_CHECKS_OF_SETTINGS = (
    wiring.check_wired,
    wiring.check_chroot,
    wiring.check_protocols,
    wiring.check_milter_maps,
    wiring.check_transport,
    wiring.check_other_filters,
    wiring.check_reject,
    wiring.check_size_limit,
    wiring.check_default_action,
    wiring.check_local_mail,
    wiring.check_own_hosts,
    relaying.check_options,
    relaying.check_pace,
    relaying.check_address_mappings,
    relaying.check_displaced_filter,
    wiring.check_outbound,
    wiring.check_watched,
    delivery.check_lmtp_wired,
    delivery.check_delimiter,
    relaying.check_spamc_pipe,
)
_CHECKS_OF_RUNNING_SYSTEM = (
    relaying.check_relay,
    relaying.check_release,
    delivery.check_lmtp_relay,
    authentication.check_border,
    authentication.check_spf,
    authentication.check_order,
    machine.check_listening,
    machine.check_sockets,
)


@dataclass(frozen=True)
class Examination:
    routes: list[Route]
    findings: list[Diagnosis]
    """Problems first."""

    @property
    def problems(self) -> int:
        return sum(finding.severity == "problem" for finding in self.findings)


def examine(
    config: Config, postfix_dir: Path | None, dovecot_file: Path | None = None
) -> Examination:
    if absence := _absence_of_postfix(config, postfix_dir):
        ours, found = [], [absence]
    else:
        postfix = read_postfix(postfix_dir)
        ours, found = our_routes(config, postfix), examine_settings(config, postfix)
        for check in _CHECKS_OF_RUNNING_SYSTEM:
            found += check(config, postfix, ours)
    found += machine.check_state(config)
    found += machine.check_timers()
    found += machine.check_model(config)
    found += machine.check_suspects(config)
    found += delivery.check_dovecot(config, ours, dovecot_file)
    # Services that share a setting from main.cf give the same finding.
    return Examination(ours, sorted(dict.fromkeys(found), key=lambda f: f.severity != "problem"))


def _absence_of_postfix(config: Config, folder: Path | None) -> Diagnosis | None:
    if not find_program("postconf"):
        what, fix = "Postfix is not installed", "Install Postfix"
    elif not (main_cf := (folder or default_folder()) / "main.cf").exists():
        what, fix = f"Postfix has no {main_cf}", "Run `dpkg-reconfigure postfix`"
    else:
        return None
    needs_it = config.proxy.listen or config.milter.listen or config.lmtp.listen
    return (problem if needs_it else warning)(
        "no-postfix",
        f"{what}, so the way that mail takes was not checked.",
        f"{fix}, and then `nbmilter setup postfix`. If Postfix runs elsewhere, run doctor there.",
    )


def examine_settings(config: Config, postfix: Postfix) -> list[Diagnosis]:
    """What can be said of settings that are not in force yet."""
    ours = our_routes(config, postfix)
    return [finding for check in _CHECKS_OF_SETTINGS for finding in check(config, postfix, ours)]
