"""The lines of SpamAssassin's files, as Mail::SpamAssassin::Conf reads them, and whose they are."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nbmilter.config.loader import MAX_FILE_SIZE
from nbmilter.errors import UserError

_MAX_INCLUDE_DEPTH = 20
# The plugins behind the lists, which are loaded unless a site turns them off.
_USUAL_PLUGIN = re.compile(r"Mail::SpamAssassin::Plugin::(DKIM|SPF|WLBLEval)")
_INSIDE_A_HOME = {".spamassassin", "spamassassin", "maildir", "home"}
_SERVICE_ACCOUNTS = {"amavis", "debian-spamd", "spamass-milter", "spamd", "vmail"}
_SYSTEM_FOLDERS = {"etc", "lib", "mail", "share", "spool", "srv", "tmp", "var"}


class Line(NamedTuple):
    path: Path
    number: int
    text: str
    obstacle: str | None = None
    """Why it cannot be used, whatever it says."""

    @property
    def setting(self) -> str:
        """In the spelling of SpamAssassin 4."""
        word = self.text.split()[0].lower().replace("-", "_")
        return word.replace("whitelist", "welcomelist").replace("blacklist", "blocklist")

    @property
    def value(self) -> str:
        return "".join(self.text.split(maxsplit=1)[1:])

    @property
    def place(self) -> str:
        return f"{self.path}:{self.number}"


def is_user_prefs(path: Path) -> bool:
    name = path.name.lower()
    is_in_a_home = path.absolute().parent.name == ".spamassassin"
    return is_in_a_home or "user_prefs" in name or name.endswith(".prefs")


def owner_of(path: Path) -> str | None:
    """The login or address in a home folder's path, or in spamd's --virtual-config-dir."""
    # Not `resolve`: a link to a shared file is still this user's.
    *folders, name = Path(os.path.abspath(path).lower()).parts[1:]  # noqa: PTH100
    if "@" in name:
        return re.sub(r"[._-]?(user_)?prefs[._-]?", "", name)
    while folders and folders[-1] in _INSIDE_A_HOME:
        folders.pop()
    if not folders or folders[-1] in _SERVICE_ACCOUNTS | _SYSTEM_FOLDERS:
        return None
    login = folders.pop()
    above = next((each for each in reversed(folders) if each not in ("homes", "users")), "")
    is_below_domain = re.fullmatch(r"([\w-]+\.)+[a-z]{2,}", above)
    return f"{login}@{above}" if is_below_domain and "@" not in login else login


def read_lines(path: Path, including: tuple[Path, ...] = ()) -> Iterator[Line]:
    """Each setting, with those of included files in their place."""
    conditions: list[Line | None] = []  # None is one that holds.
    for line in _lines_of(path):
        unknown = next(filter(None, conditions), None)
        if line.setting in ("if", "ifplugin"):
            conditions.append(None if _USUAL_PLUGIN.fullmatch(line.value) else line)
        elif line.setting == "else" and conditions:
            conditions[-1] = line
        elif line.setting == "endif" and conditions:
            conditions.pop()
        elif unknown:
            obstacle = f"it depends on the `{unknown.setting}` of line {unknown.number}"
            yield line._replace(obstacle=obstacle)
        elif line.setting == "include":
            yield from _included(line, (*including, path.resolve()))
        else:
            yield line


def _included(line: Line, including: tuple[Path, ...]) -> list[Line]:
    path = line.path.parent / line.value
    if is_user_prefs(line.path):
        obstacle = "a user's file may not make root read another; add its lines to this one"
    elif Path(os.path.realpath(path)) in including or len(including) > _MAX_INCLUDE_DEPTH:
        obstacle = "the includes go in a circle"
    else:
        try:
            return list(read_lines(path, including))
        except UserError as error:
            obstacle = str(error)
    return [line._replace(obstacle=obstacle)]


def _lines_of(path: Path) -> Iterator[Line]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            content = file.read(MAX_FILE_SIZE + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    if len(content) > MAX_FILE_SIZE:
        raise UserError(f"{path}: larger than 4 MB, the limit for a config file")
    if "\0" in content:
        raise UserError(f"{path}: this is binary or UTF-16; save it as UTF-8")
    for number, written in enumerate(content.split("\n"), start=1):
        if text := re.sub(r"(?<!\\)#.*", "", written).replace(r"\#", "#").strip():
            yield Line(path, number, text)
