"""Edits copies of main.cf and master.cf as text, so that all but the edited value stays as it is.

`postconf` would not do: it squeezes white space, also inside patterns, and refuses it in options.

A key is `NAME` in main.cf, `SERVICE/TYPE` for an entry of master.cf, or `SERVICE/TYPE/NAME` for one
of its options. An entry's value is all of it but the options.
"""

import contextlib
import functools
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from nbmilter.doctor.postfix import Postfix, Service, postconf_settings, read_postfix, word_spans
from nbmilter.errors import UserError
from nbmilter.setup.plan import Edit, edits_for, read_text, write_text

FILES = ("main.cf", "master.cf")
_FIELDS = 8
_COMMENT = re.compile(r"(?m)^[ \t]*#.*")
_LOGICAL_LINE = re.compile(r"(?m)^\S.*(?:\n\s*[ \t]\S.*)*")
_INDENT = "\n    "


class _Written(NamedTuple):
    key: str
    value: str
    start: int
    end: int
    options_end: int = 0
    """Of an entry: where a further option goes. After `flags=` it would be none."""


class Copies:
    def __init__(self, folder: Path, original: Path | None) -> None:
        self._folder, self._original = folder, original

    def edits_to(self, folder: Path) -> list[Edit]:
        """Those that make its files the same as the copies."""
        return edits_for({folder / name: self.text(name) for name in FILES})

    def text(self, name: str) -> str:
        return read_text(self._folder / name) or ""

    @functools.cached_property
    def postfix(self) -> Postfix:
        return read_postfix(self._folder, self._original)

    @functools.cached_property
    def written(self) -> dict[str, str]:
        """What the files say, with `$name` references as they stand."""
        return {each.key: each.value for name in FILES for each in _read(name, self.text(name))}

    def check_understood(self) -> None:
        """Postfix's own reading is the measure of ours."""
        theirs = postconf_settings(self._folder, "-n") + postconf_settings(self._folder, "-P")
        for key, value in theirs:
            if key != "config_directory" and self.written.get(key, "?").split() != value.split():
                raise UserError(f"setup does not understand how {key} is written")

    def change(self, changes: Mapping[str, str | None]) -> None:
        """None removes a key."""
        changes = {key: value for key, value in changes.items() if self.written.get(key) != value}
        if not changes:
            return
        texts = {name: self.text(name) for name in FILES}
        for key in sorted(changes, key=lambda key: key.count("/")):  # Entries before options.
            name = FILES["/" in key]
            texts[name] = _changed(name, texts[name], key, changes[key])
        for name, text in texts.items():
            write_text(self._folder / name, text)
        vars(self).pop("postfix", None)
        vars(self).pop("written", None)

    def set_list(self, key: str, items: Iterable[str]) -> None:
        self.change({key: ("," if "/" in key else ", ").join(items)})

    def key_of(self, service: Service, name: str) -> str:
        """Where the service gets the setting from."""
        return own if (own := f"{service.key}/{name}") in self.written else name

    def options_of(self, service: Service) -> dict[str, str]:
        prefix = f"{service.key}/"
        own = (key for key in self.written if key.startswith(prefix))
        return {key.removeprefix(prefix): self.written[key] for key in own}


def texts_in(folder: Path) -> dict[str, str]:
    return {name: read_text(folder / name) or "" for name in FILES}


@contextlib.contextmanager
def copies_of(texts: Mapping[str, str], original: Path | None = None) -> Iterator[Copies]:
    """`texts` is by file name. A file that is left out is empty. Tables are in `original`."""
    with tempfile.TemporaryDirectory(prefix="nbmilter-setup-") as folder:
        for name in FILES:
            write_text(Path(folder, name), texts.get(name, ""))
        yield Copies(Path(folder), original)


def _read(name: str, text: str) -> Iterator[_Written]:
    """In the file's order. As in Postfix, a later one with the same key is the one that counts."""
    text = _COMMENT.sub(lambda comment: " " * len(comment[0]), text)
    for line in _LOGICAL_LINE.finditer(text):
        start, end = line.start(), line.start() + len(line[0].rstrip())
        if name == "main.cf":
            yield _Written(*_assignment(line[0]), start, end)
        else:
            yield from _read_entry(text, start, end)


def _read_entry(text: str, start: int, end: int) -> list[_Written]:
    spans = [(start + a, start + b) for a, b in word_spans(text[start:end], " \t\r\n")]
    words = [text[a:b] for a, b in spans[:_FIELDS]]
    if len(words) < _FIELDS:
        return []
    key, options, options_end = "/".join(words[:2]), [], spans[_FIELDS - 1][1]
    rest = iter(spans[_FIELDS:])
    for first, last in rest:
        if text.startswith("-o", first):
            inner, last = next(rest, (last, last)) if last == first + 2 else (first + 2, last)
            option = (
                text[inner + 1 : last - 1] if text[inner:].startswith("{") else text[inner:last]
            )
            name, value = _assignment(option)
            options.append(_Written(f"{key}/{name}", value, first, last))
            options_end = last
        elif text[first:last] in ("-v", "-vv", "-D"):
            words.append(text[first:last])
            options_end = last
        else:
            words += [_unfolded(text[a:b]) for a, b in [(first, last), *rest]]
    return [_Written(key, " ".join(words), start, end, options_end), *options]


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = _unfolded(text).partition("=")
    return name.strip(), value.strip()


def _unfolded(text: str) -> str:
    return re.sub(r"\n(\s*\n)?", "", text)


def _changed(name: str, text: str, key: str, value: str | None) -> str:
    written = list(_read(name, text))
    entry = next((each for each in reversed(written) if each.key == key.rpartition("/")[0]), None)
    places = [each for each in written if each.key == key]
    if value is None:
        for place in reversed(places):
            text = _removed(text, place)
        return text
    if entry:
        new = _option(key, value)
        if not places or places[-1].start < entry.start:
            return text[: entry.options_end] + _INDENT + new + text[entry.options_end :]
    elif name == "main.cf":
        new = f"{key} = {value}".rstrip()
    elif key.count("/") == 1:
        own = {each.key: each.value for each in written if each.key.startswith(f"{key}/")}
        fields, arguments = value.split()[:_FIELDS], value.split(maxsplit=_FIELDS)[_FIELDS:]
        new = _INDENT.join([" ".join(fields), *map(_option, own, own.values()), *arguments])
    else:
        raise UserError(f"master.cf has no service for {key}")
    if places:
        return _replaced(text, places[-1].start, places[-1].end, new)
    return text + ("\n" if text.rpartition("\n")[2] else "") + new + "\n"


def _option(key: str, value: str) -> str:
    name = key.rpartition("/")[2]
    return f"-o {{ {name} = {value} }}" if re.search(r"\s", value) else f"-o {name}={value}"


def _removed(text: str, place: _Written) -> str:
    """With its line, if it has that to itself."""
    start = len(text[: place.start].rstrip(" \t"))
    rest = re.compile(r"[ \t\r]*(\n|\Z)").match(text, place.end)
    if text[:start].rpartition("\n")[2]:
        return _replaced(text, start, place.end, "")
    if rest:
        return text[:start] + _comments(text[start : place.end]) + text[rest.end() :]
    return _replaced(text, place.start, place.end, "")


def _replaced(text: str, start: int, end: int, new: str) -> str:
    """Comments from within the old value move above its line."""
    line = text.rfind("\n", 0, start) + 1
    return text[:line] + _comments(text[start:end]) + text[line:start] + new + text[end:]


def _comments(text: str) -> str:
    return "".join(f"{comment}\n" for comment in _COMMENT.findall(text))
