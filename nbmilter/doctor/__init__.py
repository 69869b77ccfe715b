"""Compare Postfix's configuration with ours, and name each problem with its fix."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Diagnosis:
    severity: Literal["problem", "warning"]
    """A warning is about something that may be intended."""
    code: str
    """Stable, for scripts."""
    message: str
    fix: str


def problem(code: str, message: str, fix: str) -> Diagnosis:
    return Diagnosis("problem", code, message, fix)


def warning(code: str, message: str, fix: str) -> Diagnosis:
    return Diagnosis("warning", code, message, fix)
