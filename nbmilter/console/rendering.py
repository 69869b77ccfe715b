"""Templates, and how a stranger's text is shown in them: escaped, in its true order, and inert."""

import re
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from nbmilter.classifiers.protocol import Evidence
from nbmilter.config.values import in_ascii
from nbmilter.policy.verdict import points, probability_of

# Controls, what UTF-8 cannot hold, and the overrides by which `fdp.exe` would read as `exe.pdf`.
_UNSHOWN = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LINK_START = re.compile(r"(?i):(?=//)|(?<=\bwww)\.")
_MOST_MARKS = 200


def shown(value: object) -> object:
    if value is None:
        return ""
    is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return _UNSHOWN.sub("\ufffd", str(value)) if is_plain_text else value


def inert(text: str | None, longest: int = 120) -> str:
    """One line for a notice, of which a mail reader will not make a link."""
    line = " ".join((text or "").split())
    return _LINK_START.sub(r"[\g<0>]", line if len(line) <= longest else f"{line[:longest]}…")


def moment(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))


def percent(probability: float) -> str:
    """With the nines that tell one threshold from the next."""
    for decimals in range(4):
        if 0 < (rounded := round(100 * probability, decimals)) < 100 - 9 * 0.1**decimals:
            break
    return f"{rounded:g}%" if rounded < 100 else "over 99.999%"


def size(byte_count: int) -> str:
    return f"{byte_count / 2**20:.1f} MB" if byte_count >= 2**20 else f"{byte_count / 1024:.1f} KB"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


class TextRun(NamedTuple):
    text: str
    weight: float = 0.0
    """Of the telling phrase that it is, if any."""


def marked(text: str, phrases: Sequence[Evidence]) -> Iterator[TextRun]:
    """The text in pieces. The classifier's phrases are in lower case, and may join lines."""
    telling = sorted((each for each in phrases if each.feature.strip()), key=lambda e: -len(e[1]))
    patterns = (r"\s+".join(map(re.escape, each.feature.split())) for each in telling)
    # A phrase in a Latin script must not be marked inside a longer word.
    pattern = "|".join(f"(?<![a-z0-9])({each})(?![a-z0-9])" for each in patterns)
    start = 0
    for count, found in enumerate(re.finditer(pattern, text, re.IGNORECASE) if telling else ()):
        if count == _MOST_MARKS:
            break
        yield TextRun(text[start : found.start()])
        yield TextRun(found[0], telling[(found.lastindex or 1) - 1].weight)
        start = found.end()
    yield TextRun(text[start:])


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("nbmilter.console"),
    autoescape=jinja2.select_autoescape(disabled_extensions=["txt"], default=True),
    undefined=jinja2.StrictUndefined,
    finalize=shown,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters |= {
    "ascii_host": in_ascii,  # In this spelling, a look-alike cannot pass for the real one.
    "counted": counted,
    "inert": inert,
    "marked": marked,
    "moment": moment,
    "number": "{:,}".format,
    "percent": percent,
    "points": lambda log_odds: f"{points(log_odds):+.1f}".replace("-", "\N{MINUS SIGN}"),
    "probability": probability_of,
    "size": size,
}
