"""`setup timers`: every night, learn from the users' folders, and write a backup."""

from collections.abc import Sequence
from pathlib import Path

from nbmilter.doctor.programs import attempt, find_program, run
from nbmilter.errors import UserError
from nbmilter.setup import daemon, units
from nbmilter.setup.files import Edit
from nbmilter.setup.plan import Plan, Step, edits_for

BACKUP_FOLDER = Path("/var/backups/nbmilter")
_JOBS = ("nbmilter-learn", "nbmilter-backup")


def plan_timers(config_path: Path, learn_options: Sequence[str], folder: Path, keep: int) -> Plan:
    if not daemon.has_systemd():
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
        texts[f"{job}.service"] = units.fitted(f"{job}.service", config_path, words)
        texts[f"{job}.timer"] = units.fitted(f"{job}.timer", config_path)
    # If its disk is not mounted, a backup must not land beneath it.
    texts["nbmilter-backup.service"] = texts["nbmilter-backup.service"].replace(
        f"RequiresMountsFor={BACKUP_FOLDER}", f"RequiresMountsFor={units.quoted(folder)}"
    )
    edits = edits_for({daemon.UNIT_FOLDER / name: text for name, text in texts.items()})
    off = [f"{job}.timer" for job in arguments if not _is_on(f"{job}.timer")]
    if not edits and not off:
        return Plan([], notes)

    def start() -> None:
        run("systemctl", "daemon-reload")
        run("systemctl", "enable", "--now", *(f"{job}.timer" for job in arguments))

    switch = Step([], "Enable and start the timers", start, lambda: _switch_off(off))
    return Plan([daemon.reload_units_step(edits), switch], notes)


def plan_undo(edits: list[Edit]) -> Plan:
    edits = edits or removing_units()
    notes = ["The backups stay."] if edits else []
    return Plan([stop_step(edits), daemon.reload_units_step(edits)], notes)


def removing_units() -> list[Edit]:
    """For when the record is gone. Units of these names are ours."""
    names = (f"{job}.{kind}" for job in _JOBS for kind in ("service", "timer"))
    return edits_for({daemon.UNIT_FOLDER / name: None for name in names})


def stop_step(edits: list[Edit]) -> Step:
    """For the timers whose files these edits remove."""
    timers = [e.path.name for e in edits if e.path.suffix == ".timer" and e.after is None]
    if not timers:
        return Step([])
    return Step(
        [],
        "Stop and disable the timers",
        lambda: _switch_off(timers),
        lambda: run("systemctl", "enable", "--now", *timers),
    )


def _is_on(timer: str) -> bool:
    return all(attempt("systemctl", s, timer).returncode == 0 for s in ("is-enabled", "is-active"))


def _switch_off(timers: list[str]) -> None:
    for timer in timers:
        job = timer.replace(".timer", ".service")
        attempt("systemctl", "disable", timer)
        attempt("systemctl", "stop", timer, job)
        attempt("systemctl", "reset-failed", job)
        attempt("systemctl", "clean", "--what=state", timer)
