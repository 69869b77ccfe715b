"""What looks after a running server.

`setup timers` learns from the users' folders and writes a backup, every night. `setup monitoring`
writes the dashboard, the alert rules and the scrape job, as files.
"""

from collections.abc import Sequence
from pathlib import Path

from nbmilter.config.values import TcpAddress
from nbmilter.doctor.machine import TIMER_JOBS
from nbmilter.doctor.programs import attempt, find_program, run
from nbmilter.errors import UserError
from nbmilter.setup import daemon, systemd
from nbmilter.setup.daemon import ConfigFile
from nbmilter.setup.plan import Edit, Plan, PlanStep, edits_for
from nbmilter.shipped import shipped_file

BACKUP_FOLDER = Path("/var/backups/nbmilter")
_MONITORING_FILES = (
    "grafana/nbmilter.json",
    "prometheus/nbmilter-alerts.yml",
    "prometheus/prometheus.yml",
)


def plan_timers(config_path: Path, learn_options: Sequence[str], folder: Path, keep: int) -> Plan:
    if not systemd.has_systemd():
        raise UserError(
            "systemd does not run here. Have cron run `nbmilter learn --doveadm` and "
            f"`nbmilter model backup {folder}` every night"
        )
    arguments = {"nbmilter-backup": ["model", "backup", "--keep", str(keep), str(folder)]}
    notes = [f"The newest {keep} backups stay in {folder}. They hold the text of learned mail."]
    if learn_options or find_program("doveadm"):
        arguments["nbmilter-learn"] = ["learn", *(learn_options or ["--doveadm"])]
    else:
        notes.append("Nothing is learned at night, as there is no Dovecot; give --mailboxes.")
    texts = {}
    for job, words in arguments.items():
        texts[f"{job}.service"] = systemd.fitted(f"{job}.service", config_path, words)
        texts[f"{job}.timer"] = systemd.fitted(f"{job}.timer", config_path)
    # If its disk is not mounted, a backup must not land beneath it.
    texts["nbmilter-backup.service"] = texts["nbmilter-backup.service"].replace(
        f"RequiresMountsFor={BACKUP_FOLDER}", f"RequiresMountsFor={systemd.quoted(folder)}"
    )
    edits = edits_for({systemd.UNIT_FOLDER / name: text for name, text in texts.items()})
    off = [f"{job}.timer" for job in arguments if not _is_on(f"{job}.timer")]
    if not edits and not off:
        return Plan([], notes)

    def start() -> None:
        run("systemctl", "daemon-reload")
        run("systemctl", "enable", "--now", *(f"{job}.timer" for job in arguments))

    switch = PlanStep([], "Enable and start the timers", start, lambda: _switch_off(off))
    return Plan([systemd.reload_units_step(edits), switch], notes)


def undo_timers(edits: list[Edit]) -> Plan:
    edits = edits or removing_timers()
    notes = ["The backups stay."] if edits else []
    return Plan([stop_timers_step(edits), systemd.reload_units_step(edits)], notes)


def removing_timers() -> list[Edit]:
    """For when the record is gone. Units of these names are ours."""
    names = (f"{job}.{kind}" for job in TIMER_JOBS for kind in ("service", "timer"))
    return edits_for({systemd.UNIT_FOLDER / name: None for name in names})


def stop_timers_step(edits: list[Edit]) -> PlanStep:
    """For the timers whose files these edits remove."""
    timers = [e.path.name for e in edits if e.path.suffix == ".timer" and e.after is None]
    if not timers:
        return PlanStep([])
    return PlanStep(
        [],
        "Stop and disable the timers",
        lambda: _switch_off(timers),
        lambda: run("systemctl", "enable", "--now", *timers),
    )


def _is_on(timer: str) -> bool:
    return systemd.unit_is("enabled", timer) and systemd.unit_is("active", timer)


def _switch_off(timers: list[str]) -> None:
    for timer in timers:
        job = timer.replace(".timer", ".service")
        attempt("systemctl", "disable", timer)
        attempt("systemctl", "stop", timer, job)
        attempt("systemctl", "reset-failed", job)
        attempt("systemctl", "clean", "--what=state", timer)


def plan_monitoring(config_file: ConfigFile, folder: Path) -> Plan:
    address = config_file.turn_on("metrics", 9725)
    if not isinstance(address, TcpAddress):
        raise UserError("Prometheus cannot scrape a Unix socket; give metrics.listen a HOST:PORT")
    dashboard, alerts, job = (shipped_file(f"conf/{name}") for name in _MONITORING_FILES)
    job_path = folder / "nbmilter-prometheus.yml"
    texts = {
        folder / dashboard.name: dashboard.read_text(),
        folder / alerts.name: alerts.read_text(),
        job_path: job.read_text().replace("127.0.0.1:9725", str(address)),
    }
    notes = [
        f"In prometheus.yml, add {folder / alerts.name} to rule_files, and the job in {job_path} "
        "to scrape_configs.",
        f"In Grafana, import {folder / dashboard.name}.",
    ]
    wanted = [("metrics", address)] if config_file.changes else []
    return Plan([config_file.step(wanted), PlanStep(edits_for(texts))], notes)


def undo_monitoring(edits: list[Edit], config_path: Path, folder: Path) -> Plan:
    files = PlanStep(daemon.edits_of_others(edits, config_path))
    is_left = folder.exists() and not edits
    notes = [f"setup has no record of making {folder}, so it stays."] if is_left else []
    return Plan([files, daemon.undo_step(edits, config_path)], notes)
