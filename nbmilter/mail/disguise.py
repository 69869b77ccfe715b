"""Words that are spelled to look right to a person and new to a filter, put in plain letters.

What a character is comes from Unicode's character names, and what it looks like from Unicode's
confusables (UTS 39). A word that could also be real is changed only in a text that has a word
which could not.
"""

import functools
import re
import unicodedata
from typing import NamedTuple

from nbmilter.mail.text import beyond_ascii, clip_lines, compose, without_fillers

CAPITALS, LOOKALIKES, MARKS, FILLERS = (
    f"disguised_{kind}" for kind in ("capitals", "letters", "marks", "fillers")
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
_BORROWED_CAPITALS = {"ғ": "f", "ǫ": "q"}
# Marks that some languages write, though Unicode joins them to no letter.
_UNJOINED_ACCENTS = "\u030d\u0329\u0358\u0361\u0483\u1dc4\u1dc5\u1dc6\u1dc7"
_PHONETIC_ALPHABET = re.compile("[\u0262-\u02af]")
_SHORTEST_SURE_WORD = 3
_LONGEST_WORD = 60
_NEARBY = 30


class Unmasked(NamedTuple):
    text: str
    disguises: list[str]


def as_seen(texts: list[str], limit: int) -> Unmasked:
    """A line for each text that is not blank, in NFKC and undisguised, in `limit` characters."""
    lines, found = [], set()
    for text in texts:
        line, has_fillers = without_fillers(text, limit)
        lines += [line] if line else []
        found |= {FILLERS} if has_fillers else set()
    text = clip_lines("\n".join(lines), limit)
    if text.isascii():
        return Unmasked(text, [*found])
    text = clip_lines("\n".join([compose(line, limit) for line in text.split("\n")]), limit)
    text, disguises = unmask(text)
    return Unmasked(text, [*disguises, *found])


def unmask(text: str) -> Unmasked:
    """`text` is in NFKC."""
    if text.isascii() or not _WORTH_A_LOOK.search(beyond_ascii(text)):
        return Unmasked(text, [])
    outline = _outline(text)
    if not _SUSPECT.search(outline):
        return Unmasked(text, [])
    pieces, disguises, position = [], set(), 0
    for word in _WORD.finditer(outline):
        start, end = word.span()
        if not text[start:end].isascii():
            plain, found = _plain_word(
                text[start:end], text[max(0, start - _NEARBY) : end + _NEARBY]
            )
            pieces += [text[position:start], plain]
            disguises.update(found)
            position = end
    if not disguises:
        return Unmasked(text, [])
    return Unmasked("".join(pieces) + text[position:], sorted(disguises))


def _plain_word(word: str, surroundings: str) -> tuple[str, list[str]]:
    """The word as it looks, and the disguises that it is sure to wear."""
    disguises = []
    outline = _outline(word)
    if _MARK in outline or 3 * _ACCENT in outline:
        if outline[0] in (_ACCENT, _MARK) and not outline.strip(_ACCENT + _MARK):
            # On a letter of its own script, or struck through a space or a digit.
            return word if _script(word[0]) != "COMBINING" else "", []
        bare = "".join(
            [c for c, kind in zip(word, outline, strict=True) if kind not in (_ACCENT, _MARK)]
        )
        if _is_stray(word, outline):
            word = bare
            outline = _outline(word)
            disguises += [MARKS] if len(word) >= _SHORTEST_SURE_WORD else []
    if len(word) > _LONGEST_WORD or not (_STYLED in outline or _FOREIGN in outline):
        return word, disguises

    if _STYLED in outline:
        plain = _in_latin("".join([_BORROWED_CAPITALS.get(letter, letter) for letter in word]))
        is_phonetic = len(_PHONETIC_ALPHABET.findall(word)) == outline.count(_STYLED) < len(word)
        plain, disguise = (
            plain if plain and (plain.isascii() or not is_phonetic) else word,
            "" if is_phonetic else CAPITALS,
        )
    else:
        plain = _in_one_script(word, outline, surroundings)
        disguise = LOOKALIKES if _LATIN in outline else ""
    if disguise and plain != word and len(word) >= _SHORTEST_SURE_WORD:
        disguises.append(disguise)
    return plain, disguises


def _is_stray(word: str, outline: str) -> bool:
    """Whether a mark is piled on others, or stands on a letter whose script does not have it."""
    if 3 * _ACCENT in outline:
        return True
    return any(
        kind == _MARK and outline[at - 1] != _MARK and _script(word[at]) != _script(word[at - 1])
        for at, kind in enumerate(outline[1:_LONGEST_WORD], 1)
    )


def _in_one_script(word: str, outline: str, surroundings: str) -> str:
    script = _script(word[outline.index(_FOREIGN)])
    in_latin = _in_latin(word)
    if _LATIN not in outline:
        return in_latin if in_latin and not _has_real_letters(surroundings) else word
    in_script = _in_script(word, script)
    if in_latin and in_script:
        return in_script if _has_real_letters(surroundings) else in_latin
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
