"""Looks into Postfix's lookup tables."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from nbmilter.doctor.postfix import Postfix
from nbmilter.doctor.programs import attempt

_MADE_FROM_TEXT = "(?:btree|cdb|cidr|dbm|hash|inline|lmdb|pcre|regexp|static|texthash):"
_FROM_TEXT = re.compile(rf"(?s)(?:proxy:)?{_MADE_FROM_TEXT}(.*)")
_TABLE = re.compile(r"(?!inet:|unix:|local:)[a-z]+:")
_FILE = re.compile(rf"\b{_MADE_FROM_TEXT}(/[^\s,}}]+)")
# Comments, the inside of patterns, and what a refusal tells the client.
_NO_ACTIONS = re.compile(
    r"(?im)^\s*#.*|(?:(?<=^/)|(?<=[\s{!]/))(\\.|[^/\n])*(?=/)"
    r"|\s(reject|defer|warn|info|prepend|[45]\d\d) [^}\n]*"
)


def look_up(key: str, tables: Iterable[str], postfix: Postfix) -> str:
    """The first table that has an answer decides."""
    folder = postfix.settings["config_directory"]
    answers = (attempt("postmap", "-c", folder, "-q", key, table).stdout for table in tables)
    return next(filter(None, answers), "").strip()


def lines_of_tables(value: str) -> dict[str, str]:
    """Of the text files that a setting names, by words that say where each line is."""
    lines = {}
    for path in dict.fromkeys(_FILE.findall(value)):
        with contextlib.suppress(OSError):
            for number, line in enumerate(Path(path).read_text(errors="replace").split("\n"), 1):
                if line.strip()[:1] not in ("", "#"):
                    lines[f"line {number} of {path}"] = line
    return lines


def table_with(actions: str, tables: Iterable[str]) -> str | None:
    """Words that name a table with one of these actions. It finds none in an unreadable one."""
    for table in tables:
        # An action follows its key, or is all of a static table.
        action = rf"(?im)(?:\S[ \t]+|^[ \t]+|=|\A\{{?)({actions})(?:[\s,}}]|$)"
        if found := re.search(action, _NO_ACTIONS.sub("", _text_of(table) or "")):
            return f"{table} has the action {found[1].upper()}"
    return None


def unreadable_tables(items: Iterable[str]) -> Iterator[str]:
    """Those among a setting's items that are in a database, or whose source file is gone."""
    return (item for item in items if _TABLE.match(item) and _text_of(item) is None)


def _text_of(table: str) -> str | None:
    if not (found := _FROM_TEXT.fullmatch(table)):
        return None
    try:
        return Path(found[1]).read_text(errors="replace") if found[1][:1] == "/" else found[1]
    except OSError:
        return None
