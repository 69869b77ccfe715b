"""`setup service`: the user, the config, the unit, and a daemon that answers."""

import shutil
import sys
from pathlib import Path

from nbmilter.config.loader import load_config
from nbmilter.doctor.postfix import read_postfix
from nbmilter.doctor.programs import answers, attempt, find_program, run
from nbmilter.doctor.routes import our_routes
from nbmilter.errors import UserError
from nbmilter.setup import daemon, systemd, yaml_text
from nbmilter.setup.plan import Edit, Plan, PlanStep, edits_for
from nbmilter.shipped import shipped_file

SYSTEM_CONFIG = Path("/etc/nbmilter/nbmilter.yaml")
SYSUSERS_FOLDER = Path("/etc/sysusers.d")
_HIDDEN_FROM_THE_UNIT = ("/home/", "/root/", "/tmp/", "/var/tmp/", "/run/user/")


def plan_service(config_path: Path) -> Plan:
    if not systemd.has_systemd():
        raise UserError(
            "systemd does not run here. Have your own supervisor run `nbmilter serve` as a user "
            "of its own; the other parts of `setup` work with a daemon that answers"
        )
    has_config = config_path.exists()
    sample = shipped_file("conf/nbmilter.yaml").read_text()
    config = load_config(config_path) if has_config else yaml_text.config_of(sample, config_path)
    edits = [] if has_config else [Edit(config_path, None, sample, 0o640)]
    if systemd.unit_property("LoadState") == "masked":
        raise UserError("the unit is masked; run `systemctl unmask nbmilter` first")
    if systemd.unit_property("LoadState") == "not-found":
        users = shipped_file("systemd/nbmilter.sysusers").read_text()
        unit = _unit(config_path)
        edits += edits_for(
            {
                SYSUSERS_FOLDER / "nbmilter.conf": users,
                systemd.UNIT_FOLDER / "nbmilter.service": unit,
            }
        )
    elif not systemd.has_unit_for(config_path):
        raise UserError(f"the unit nbmilter is installed already, and does not use {config_path}")
    edits += systemd.unit_edits(config)
    wanted = [(name, daemon.reachable(address)) for name, address in daemon.listeners(config)]
    was_enabled, was_active = systemd.unit_is("enabled"), systemd.unit_is("active")
    if not edits and was_enabled and was_active and all(answers(*each) for each in wanted):
        return Plan([])

    def start() -> None:
        run("systemd-sysusers")
        _let_the_daemon_read(config_path)
        systemd.systemctl("enable")
        systemd.systemctl("restart")
        daemon.wait_for(wanted)

    def stop() -> None:
        if not was_enabled:
            attempt("systemctl", "disable", "nbmilter")
        attempt("systemctl", "daemon-reload")
        attempt("systemctl", "restart" if was_active else "stop", "nbmilter")

    return Plan(
        [PlanStep(edits, "Make the user nbmilter, then enable and start the service", start, stop)],
        ["Next: nbmilter setup postfix"],
    )


def plan_undo(edits: list[Edit], config_path: Path, postfix_dir: Path | None) -> Plan:
    if not stop_step(edits).action:
        unit = systemd.UNIT_FOLDER / "nbmilter.service"
        notes = [f"setup has no record of making {unit}, so it stays."] if unit.exists() else []
        return Plan([daemon.undo_step(edits, config_path)], notes)
    if find_program("postconf") and our_routes(load_config(config_path), read_postfix(postfix_dir)):
        raise UserError("Postfix's mail would wait for nbmilter; run `setup postfix --undo` first")

    def reload() -> None:
        if config_path.exists():
            _let_the_daemon_read(config_path)
        run("systemctl", "daemon-reload")

    note = "The user nbmilter stays, and so do its lessons and its quarantine."
    return Plan([stop_step(edits), PlanStep(edits, "Reload systemd", reload)], [note])


def stop_step(edits: list[Edit]) -> PlanStep:
    """If these edits remove the unit."""
    if not any(edit.path.name == "nbmilter.service" for edit in edits):
        return PlanStep([])
    return PlanStep(
        [],
        "Stop and disable the service",
        lambda: run("systemctl", "disable", "--now", "nbmilter"),
        lambda: run("systemctl", "enable", "--now", "nbmilter"),
    )


def _unit(config_path: Path) -> str:
    for path in (Path(sys.executable), Path(sys.executable).resolve(), Path(__file__), config_path):
        if str(path).startswith(_HIDDEN_FROM_THE_UNIT):
            raise UserError(f"the service cannot see {path}; install nbmilter under /opt, say")
    return systemd.fitted("nbmilter.service", config_path)


def _let_the_daemon_read(config_path: Path) -> None:
    found = config_path.stat()
    if found.st_gid == 0 and found.st_mode & 0o044 == 0o040:
        shutil.chown(config_path, group="nbmilter")
