"""SpamAssassin's simple `header` and `uri` rules as ours. What does not fit raises ValueError."""

import itertools
import re
from typing import Any, NamedTuple

from publicsuffixlist import PublicSuffixList

from nbmilter.config import rules
from nbmilter.config.patterns import escaped

_MOST_PATTERNS = 40
_MOST_NESTED = 10
_START, _END, _WORD_EDGE = "\1", "\2", "\3"
_TOO_RICH = "its expression says more than patterns with * and ? can"
_EXPRESSION = re.compile(r"/(.+)/([a-z]*)|m[{(\[<](.+)[})\]>]([a-z]*)|m(\W)(.+)\5([a-z]*)")
_ATOM = re.compile(r"\[\^?(?:\\.|[^\]\\])+\]|\\.|\((?:\?:)?|.")
_REPEAT = re.compile(r"(?:[*+?]\??)?")
_PART_OF_HOST = re.compile(r"\[\^\\?/\]|\\S|\[(?:\\w|a-z0-9)(?:\\?[._-])+\]")
_FIELDS = {"subject": "subject", "from:addr": "from", "envelopefrom": "sender"}
_NO_HEADERS = ("all", "tocc", "messageid", "x-spam-relays")


class Translation(NamedTuple):
    conditions: dict[str, Any]
    """In the shape of the config file."""
    differences: list[str]


def header_rule(test: str) -> Translation:
    if exists := re.fullmatch(r"exists:([\w-]+)", test):
        return Translation({"header": {exists[1]: ["*"]}}, [])
    parts = re.fullmatch(r"([\w:-]+)\s*=~\s*(.+)", test)
    if not parts:
        raise ValueError("only `HEADER =~ /.../` and `exists:HEADER` fit a rule")
    header, field = parts[1], _FIELDS.get(parts[1].lower())
    if not field and (":" in header or re.match(rf"(?i)({'|'.join(_NO_HEADERS)})\b", header)):
        raise ValueError(f"a rule cannot test {header}")
    expression, differences = _expression(parts[2])
    texts = _Parser(expression).whole()
    if any(_WORD_EDGE in each for each in texts):
        differences.append("only a space counts as the edge of a word")
    patterns = _patterns(texts, before=(" ",), after=(" ",))
    _check(field or "subject", patterns)
    return Translation({field: patterns} if field else {"header": {header: patterns}}, differences)


def uri_rule(test: str) -> Translation:
    expression, _ = _expression(test, is_caseless=True)
    texts = _Parser(expression, is_uri=True).whole()
    hosts = list(dict.fromkeys(map(_host, _patterns(texts, before=("//", "."), after=("/",)))))
    _check("link", hosts)
    return Translation({"link": hosts}, ["only a link's host is matched"])


def listed_rule(setting: str, value: str) -> Translation:
    """Of `blocklist_subject` or `blocklist_uri_host`."""
    if setting.endswith("_subject"):
        field, patterns = "subject", [_tidy(f"*{value}*")]
    else:
        field, patterns = "link", [f"{lead}{each}" for each in value.split() for lead in ("", "*.")]
    if not value or "!" in value[:1] or " !" in value:
        raise ValueError("it lists nothing, or an exception")
    _check(field, patterns)
    return Translation({field: patterns}, [])


def _check(field: str, patterns: list[str]) -> None:
    if any(rules.READERS[field](each) != [each] for each in patterns):
        raise ValueError(_TOO_RICH)


def _expression(written: str, *, is_caseless: bool = False) -> tuple[str, list[str]]:
    if not (found := _EXPRESSION.fullmatch(written)) or not written.isprintable():
        raise ValueError(_TOO_RICH)
    expression, flags = (found[at] or found[at + 2] or found[at + 5] or "" for at in (1, 2))
    if set(flags) - set("ims") or "\N{REPLACEMENT CHARACTER}" in expression:
        raise ValueError(_TOO_RICH)
    letters = re.sub(r"\\.", "", expression)
    if is_caseless or "i" in flags or letters.lower() == letters.upper():
        return expression, []
    if letters.isupper():
        raise ValueError("it looks for capitals, and a rule ignores letter case")
    return expression, ["letter case is now ignored"]


class _Parser:
    """Lists all that an expression can match, as patterns with marks for its anchors."""

    def __init__(self, expression: str, *, is_uri: bool = False) -> None:
        self._rest, self._is_uri = expression, is_uri

    def whole(self) -> list[str]:
        texts = self._alternatives(0)
        if self._rest:
            raise ValueError(_TOO_RICH)
        return texts

    def _take(self, pattern: re.Pattern[str]) -> str:
        taken = found[0] if (found := pattern.match(self._rest)) else ""
        self._rest = self._rest[len(taken) :]
        return taken

    def _alternatives(self, depth: int) -> list[str]:
        done, texts = list[str](), [""]
        while self._rest and not self._rest.startswith(")"):
            if (atom := self._take(_ATOM)) == "|":
                done, texts = done + texts, [""]
            else:
                texts = list(map("".join, itertools.product(texts, self._repeated(atom, depth))))
            if len(done) + len(texts) > _MOST_PATTERNS:
                raise ValueError(_TOO_RICH)
        return done + texts

    def _repeated(self, atom: str, depth: int) -> list[str]:
        is_any = atom == "." or (self._is_uri and bool(_PART_OF_HOST.fullmatch(atom)))
        once = ["?"] if is_any else self._once(atom, depth)
        repeat = self._take(_REPEAT)[:1]
        if is_any and repeat in ("*", "+"):
            return ["*" if repeat == "*" else "?*"]
        if repeat in ("*", "+") and once != [" "]:  # Spaces in a row are one in a value.
            raise ValueError(_TOO_RICH)
        return ["", *once] if repeat in ("?", "*") else once

    def _once(self, atom: str, depth: int) -> list[str]:
        if atom.startswith("("):
            if depth == _MOST_NESTED:
                raise ValueError(_TOO_RICH)
            texts = self._alternatives(depth + 1)
            if self._take(_ATOM) != ")":
                raise ValueError(_TOO_RICH)
            return texts
        if marked := {"^": _START, "$": _END, r"\b": _WORD_EDGE, r"\s": " "}.get(atom):
            return [marked]
        if re.fullmatch(r"\[[^\\^-]+\]", atom):
            return list(map(escaped, dict.fromkeys(atom[1:-1].lower())))
        if re.fullmatch(r"\\\W|[^\\\[{*+?]", atom):
            return [escaped(atom[-1])]
        raise ValueError(_TOO_RICH)


def _patterns(texts: list[str], before: tuple[str, ...], after: tuple[str, ...]) -> list[str]:
    """`before` and `after` are what may stand beside a word, other than the value's ends."""
    patterns = []
    for text in texts:
        starts = {_START: [""], _WORD_EDGE: ["", *(f"*{each}" for each in before)]}
        ends = {_END: [""], _WORD_EDGE: ["", *(f"{each}*" for each in after)]}
        middle = text.strip(_START + _END + _WORD_EDGE)
        if not middle.strip("*? ") or not middle.isprintable():
            raise ValueError(_TOO_RICH)
        around = itertools.product(starts.get(text[0], ["*"]), ends.get(text[-1], ["*"]))
        patterns += [_tidy(start + middle + end) for start, end in around]
    return list(dict.fromkeys(patterns))


def _tidy(pattern: str) -> str:
    return re.sub(r"(?<!\\)\*\*+", "*", pattern).strip()


def _host(pattern: str) -> str:
    """The same pattern for the host alone, if it says nothing of the path."""
    found = re.fullmatch(r"(\*?(?:https?)?:?//)?([\w.*?-]+?)(/\*?|:\*)?", pattern.lower())
    if not found or "." not in found[2]:
        raise ValueError("a rule sees a link's host, and not its path")
    ending = found[2].rstrip("*.").rpartition(".")[2]
    is_domain = ending == "example" or PublicSuffixList(accept_unknown=False).publicsuffix(ending)
    if not (found[1] or is_domain):
        raise ValueError("a rule sees a link's host, and not its path")
    return found[2]
