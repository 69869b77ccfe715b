"""Rewrite the manual's tables of keys from the schema. `--check` only compares.

A table follows a comment that names its sections, such as `<!-- keys: model learning -->`.
It can also name one key, and leave one out with `-` before its name.
The section `*` has the keys that all listeners share, which are repeated only for another default.
"""

import contextlib
import dataclasses
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nbmilter.config.keys import Key
from nbmilter.config.loader import schema_keys
from nbmilter.config.schema import Config, ListenerSettings

MANUAL = Path(__file__).parent.parent / "docs"
_TABLE = re.compile(r"(<!-- keys: (.*) -->\n)(?:\|.*\n)*")
# The page says that these are the keys of `policy.allow` again.
_REPEATED = "policy.block."
# Their help describes the default, which depends on the machine or on another key.
_VARYING = {"model.features"} | {
    field.name for field in dataclasses.fields(Config) if field.default is dataclasses.MISSING
}
_UNITS = {"M": 2**20, "d": 86400, "min": 60, "s": 1}


def spellings(value: Any) -> Iterator[str]:
    yield from ("off", "on", "auto") if value is None or isinstance(value, bool) else ()
    if isinstance(value, int | float):
        yield from (f"{value / size:g}{unit}" for unit, size in _UNITS.items() if not value % size)
    yield str(value)
    if isinstance(value, int):
        yield f"{value:04o}"


def as_written(key: Key, value: Any) -> str:
    """The first spelling that the key reads back as this value."""
    if key.is_list:
        return (
            f"[{', '.join(as_written(dataclasses.replace(key, is_list=False), v) for v in value)}]"
        )
    if isinstance(value, tuple):  # `listen`, whose default is one address or none.
        return " ".join(map(str, value)) or "off"
    for text in spellings(value):
        with contextlib.suppress(ValueError):
            if key.read(text) == value:
                return text
    raise ValueError(f"no spelling of {value!r} for the key with the help {key.help!r}")


def listed_keys() -> Iterator[tuple[str, Key, Any]]:
    shared = {}
    for name, key, value in schema_keys(ListenerSettings()):
        shared[name] = value
        yield f"*.{name}", key, value
    for name, key, value in schema_keys(Config()):
        is_shared = (name.partition(".")[2], value) in shared.items()
        if not is_shared and not name.startswith(_REPEATED):
            yield name, key, value


def table(sections: list[str]) -> str:
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for section in sections:
        for name, key, value in listed_keys():
            if section in (name, name.partition(".")[0]) and f"-{name}" not in sections:
                default = "" if name in _VARYING else f"`{as_written(key, value)}`"
                rows.append(f"| `{name}` | {default} | {key.help} |")
    return "\n".join(rows) + "\n"


def main() -> None:
    for path in MANUAL.glob("*.md"):
        page = path.read_text(encoding="utf-8")
        current = _TABLE.sub(lambda found: found[1] + table(found[2].split()), page)
        if current != page and "--check" in sys.argv:
            sys.exit(f"{path.name} is out of date; run python scripts/document_keys.py")
        if current != page:
            path.write_text(current, encoding="utf-8")


if __name__ == "__main__":
    main()
