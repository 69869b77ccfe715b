"""What one run of `setup` is going to do, and doing it: all of it, or none."""

import contextlib
import dataclasses
import json
import re
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nbmilter.errors import UserError
from nbmilter.setup.files import Edit, make_folders, read_text, write_text
from nbmilter.setup.reverting import reverted

SET_ASIDE = ".before-undo"
_RECORDS = "setup-undo"
_OUR_FOLDERS = ("nbmilter", "monitoring", _RECORDS)


@dataclass(frozen=True)
class Step:
    """Edits, and what makes a program take them up."""

    edits: list[Edit]
    action: str = ""
    act: Callable[[], object] = lambda: None
    act_again: Callable[[], object] | None = None
    """After the edits were taken back, if that is not `act`."""


@dataclass(frozen=True)
class Plan:
    steps: list[Step]
    notes: list[str] = field(default_factory=list)

    @property
    def edits(self) -> list[Edit]:
        return [edit for step in self.steps for edit in step.edits]

    @property
    def is_empty(self) -> bool:
        return not any(step.edits or step.action for step in self.steps)


def edits_for(texts: Mapping[Path, str | None], mode: int = 0o644) -> list[Edit]:
    """Those that it takes for the files to hold these texts."""
    edits = (Edit(path, read_text(path), text, mode) for path, text in texts.items())
    return [edit for edit in edits if edit.before != edit.after]


class Record:
    """What `--undo` takes back. It lies beside the config, where the daemon cannot change it."""

    def __init__(self, config_path: Path, part: str, place: Path | None = None) -> None:
        name = re.sub(r"[^\w.]+", "-", f"{part}{place.resolve() if place else ''}")
        self.path = config_path.parent / _RECORDS / f"{name}.json"
        self.config_path = config_path

    def edits(self) -> list[Edit]:
        """A damaged record counts as one that is gone."""
        try:
            saved = json.loads(read_text(self.path) or "[]")
            return [Edit(**each | {"path": Path(each["path"])}) for each in saved]
        except (ValueError, TypeError, KeyError):
            return []

    def including(self, edits: Iterable[Edit]) -> Edit:
        """Of the record itself, so that it holds these edits too."""
        known = {edit.path: edit for edit in self.edits()}
        for edit in edits:
            before = edit.before
            if edit.path in known:
                before = reverted(known[edit.path], before, edit.path == self.config_path)
            known[edit.path] = dataclasses.replace(edit, before=before)
        text = json.dumps(list(map(dataclasses.asdict, known.values())), default=str, indent=1)
        return Edit(self.path, read_text(self.path), text, 0o600)


def records_of(config_path: Path) -> list[Record]:
    """The newest first."""
    paths = (config_path.parent / _RECORDS).glob("*.json")
    return [Record(config_path, p.stem) for p in sorted(paths, key=lambda p: -p.stat().st_mtime)]


def undoing(records: Iterable[Record]) -> list[Edit]:
    """A file that setup made, and someone has edited since, is set aside."""
    edits: dict[Path, Edit] = {}
    for record in records:
        for edit in reversed(record.edits()):
            found = read_text(edit.path)
            now = edits[edit.path].after if edit.path in edits else found
            then = reverted(edit, now, edit.path == record.config_path)
            edits[edit.path] = Edit(edit.path, found, then, edit.mode)
            if then is None and now not in (None, edit.after):
                aside = set_aside(edit.path)
                edits[aside] = Edit(aside, read_text(aside), now, edit.mode)
    return [edit for edit in edits.values() if edit.before != edit.after]


def set_aside(path: Path) -> Path:
    """A name that no `*.conf` matches."""
    return path.with_name(path.name + SET_ASIDE)


def recorded(plan: Plan, record: Record) -> Plan:
    """The record comes first and goes last, so that `--undo` works even after a power cut."""
    first = [Step([record.including(plan.edits)])] if plan.edits else []
    return Plan([*first, *plan.steps], plan.notes)


def forgetting(plan: Plan, records: Iterable[Record]) -> Plan:
    last = Step(edits_for(dict.fromkeys(record.path for record in records), 0o600))
    return Plan([*plan.steps, last], plan.notes)


def carry_out(plan: Plan, verify: Callable[[], None] = lambda: None) -> None:
    """If a step or `verify` fails, or we are interrupted, everything is put back."""
    for edit in plan.edits:
        if read_text(edit.path) != edit.before:
            raise UserError(f"{edit.path} has changed meanwhile; nothing was done, so run it again")
    begun: list[Step] = []
    with _signals_handled_by(signal.default_int_handler):
        try:
            for step in plan.steps:
                begun.append(step)
                for edit in step.edits:
                    _write(edit, edit.after)
                step.act()
            verify()
        except BaseException as error:
            with _signals_handled_by(signal.SIG_IGN):
                outcome = _put_back(begun)
            if not isinstance(error, UserError | OSError | KeyboardInterrupt):
                raise
            raise UserError(f"{str(error) or 'interrupted'}\n{outcome}") from error


def _put_back(steps: list[Step]) -> str:
    failures = []
    for step in reversed(steps):
        try:
            for edit in step.edits:
                if read_text(edit.path) != edit.before:
                    _write(edit, edit.before)
            (step.act_again or step.act)()
        except Exception as error:  # The other steps are still worth taking back.
            failures.append(f"Putting things back failed too, so look at this now: {error}")
    return "\n".join(failures) or "Everything was put back as it was."


def _write(edit: Edit, text: str | None) -> None:
    folder = edit.path.parent
    make_folders(folder)
    write_text(edit.path, text, edit.mode)
    while folder.name.startswith(_OUR_FOLDERS) and not any(folder.iterdir()):
        folder.rmdir()
        folder = folder.parent


@contextlib.contextmanager
def _signals_handled_by(handler: Callable[..., object] | signal.Handlers) -> Iterator[None]:
    """A dropped SSH session must not leave the work half done."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, each in earlier.items():
            signal.signal(number, each)
