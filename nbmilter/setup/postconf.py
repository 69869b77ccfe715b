"""Edits copies of main.cf and master.cf through `postconf`.

A key is `NAME` in main.cf, `SERVICE/TYPE` for an entry of master.cf, or `SERVICE/TYPE/NAME` for one
of its options.
"""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from nbmilter.doctor.postfix import Postfix, Service, postconf_settings, read_postfix
from nbmilter.doctor.programs import run
from nbmilter.setup.files import read_text, write_text

FILES = ("main.cf", "master.cf")
_FIELDS = ("service", "type", "private", "unprivileged", "chroot", "wakeup", "process_limit")


class Copies:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def text(self, name: str) -> str:
        return read_text(self._folder / name) or ""

    @functools.cached_property
    def postfix(self) -> Postfix:
        return read_postfix(self._folder)

    @functools.cached_property
    def written(self) -> dict[str, str]:
        """What the files say, with `$name` references as they stand."""
        found = dict(postconf_settings(self._folder, "-n") + postconf_settings(self._folder, "-P"))
        found.pop("config_directory", None)
        fields = dict(postconf_settings(self._folder, "-F"))
        for entry in (key.removesuffix("/service") for key in fields if key.endswith("/service")):
            program = fields[f"{entry}/command"].split()[0]
            found[entry] = " ".join([*(fields[f"{entry}/{each}"] for each in _FIELDS), program])
        return found

    def change(self, changes: Mapping[str, str | None]) -> None:
        """None removes a key."""
        changes = {key: value for key, value in changes.items() if self.written.get(key) != value}
        # Options go before their entries do, and come after them.
        for flag, slashes in (("-PX", 2), ("-MX", 1), ("-X", 0), ("-e", 0), ("-M", 1), ("-P", 2)):
            words = [
                key if value is None else f"{key}={value}"
                for key, value in changes.items()
                if _slashes(key) == slashes and (value is None) == flag.endswith("X")
            ]
            if words:
                run("postconf", "-c", self._folder, flag, *words)
                for name in FILES:  # Or the next postconf would wait for the files to settle.
                    os.utime(self._folder / name, (0, 0))
                vars(self).pop("postfix", None)
                vars(self).pop("written", None)

    def set_list(self, key: str, items: Iterable[str]) -> None:
        self.change({key: ",".join(map(compact, items)) if "/" in key else ", ".join(items)})

    def key_of(self, service: Service, name: str) -> str:
        """Where the service gets the setting from."""
        return own if (own := f"{service.key}/{name}") in self.written else name


def compact(value: str) -> str:
    """`postconf -P` takes no white space."""
    return re.sub(r"[\s,]+", ",", re.sub(r"(?<=[{=])\s+|\s+(?=[}=])", "", value))


def _slashes(key: str) -> int:
    return min(key.count("/"), 2)


@contextlib.contextmanager
def copies_of(texts: Mapping[str, str]) -> Iterator[Copies]:
    """`texts` is by file name. A file that is left out is empty."""
    with tempfile.TemporaryDirectory(prefix="nbmilter-setup-") as folder:
        for name in FILES:
            write_text(Path(folder, name), texts.get(name, ""))
        yield Copies(Path(folder))
