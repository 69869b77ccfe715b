"""Patterns with `*` and `?`, which ignore letter case and match a whole value.

The pieces between the stars are looked for once, from left to right, so nothing backtracks. Of a
set of patterns only those are tried whose most telling literal text is in the value.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

_TOKEN = re.compile(r"\\([*?\\])|([*?])|([^*?\\]+|\\)")
_SPECIAL = re.compile(r"[*?\\]")
# Neither is left in a pattern or a value. One stands for `?`, the other for a value's ends.
_ANY, _EDGE = "\0", "\n"
_UNFIT = re.compile("[\0\n\ud800-\udfff]")


def has_wildcard(text: str) -> bool:
    return "*" in text or "?" in text


def escaped(text: str) -> str:
    """The pattern that matches only this text."""
    return _SPECIAL.sub(r"\\\g<0>", text)


class Pattern:
    def __init__(self, text: str) -> None:
        self.text = text
        pieces = [_EDGE]
        for quoted, wildcard, literal in _TOKEN.findall(" ".join(text.split())):
            if wildcard == "*":
                pieces.append("")
            else:
                pieces[-1] += _ANY if wildcard else quoted or _folded(literal)
        pieces[-1] += _EDGE
        self._pieces = [_searchable(each) for each in pieces if each]
        self.literals = [each for piece in pieces for each in piece.split(_ANY) if each]

    def fits(self, edged: str) -> bool:
        at = 0
        for piece in self._pieces:
            if isinstance(piece, str):
                if (start := edged.find(piece, at)) < 0:
                    return False
                at = start + len(piece)
            elif found := piece.search(edged, at):
                at = found.end()
            else:
                return False
        return True


def _searchable(piece: str) -> str | re.Pattern[str]:
    return re.compile(".".join(map(re.escape, piece.split(_ANY)))) if _ANY in piece else piece


def _folded(literal: str) -> str:
    """As a message's text is normalised."""
    if not (literal.isascii() and literal.isprintable()):
        visible = (each for each in literal if unicodedata.category(each) not in ("Cc", "Cf", "Cs"))
        literal = unicodedata.normalize("NFKC", "".join(visible))
    return literal.casefold()


class PatternSet:
    def __init__(self, texts: Iterable[str]) -> None:
        from ahocorasick_rs import AhoCorasick  # Most sites have no pattern.

        patterns = list(map(Pattern, dict.fromkeys(texts)))
        sharing = Counter(each for pattern in patterns for each in set(pattern.literals))
        groups: defaultdict[str, list[Pattern]] = defaultdict(list)
        for pattern in patterns:
            telling = max(pattern.literals, key=lambda each: len(each.strip()) / sharing[each])
            groups[telling].append(pattern)
        self._groups = list(groups.values())
        self._find = AhoCorasick(list(groups)).find_matches_as_indexes

    def matching(self, values: Iterable[str]) -> set[str]:
        """The patterns that any of the values matches."""
        matched: set[str] = set()
        for value in values:
            value = value if value.isprintable() else _UNFIT.sub("\ufffd", value)
            # Folding makes two letters of ß, for which one `?` must still do.
            for spelt in (value.lower(),) if value.isascii() else {value.casefold(), value.lower()}:
                edged = f"{_EDGE}{spelt}{_EDGE}"
                if found := self._find(edged, overlapping=True):
                    for group in {each[0] for each in found}:
                        for pattern in self._groups[group]:
                            if pattern.text not in matched and pattern.fits(edged):
                                matched.add(pattern.text)
        return matched
