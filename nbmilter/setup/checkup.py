"""`doctor`, at the end of a set-up. It fails for the problems that the set-up is to blame for."""

from collections.abc import Callable
from pathlib import Path

from nbmilter.config.loader import load_config
from nbmilter.doctor.examination import Examination, examine
from nbmilter.doctor.postfix import config_folder, is_running
from nbmilter.doctor.programs import find_program
from nbmilter.errors import UserError

# Teaching comes after the set-up, and retention has no bearing on it.
_OF_THE_MODEL = {"starter-model", "model-declined", "expiry-waiting", "short-retention"}


class Checkup:
    """Make it before anything is changed."""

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
