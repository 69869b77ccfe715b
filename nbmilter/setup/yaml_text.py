"""Edits nbmilter's config file as text, so that its comments and layout stay as they are.

A *spelling* is what the file holds between a key's colon and the end of its value.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from nbmilter.config.loader import parse_config, schema_keys
from nbmilter.config.schema import Config
from nbmilter.errors import UserError

Value = str | bool | list[str] | tuple[str, ...]
"""A list is added to what the key has. A tuple takes its place."""
_Pair = tuple[yaml.Node, yaml.Node]


def config_of(text: str, path: Path) -> Config:
    return parse_config(text.removeprefix("\N{BOM}"), path)


def with_values(text: str, path: Path, values: Mapping[str, Value]) -> str:
    edited = text
    try:
        for name, value in values.items():
            edited = respelled(edited, name, _spell(value, spellings(edited).get(name, "")))
        was, now = (_meaning(each, path) for each in (text, edited))
    except (yaml.YAMLError, UserError) as error:
        raise UserError(f"{path} cannot take {describe(values)} ({error})") from None
    if any(now[name] != was[name] for name in was.keys() - values.keys()):
        raise UserError(f"{path} shares a value between keys, so set {describe(values)} by hand")
    return edited


def describe(values: Mapping[str, Value]) -> str:
    return ", ".join(f"`{name}:{_spell(value, '')}`" for name, value in values.items())


def spellings(text: str) -> dict[str, str]:
    """By dotted key."""

    def walk(node: yaml.Node | None, prefix: str) -> Iterator[tuple[str, str]]:
        for name, pair in _entries(node).items():
            if isinstance(pair[1], yaml.MappingNode):
                yield from walk(pair[1], f"{prefix}{name}.")
            else:
                yield prefix + name, text[slice(*_span(text, pair))]

    return dict(walk(_root(text), ""))


def respelled(text: str, name: str, spelling: str | None) -> str:
    """`name` is a key, or a section and a key. None removes it, and a section that it empties."""
    section_name, _, key = name.rpartition(".")
    parent = root = _root(text)
    if section_name:
        section = _entries(root).get(section_name)
        if section is None:
            if spelling is None:
                return text
            is_flow = isinstance(root, yaml.MappingNode) and root.flow_style
            inner = f" {{{key}:{spelling}}}" if is_flow else f"{_newline(text)}  {key}:{spelling}"
            return _added(text, root, f"{section_name}:{inner}")
        parent = section[1]
        if not isinstance(parent, yaml.MappingNode):
            if spelling is None:
                return text
            # `proxy: off` is short for `listen: off`.
            kept = f"listen: {parent.value}, " if parent.value and key != "listen" else ""
            return _replaced(text, _span(text, section), f" {{{kept}{key}:{spelling}}}")
        if spelling is None and list(_entries(parent)) == [key]:
            return _removed(text, root, section)
    pair = _entries(parent).get(key)
    if spelling is None:
        return _removed(text, parent, pair) if pair else text
    if pair is None:
        return _added(text, parent, f"{key}:{spelling}")
    return _replaced(text, _span(text, pair), spelling)


def _spell(value: Value, old: str) -> str:
    if isinstance(value, bool):
        return " true" if value else " false"
    if isinstance(value, str):
        return f" {_quoted(value)}"
    items = list(map(_quoted, value))
    if isinstance(value, tuple):
        return f" [{', '.join(items)}]"
    if dashes := re.findall(r"\r?\n *- ", old):
        return old + "".join(dashes[-1] + item for item in items)
    had = old.strip()
    if had.startswith("["):
        start = old.removesuffix("]")
        separator = "" if re.search(r"[\[,]\s*(#.*\s*)*$", start) else ", "
        return f"{start}{separator}{', '.join(items)}]"
    return f" [{', '.join([had, *items] if had.lower() not in ('', 'off') else items)}]"


def _quoted(word: str) -> str:
    return word if re.fullmatch(r"\w[\w.:/-]*", word) else f'"{word}"'


def _meaning(text: str, path: Path) -> dict[str, Any]:
    return {name: value for name, _, value in schema_keys(config_of(text, path))}


def _root(text: str) -> yaml.Node | None:
    """What the loader reads as a space becomes one, and every character keeps its place."""
    root: yaml.Node | None = yaml.compose(re.sub("[\t\xa0]", " ", text), yaml.BaseLoader)
    return root


def _entries(node: yaml.Node | None) -> dict[str, _Pair]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {pair[0].value.lower().replace("-", "_"): pair for pair in pairs}


def _end(node: yaml.Node) -> int:
    """A block's own end mark lies beyond the comments that follow it."""
    if isinstance(node, yaml.ScalarNode) or getattr(node, "flow_style", False):
        return int(node.end_mark.index)
    last = node.value[-1]
    return _end(last[1] if isinstance(node, yaml.MappingNode) else last)


def _span(text: str, pair: _Pair) -> tuple[int, int]:
    start = text.index(":", pair[0].end_mark.index) + 1
    return start, max(start, _end(pair[1]))


def _line_end(text: str, index: int) -> int:
    return index + len(re.split(r"\r?\n", text[index:], maxsplit=1)[0])


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _replaced(text: str, span: tuple[int, int], new: str) -> str:
    return text[: span[0]] + new + text[span[1] :]


def _added(text: str, parent: yaml.Node | None, entry: str) -> str:
    newline = _newline(text)
    if not isinstance(parent, yaml.MappingNode):
        return text + (newline if text.rpartition("\n")[2] else "") + entry + newline
    if not parent.value:
        inside = parent.end_mark.index - 1
        return _replaced(text, (inside, inside), entry)
    end = _span(text, parent.value[-1])[1]
    if parent.flow_style:
        return _replaced(text, (end, end), f", {entry}")
    end, indent = _line_end(text, end), " " * parent.value[0][0].start_mark.column
    return _replaced(text, (end, end), (newline + entry).replace("\n", f"\n{indent}"))


def _removed(text: str, parent: yaml.Node | None, pair: _Pair) -> str:
    before, after = text[: pair[0].start_mark.index], text[_span(text, pair)[1] :]
    if getattr(parent, "flow_style", False):
        joined, count = re.subn(r",\s*$", "", before)
        return joined + (after if count else re.sub(r"^\s*,\s*", "", after))
    comment, _, below = after.partition("\n")
    return before + after.lstrip(" \t") if comment.strip() else before.rstrip(" ") + below
