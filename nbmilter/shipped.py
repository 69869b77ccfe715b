"""Finds the files of conf/ and systemd/, however nbmilter was installed."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# A wheel has copies here: see `force-include` in pyproject.toml.
_COPIES = _PACKAGE / "shipped_files"


def shipped_file(relative: str) -> Path:
    """The file or folder that a checkout has at `relative`, such as "conf/nbmilter.yaml"."""
    root = _COPIES if _COPIES.is_dir() else _PACKAGE.parent
    return root / relative
