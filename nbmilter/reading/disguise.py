"""Words that are spelled to look right to a person and new to a filter, put in plain letters.

First goes what looks like nothing: runs of white space, controls and Unicode's fillers. Of the
rest, what a character is comes from Unicode's character names, and what it looks like from
Unicode's confusables (UTS 39). A word that could also be real is changed only in a text that has
a word which could not.
"""

import functools
import re
import unicodedata
from typing import NamedTuple

import numpy as np

from nbmilter.message.text import FORMATTING, clip, clip_lines, collapse, compose

CAPITALS, LOOKALIKES, MARKS, FILLERS, MARKUP = (
    f"disguised_{kind}" for kind in ("capitals", "letters", "marks", "fillers", "markup")
)

# A text is searched through its outline, which has one of these for each character.
_LATIN, _STYLED, _FOREIGN, _ACCENT, _MARK, _OTHER = "asfcm "
_WORD = re.compile("[asfcm]+")
_SUSPECT = re.compile("s|a[fm]|f[am]|c[afm]?m|ccc|cfa|acf|fca")
_INFLECTED = re.compile("aa+f+")
# Outside these blocks there are no marks, styled letters or alphabets that resemble the Latin one.
_WORTH_A_LOOK = re.compile(
    "[\u0250-\u1dff\u1f00-\u1fff\u20d0-\u20ff\u2c00-\u2dff\u302a-\u302f\u3099\u309a\ua4d0-\uabff"
    "\ufb1e\ufe20-\ufe2f\U00010000-\U0001f189]"
)
_STYLED_NAME = re.compile(
    r"(?:LATIN LETTER SMALL CAPITAL|NEGATIVE \w+ LATIN CAPITAL LETTER) (\w)"
    r"|LATIN SMALL LETTER (?:SCRIPT (G)|(A)LPHA)"
)
_CASELESS_ALPHABETS = ("LISU", "CANADIAN", "TIFINAGH")
_EVERYDAY_LETTERS = re.compile("[А-яІіΑ-ω]")
# Generators of small capitals borrow these, since fonts lack the real ones.
_BORROWED_CAPITALS = str.maketrans("ғǫ", "fq")
# Marks that some languages write, though Unicode joins them to no letter.
_UNJOINED_ACCENTS = "\u030d\u0329\u0358\u0361\u0483\u1dc4\u1dc5\u1dc6\u1dc7"
_PHONETIC_ALPHABET = re.compile("[\u0262-\u02af]")
_SHORTEST_SURE_WORD = 3
_NEARBY = 30

# The rest of Unicode's Default_Ignorable_Code_Point, less those that are drawn as a gap.
_IGNORABLE = (
    "\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\ufe00-\ufe0f\ufff0-\ufff8\U000e0000-\U000e0fff"
)
_GAPS = "\u2800\u3164\uffa0\U0001d159"
_PRINTABLE_FILLER = re.compile(f"[{_IGNORABLE}{_GAPS}]")
_ZERO_WIDTH = re.compile(f"[{FORMATTING}{_IGNORABLE}]+")
_GAP_BETWEEN_LETTERS = re.compile(
    f"[{_GAPS}](?<=[A-Za-z].)(?<![A-Za-z]{{2}}.)(?=[A-Za-z](?![A-Za-z]))"
)
_FILLER_IN_WORD = re.compile(
    f"[^\0-\xff](?<=[A-Za-z][{FORMATTING}{_IGNORABLE}{_GAPS}])[^\0-\xff]{{0,9}}[A-Za-z]"
)
_ASCII = bytes(range(128))
_SPACED = bytes(ord(" ") if chr(code).isspace() and code < 128 else code for code in range(256))
_CONTROLS = bytes(code for code in _ASCII if not chr(_SPACED[code]).isprintable())
_SPACES = re.compile(b"   *")
_QUICKER_AS_BYTES = range(200, 40_000)
_QUICKER_AS_ARRAY = 3000


class Unmasked(NamedTuple):
    text: str
    disguises: list[str]


def as_seen(texts: list[str], limit: int) -> Unmasked:
    """A line for each text that is not blank, in NFKC and undisguised, in `limit` characters."""
    lines, fillers = [], []
    for text in texts:
        line, has_fillers = without_fillers(text, limit)
        if line:
            lines.append(line)
        if has_fillers:
            fillers = [FILLERS]
    text = clip_lines("\n".join(lines), limit)
    if text.isascii():
        return Unmasked(text, fillers)
    text = clip_lines("\n".join([compose(line, limit) for line in text.split("\n")]), limit)
    text, disguises = unmask(text)
    return Unmasked(text, disguises + fillers)


def unmask(text: str) -> Unmasked:
    """`text` is in NFKC."""
    if not _WORTH_A_LOOK.search(_beyond_ascii(text)):
        return Unmasked(text, [])
    outline = _outline(text)
    if not _SUSPECT.search(outline):
        return Unmasked(text, [])
    pieces, disguises, position = [], set(), 0
    for found in _WORD.finditer(outline):
        start, end = found.span()
        if not (word := text[start:end]).isascii():
            bare = _without_stray_marks(word)
            plain, disguise = _in_plain_letters(bare, text[max(0, start - _NEARBY) : end + _NEARBY])
            if len(bare) >= _SHORTEST_SURE_WORD:
                disguises |= {MARKS if bare != word else "", disguise if plain != bare else ""}
            pieces += [text[position:start], plain]
            position = end
    if not any(disguises):
        return Unmasked(text, [])
    lines = ("".join(pieces) + text[position:]).split("\n")
    return Unmasked("\n".join([" ".join(line.split()) for line in lines]), sorted(disguises - {""}))


def _without_stray_marks(word: str) -> str:
    outline = _outline(word)
    if not outline.strip(_ACCENT + _MARK):
        # Struck through a space or a digit, or else on a letter of its own script.
        return "" if _script(word[0]) == "COMBINING" else word
    if not _is_stray(word, outline):
        return word
    return "".join([c for c in word if _kind(c) not in (_ACCENT, _MARK)])


def _in_plain_letters(word: str, surroundings: str) -> tuple[str, str]:
    """The word as it looks, and its disguise unless it could be real."""
    outline = _outline(word)
    if _STYLED in outline:
        plain = _in_latin(word.translate(_BORROWED_CAPITALS)) or word
        if len(_PHONETIC_ALPHABET.findall(word)) == outline.count(_STYLED) < len(word):
            return plain if plain.isascii() else word, ""
        return plain, CAPITALS
    if _FOREIGN in outline:
        return _in_one_script(word, outline, surroundings), LOOKALIKES if _LATIN in outline else ""
    return word, ""


def _is_stray(word: str, outline: str) -> bool:
    """Whether a mark is piled on others, or stands on a letter whose script does not have it."""
    if 3 * _ACCENT in outline:
        return True
    return any(
        kind == _MARK and outline[at - 1] != _MARK and _script(word[at]) != _script(word[at - 1])
        for at, kind in enumerate(outline[1:], 1)
    )


def _in_one_script(word: str, outline: str, surroundings: str) -> str:
    script = _script(word[outline.index(_FOREIGN)])
    in_latin = _in_latin(word)
    if _LATIN not in outline:
        return in_latin if in_latin and not _has_real_letters(surroundings) else word
    in_script = _in_script(word, script)
    if in_latin and in_script:
        only_latin = sum(_kind(c) == _LATIN and not _twin_in(script, c) for c in surroundings)
        only_foreign = sum(c in _real_letters() for c in surroundings)
        return in_script if only_foreign > only_latin else in_latin
    # A Latin name may take an ending in the language around it, and a symbol may be Greek.
    is_symbol = script == "GREEK" and word[:-1].isupper() and word[-1].islower()
    if _INFLECTED.fullmatch(outline) and (is_symbol or _has_real_letters(surroundings)):
        return word
    return in_latin or in_script or word


def _has_real_letters(text: str) -> bool:
    """Whether there is a foreign letter that imitates no Latin one."""
    return not _real_letters().isdisjoint(text)


@functools.cache
def _real_letters() -> frozenset[str]:
    letters = map(chr, range(ord("Ͱ"), ord("֏")))
    return frozenset([c for c in letters if _kind(c) == _FOREIGN and not _latin_twin(c)])


def _in_latin(word: str) -> str:
    """Empty if some letter has no twin."""
    twins = [_latin_twin(c) if _kind(c) in (_FOREIGN, _STYLED) else c for c in word]
    return "".join(twins) if all(twins) else ""


def _in_script(word: str, script: str) -> str:
    twins = [_twin_in(script, c) if _kind(c) == _LATIN else c for c in word]
    return "".join(twins) if all(twins) else ""


@functools.cache
def _latin_twin(letter: str) -> str:
    if plain := _unstyled(letter):
        return plain
    alike = _lookalikes(letter)
    twins = [c for c in alike if c.isascii() and c.isalpha()] or list(
        filter(None, map(_unstyled, alike))
    )
    return min(twins, key=lambda twin: twin.islower() != letter.islower(), default="")


@functools.cache
def _twin_in(script: str, letter: str) -> str:
    twins = [c for c in _lookalikes(letter) if _EVERYDAY_LETTERS.match(c) and _script(c) == script]
    return next((twin for twin in twins if twin.islower() == letter.islower()), "")


def _lookalikes(letter: str) -> list[str]:
    from confusable_homoglyphs.confusables import confusables_data  # Slow, and seldom needed.

    near = [each["c"] for each in confusables_data.get(letter, ())]
    further = [each["c"] for other in near for each in confusables_data.get(other, ())]
    return [each for each in near + further if len(each) == 1]


def _unstyled(letter: str) -> str:
    name = _STYLED_NAME.fullmatch(unicodedata.name(letter, ""))
    return "".join(name.groups("")).lower() if name else ""


def _outline(text: str) -> str:
    return "".join(map(_kind, text))


@functools.lru_cache(maxsize=2**14)
def _kind(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] == "M":
        return _ACCENT if character in _accents() else _MARK
    if _unstyled(character):
        return _STYLED
    if category[0] != "L":
        return _OTHER
    if _script(character) == "LATIN":
        return _LATIN
    is_alphabet = category in ("Lu", "Ll") or _script(character) in _CASELESS_ALPHABETS
    return _FOREIGN if is_alphabet else _OTHER


def _script(character: str) -> str:
    return unicodedata.name(character, "").partition(" ")[0]


@functools.cache
def _accents() -> frozenset[str]:
    """The marks that Latin, Greek and Cyrillic letters are composed with."""
    letters = "".join(map(chr, [*range(0xC0, 0x500), *range(0x1E00, 0x2000)]))
    composed = [unicodedata.normalize("NFD", letter)[1:] for letter in letters]
    return frozenset("".join(composed) + _UNJOINED_ACCENTS)


def without_fillers(text: str, limit: int) -> tuple[str, bool]:
    """The text in `limit` characters, and whether fillers were put inside its words."""
    if len(text) in _QUICKER_AS_BYTES:
        short = clip(_squeezed(text), limit)
        unchecked = _beyond_ascii(short)
    else:
        short = unchecked = collapse(text, limit)
    if unchecked.isprintable() and (short.isascii() or not _PRINTABLE_FILLER.search(unchecked)):
        return short, False
    is_disguise = len(_FILLER_IN_WORD.findall(short)) > 1
    text = _ZERO_WIDTH.sub("", short if len(short) < limit else text)
    if any(gap in text for gap in _GAPS):
        text = _GAP_BETWEEN_LETTERS.sub("", text)
        for gap in _GAPS:
            text = text.replace(gap, " ")
    return collapse(text, limit), is_disguise


def _beyond_ascii(text: str) -> str:
    """Those characters alone, which in most text are few and so are quick to search."""
    return "" if text.isascii() else text.encode().translate(None, _ASCII).decode()


def _squeezed(text: str) -> str:
    """Without ASCII's controls, and with one space for each run of the usual white space."""
    spaced = text.replace("\xa0", " ").encode(errors="ignore").translate(_SPACED, _CONTROLS)
    if len(spaced) < _QUICKER_AS_ARRAY:
        return _SPACES.sub(b" ", spaced).decode().strip(" ")
    codes = np.frombuffer(spaced, np.uint8)
    is_kept = codes != ord(" ")
    is_kept[1:] |= is_kept[:-1]
    return bytes(codes[is_kept].data).decode().rstrip(" ")
