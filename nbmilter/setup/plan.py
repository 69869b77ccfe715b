"""What one run of `setup` is going to do, and doing it: all of it, or none.

Files are read and replaced byte for byte, and `doctor` has the last word.
"""

import contextlib
import difflib
import os
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nbmilter.config.loader import load_config
from nbmilter.doctor.examination import Examination, examine
from nbmilter.doctor.postfix import config_folder, is_running
from nbmilter.doctor.programs import find_program
from nbmilter.errors import UserError
from nbmilter.store.files import replacing

RECORDS = "setup-undo"
_OUR_FOLDERS = ("nbmilter", "monitoring", RECORDS)
# Teaching comes after the set-up, and retention has no bearing on it.
_OF_THE_MODEL = {"starter-model", "model-declined", "expiry-waiting", "short-retention"}


@dataclass(frozen=True)
class Edit:
    """None stands for a file that does not exist."""

    path: Path
    before: str | None
    after: str | None
    mode: int = 0o644
    """Of a new file."""

    def diff(self) -> list[str]:
        was, now = ((text or "").splitlines() for text in (self.before, self.after))
        return list(difflib.unified_diff(was, now, n=1, lineterm=""))[2:]


def read_text(path: Path) -> str | None:
    return path.read_bytes().decode(errors="surrogateescape") if path.exists() else None


def write_text(path: Path, text: str | None, mode: int = 0o644) -> None:
    """A file that exists keeps its owner and its mode, and a link stays a link."""
    if text is None:
        path.unlink(missing_ok=True)
        return
    path = path.resolve()
    with replacing(path) as file:
        file.write(text.encode(errors="surrogateescape"))
        file.flush()
        if path.exists():
            shutil.copymode(path, file.name)
            os.chown(file.name, path.stat().st_uid, path.stat().st_gid)
        else:
            Path(file.name).chmod(mode)
        # Postfix waits for a fresh file, and Dovecot distrusts a script as new as its binary.
        os.utime(file.name, (time.time() - 5,) * 2)


def make_folders(folder: Path) -> None:
    """Readable by all, whatever root's umask is."""
    if not folder.exists():
        make_folders(folder.parent)
        folder.mkdir()
        folder.chmod(0o755)


@dataclass(frozen=True)
class PlanStep:
    """Edits, and what makes a program take them up."""

    edits: list[Edit]
    action: str = ""
    act: Callable[[], object] = lambda: None
    act_again: Callable[[], object] | None = None
    """After the edits were taken back, if that is not `act`."""


@dataclass(frozen=True)
class Plan:
    steps: list[PlanStep]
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


def carry_out(plan: Plan, verify: Callable[[], None] = lambda: None) -> None:
    """If a step or `verify` fails, or we are interrupted, everything is put back."""
    for edit in plan.edits:
        if read_text(edit.path) != edit.before:
            raise UserError(f"{edit.path} has changed meanwhile; nothing was done, so run it again")
    begun: list[PlanStep] = []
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


def _put_back(steps: list[PlanStep]) -> str:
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


class Checkup:
    """`doctor`, failing for the problems that a set-up is to blame for. Make it beforehand."""

    def __init__(
        self,
        config_path: Path,
        postfix_dir: Path | None,
        dovecot_file: Path | None = None,
        *,
        must_filter: bool = False,
    ) -> None:
        self._config_path, self._places = config_path, (postfix_dir, dovecot_file)
        self._excused = set(_OF_THE_MODEL)
        if must_filter:
            if not is_running(config_folder(postfix_dir)):
                self._excused.add("next-hop-down")
        elif not config_path.exists():
            self._excused |= {"no-postfix", "not-wired", "next-hop-down"}
        elif before := self._examine():
            self._excused.update(finding.code for finding in before.findings)

    def verify(self, report: Callable[[Examination], None]) -> None:
        if (examination := self._examine()) is None:
            return
        report(examination)
        for finding in examination.findings:
            if finding.severity == "problem" and finding.code not in self._excused:
                raise UserError(f"doctor found a problem: {finding.message}")

    def _examine(self) -> Examination | None:
        """None on a machine without Postfix."""
        has_postfix = find_program("postconf")
        return examine(load_config(self._config_path), *self._places) if has_postfix else None
