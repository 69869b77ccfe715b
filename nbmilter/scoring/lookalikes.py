"""The domains that a domain could be mistaken for."""

import re
import unicodedata
from collections.abc import Iterator

from nbmilter.message.domains import in_unicode
from nbmilter.scoring.parameters import PARAMETERS

_LONGEST_NAME = 40
_TWINS = ("rn m", "nn m", "vv w", "cl d", "1 l", "1 i", "i l", "0 o", "5 s", "q g")
_SWAPS = [(a, b) for pair in map(str.split, _TWINS) for a, b in (pair, pair[::-1])]
_OVERLOOKED = "aeious-"
_CLIPPED_SUFFIXES = {"co": "com", "cm": "com", "om": "com", "ne": "net"}


def twins_of(registered: str, domain: str) -> list[str]:
    """Those that look the same at a glance. `registered` is the organisation of `domain`."""
    name, _, suffix = registered.partition(".")
    found = list(_leading_domains(domain.removesuffix(registered)))
    if PARAMETERS.shortest_twin <= len(name) <= _LONGEST_NAME:
        plain = _in_ascii(in_unicode(name))
        names = [plain]
        for seen, meant in _SWAPS:
            if seen in plain:
                names.append(plain.replace(seen, meant))
                names += [
                    plain[: at.start()] + meant + plain[at.end() :]
                    for at in re.finditer(seen, plain)
                ]
        found += [f"{each}.{suffix}" for each in dict.fromkeys(names) if each != name]
        if suffix in _CLIPPED_SUFFIXES:
            found.append(f"{name}.{_CLIPPED_SUFFIXES[suffix]}")
    return found


def misspellings_of(registered: str) -> list[str]:
    """With a letter added, dropped, doubled or moved, or another vowel."""
    name, _, suffix = registered.partition(".")
    if not PARAMETERS.shortest_misspelt - 1 <= len(name) <= _LONGEST_NAME:
        return []
    domains = [f"{name}{letter}.{suffix}" for letter in _OVERLOOKED]
    for at, letter in enumerate(name):
        if letter.isdigit():
            continue  # Numbered domains come in families.
        before, rest, after = name[:at], registered[at:], registered[at + 1 :]
        domains += [before + other + rest for other in _OVERLOOKED + letter]
        if len(name) > PARAMETERS.shortest_misspelt:
            domains.append(before + after)
        if len(name) >= PARAMETERS.shortest_misspelt:
            domains.append(before + after[:1] + letter + after[1:])
            if letter in _OVERLOOKED:
                domains += [before + other + after for other in _OVERLOOKED if other != letter]
    return domains


def _leading_domains(subdomain: str) -> Iterator[str]:
    """`bank.example` for the start of `bank.example.evil.test`."""
    labels = subdomain.split(".")[:-1]
    return (".".join(labels[:count]) for count in (2, 3) if len(labels) >= count)


def _in_ascii(name: str) -> str:
    if name.isascii():
        return name
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return "".join(map(_ascii_twin, letters))


def _ascii_twin(letter: str) -> str:
    from confusable_homoglyphs.confusables import confusables_data  # Slow, and seldom needed.

    alike = [letter, *(each["c"] for each in confusables_data.get(letter, ()))]
    return next((each.lower() for each in alike if each.isascii()), letter)
