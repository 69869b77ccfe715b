"""Which text of an HTML page is styled so that no reader sees it.

Spam hides innocent words to dilute its own. Where a style leaves doubt, the text counts as seen.
"""

import re
from collections import Counter
from collections.abc import Iterator

# The ways in which an element is unseen, as bits. Its children can undo all but the first.
_REMOVED, _TINY, _WHITE = 1, 2, 4

_WHITE_COLOUR = r"(?:white\b|#?f[c-f]f[c-f]f[c-f]\b|#fff\b|rgb\(255, ?255, ?255\))"
_TINY_SIZE = r"(?:0(?:\.0\d?)?(?![.\d])|[0-2](?:\.\d)?p[xt])"
_VALUE = r"""\s?[:=]\s?["']?"""
_REMOVES = re.compile(
    r"^<template|display\s?:\s?none|visibility\s?:\s?hidden|opacity\s?:\s?0(?![.\d])"
    r"|(?:left|top|text-indent)\s?:\s?-\d{4}"
    r"|(?<![a-z])(?<!line-)(?<!min-)height\s?:\s?0(?![.\d])(?=[^>]{0,200}overflow\s?:\s?hidden)"
    r"""|\shidden(?:=""|="hidden")?(?=\s?/?>|\s[a-z-]{1,20}=)"""
)
_SIZE = re.compile(rf"font-size\s?:\s?({_TINY_SIZE})?")
_COLOUR = re.compile(rf"(?<![a-z-])color{_VALUE}({_WHITE_COLOUR})?")
_BACKDROP = re.compile(rf"b(?:gcolor|ackground(?:-color|-image)?)[:=](?!\s?[\"']?{_WHITE_COLOUR})")
_CLASSES = re.compile(r"""class=["']?([\w -]{1,200})""")
_CLASS_RULE = re.compile(r"\.([\w-]{1,40})\s?\{([^{}]{0,300})")
# Each starts with a literal, which makes it quick to rule out on a whole page.
_HINTS = (
    re.compile(r"display\s?:\s?none"),
    re.compile(r"hidden(?<!=hidden)(?<!=\"hidden)"),
    re.compile(r"opacity\s?:\s?0(?![.\d])"),
    re.compile(r"<template"),
    re.compile(r":\s?-\d{4}"),
    re.compile(rf"font-size\s?:\s?{_TINY_SIZE}"),
)
_WHITE_HINT = re.compile(rf"color(?<![a-z-]color){_VALUE}{_WHITE_COLOUR}")

_VOID_NAMES = "area base br col embed hr img input link meta source wbr"
_NO_CONTENT = frozenset(["", *_VOID_NAMES.split()])
_ENDED_BY_SIBLING = frozenset({"li", "option", "p", "td", "th", "tr"})


def find_hidden(tags: list[str], names: list[str], markup: str) -> Iterator[int]:
    """The index of each tag that is followed by hidden text. `markup` is all the tags, joined."""
    markup = markup.lower()
    white_hides = bool(_WHITE_HINT.search(markup)) and not _BACKDROP.search(markup)
    if white_hides or any(hint.search(markup) for hint in _HINTS):
        yield from _walk(tags, names, _Styles(markup, white_hides))


class _Styles:
    def __init__(self, markup: str, white_hides: bool) -> None:
        self._white_hides = white_hides
        self._effects: dict[str, tuple[int, int]] = {}
        # What a media query hides on one screen shows on another.
        self._rules = dict(_CLASS_RULE.findall(markup.partition("@media")[0]))

    def inside(self, tag: str, unseen: int) -> int:
        """How the content of an element is unseen, given how its parent is."""
        if tag not in self._effects:
            self._effects[tag] = self._effect(tag.lower())
        undone, added = self._effects[tag]
        return unseen & ~undone | added

    def _effect(self, style: str) -> tuple[int, int]:
        if self._rules and (classes := _CLASSES.search(style)):
            style += ";".join([self._rules.get(name, "") for name in classes[1].split()[:3]])
        undone, added = 0, _REMOVED if _REMOVES.search(style) else 0
        if size := _SIZE.search(style):
            undone |= _TINY
            added |= _TINY if size[1] else 0
        if self._white_hides and (colour := _COLOUR.search(style)):
            undone |= _WHITE
            added |= _WHITE if colour[1] else 0
        return undone, added


def _walk(tags: list[str], names: list[str], styles: _Styles) -> Iterator[int]:
    unseen = 0
    ancestors: list[tuple[str, int]] = []
    open_names: Counter[str] = Counter()
    for index, (tag, name) in enumerate(zip(tags, names, strict=True)):
        if name not in _NO_CONTENT:
            is_end = tag[1] == "/"
            ends_sibling = name in _ENDED_BY_SIBLING and ancestors and ancestors[-1][0] == name
            if (is_end or ends_sibling) and open_names[name]:
                closed = None
                while closed != name:
                    closed, unseen = ancestors.pop()
                    open_names[closed] -= 1
            if not is_end:
                ancestors.append((name, unseen))
                open_names[name] += 1
                unseen = styles.inside(tag, unseen)
        if unseen:
            yield index
