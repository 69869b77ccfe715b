"""`--undo` for each part, and `setup remove` for all of them.

The package's prerm runs this, perhaps in the middle of a release upgrade. So it asks little of its
surroundings: Dovecot may not understand its own config, and the daemon may be unable to restart.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from nbmilter.config.schema import LISTENERS, Config
from nbmilter.doctor.dovecot import read_dovecot
from nbmilter.doctor.postfix import is_this_machine
from nbmilter.doctor.programs import attempt, find_program, has_other_proxy
from nbmilter.errors import UserError
from nbmilter.setup import daemon, service, systemd, upkeep, yaml_text
from nbmilter.setup.dovecot import CONF, TEACH, scripts_folder
from nbmilter.setup.plan import Edit, Plan, PlanStep, edits_for, read_text
from nbmilter.setup.postfix import instance_folders, other_instances
from nbmilter.setup.record import UndoRecord, records_of, set_aside, undoing
from nbmilter.setup.unwiring import plan_unwiring

_USUAL_DOVECOT_FILE = Path("/etc/dovecot/dovecot.conf")
_NUMBERED = re.compile(r"(?m)^([ \t]*)(sieve_before|imapsieve_mailbox)(\d*)(?=[_ =])")
_TEACHING_NOTHING = "#!/bin/sh\n# nbmilter was removed.\nexec /bin/cat > /dev/null\n"


def undo_postfix(record: UndoRecord, folder: Path) -> Plan:
    """Without a record, it takes out whatever leads to us."""
    edits, path = undoing([record]), record.config_path
    theirs = daemon.edits_of_others(edits, path)
    after = daemon.config_after(edits, path) if record.edits() and path.exists() else None
    plan = plan_unwiring(folder, _listeners(path), theirs, after)
    if heir := next(iter(other_instances(path, _listeners(path), folder)), None):
        note = f"nbmilter keeps its settings, since it still serves the Postfix of {heir}."
        step = _hand_over(edits, UndoRecord(path, "postfix", heir))
        return Plan([*plan.steps, step], [*plan.notes, note])
    return Plan([*plan.steps, daemon.undo_step(edits, path)], plan.notes)


def _hand_over(undone: list[Edit], heir: UndoRecord) -> PlanStep:
    """The daemon's settings go back with the last instance that needs them."""
    ours = (edit for edit in undone if daemon.is_the_daemons(edit, heir.config_path))
    made = [Edit(edit.path, edit.after, edit.before, edit.mode) for edit in ours]
    return PlanStep([heir.including(made)] if made and heir.edits() else [])


def undo_dovecot(record: UndoRecord, file: Path) -> Plan:
    edits, path = undoing([record]), record.config_path
    theirs = daemon.edits_of_others(edits, path)
    step = _dovecot_step(file, theirs, is_thorough=not record.edits())
    return Plan([step, daemon.undo_step(edits, path)])


def plan_removal(config_path: Path, postfix_dir: Path | None, dovecot: Path | None) -> Plan:
    """The neighbours go first. The daemon is not restarted, as it is about to be stopped."""
    config, records = _listeners(config_path), records_of(config_path)
    edits = undoing(records)

    def take(record: UndoRecord) -> list[Edit]:
        paths = {edit.path for edit in daemon.edits_of_others(undoing([record]), config_path)}
        taken = [edit for edit in edits if edit.path in paths]
        edits[:] = [edit for edit in edits if edit.path not in paths]
        return taken

    steps, notes = [], []
    for folder in instance_folders(config_path, postfix_dir):
        plan = plan_unwiring(folder, config, take(UndoRecord(config_path, "postfix", folder)), None)
        steps += plan.steps
        notes += plan.notes
    for file in _dovecot_files(dovecot_file(dovecot), records):
        theirs = take(UndoRecord(config_path, "dovecot", file))
        steps.append(_dovecot_step(file, theirs, is_thorough=True))
    edits += (e for e in upkeep.removing_timers() if e.path not in {each.path for each in edits})
    steps += [
        upkeep.stop_timers_step(edits),
        service.stop_step(edits),
        systemd.reload_units_step(edits),
    ]
    return Plan(steps, notes)


def dovecot_file(given: Path | None) -> Path:
    with contextlib.suppress(UserError):
        return given.absolute() if given else read_dovecot(None).file
    return _USUAL_DOVECOT_FILE


def _listeners(path: Path) -> Config:
    """A mistake elsewhere in the config is no reason to stay. One that is gone has no listeners."""
    text = read_text(path) or "proxy: {listen: off}"
    with contextlib.suppress(yaml.YAMLError, AttributeError):  # The loader words these.
        sections = yaml.load(text, yaml.BaseLoader).items()
        text = yaml.dump({name: value for name, value in sections if name in LISTENERS})
    config = yaml_text.config_of(text, path)
    if has_other_proxy(config):
        return yaml_text.config_of(yaml_text.with_values(text, path, {"proxy.listen": "off"}), path)
    return config


def _dovecot_files(usual: Path, records: list[UndoRecord]) -> set[Path]:
    found = {usual.resolve()}
    for record in records:
        for scripts in {e.path.parent for e in record.edits() if e.path.suffix == ".sieve"}:
            for file in scripts.parent.glob("*"):
                if UndoRecord(record.config_path, "dovecot", file).path == record.path:
                    found.add(file.resolve())
    return found


def _dovecot_step(file: Path, edits: list[Edit], *, is_thorough: bool) -> PlanStep:
    """`is_thorough` takes out what was installed by hand as well."""
    scripts = scripts_folder(file)
    confs = {file, *file.parent.glob("*.conf"), *file.parent.glob("*/*.conf")}
    texts = {path: read_text(path) for path in sorted(confs)}
    ours = "".join(text or "" for path, text in texts.items() if path.name == CONF)
    texts |= {edit.path: edit.after for edit in edits}
    if is_thorough:
        texts |= dict(_without_hand_made(texts, scripts))
    if not any(text for path, text in texts.items() if path.name == CONF):
        texts |= {path: _renumbered(text, ours) for path in confs if (text := texts[path])}
    if not (edits := edits_for(texts)):
        return PlanStep([])

    def take_up() -> None:
        for binary in scripts.glob("*.svbin"):
            if not binary.with_suffix(".sieve").exists():
                binary.unlink()
        with contextlib.suppress(OSError):
            scripts.rmdir()
        if find_program("doveadm"):
            attempt("doveadm", "-c", file, "reload")

    return PlanStep(edits, "Reload Dovecot, if it runs", take_up)


def _without_hand_made(
    texts: dict[Path, str | None], scripts: Path
) -> Iterator[tuple[Path, str | None]]:
    """Lines merged into the site's own files stay, so the script that they call must succeed."""
    teach = scripts / TEACH
    script = texts.get(teach, read_text(teach)) or ""
    if not all(map(is_this_machine, re.findall(r"(?:--dest|-d)[ =]+([^\s,]+)", script))):
        return
    is_called = False
    for path, text in texts.items():
        if text and path.name == CONF:
            yield from ((path, None), (set_aside(path), text))
        elif text and path.suffix == ".conf":
            text = re.sub(rf"(?m)^[ \t]*!include\S* +\S*{CONF}.*\n?", "", text)
            is_called |= bool(re.search(r"(?m)^[^#\n]*nbmilter", text))
            yield path, text
    if script and is_called and script != _TEACHING_NOTHING:
        yield from ((teach, _TEACHING_NOTHING), (set_aside(teach), script))


def _renumbered(theirs: str, ours: str) -> str:
    """Dovecot 2.3 stops at a gap, so rules that the site has numbered after ours move up."""
    gone = {(name, int(number or 1)) for _, name, number in _NUMBERED.findall(ours)}

    def moved_up(match: re.Match[str]) -> str:
        indent, name, number = match[1], match[2], int(match[3] or 1)
        new = number - sum(each == name and n < number for each, n in gone)
        if new == number:
            return match[0]
        return indent + name + ("" if (name, new) == ("sieve_before", 1) else str(new))

    return _NUMBERED.sub(moved_up, theirs)
