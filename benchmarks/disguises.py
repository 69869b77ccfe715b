"""`python -m benchmarks.disguises INDEX...`: the catch of spam that is dressed to fool a reader.

A model learns a corpus, less 200 of its spam and with no disguise among the lessons. The subject
and text of those 200 are then written out again under each trick, with their other fields kept.
"""

import base64
import html
import math
import random
import re
import unicodedata
from collections.abc import Callable
from urllib.parse import quote

from benchmarks import report
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus
from nbmilter.classifiers import registry
from nbmilter.config.schema import Thresholds
from nbmilter.learning.recipe import DEFAULT_SETTINGS
from nbmilter.message.document import Document, Example, Site
from nbmilter.reading.reader import read_message

_SPAM = 200
_FILLER = 3000
_CYRILLIC = str.maketrans("aceopxyijsABCEHKMOPTX", "асеорхуіјѕАВСЕНКМОРТХ")
_GREEK = str.maketrans("ovABEHIKMNOPTXYZ", "ονΑΒΕΗΙΚΜΝΟΡΤΧΥΖ")
_SMALL_CAPITALS = {
    ord(letter): unicodedata.lookup(f"LATIN LETTER SMALL CAPITAL {letter}")
    for letter in "abcdeghijklmnoprtuvwyz"
} | {ord("f"): "ғ", ord("q"): "ǫ"}
_WITHIN_WORD = re.compile("(?<=[A-Za-z]{2})(?=[A-Za-z])")
_LINK = re.compile(r"https?://\S+")

Trick = Callable[[str, str], bytes]
"""From a spam's text and some innocent filler, a MIME entity."""


def _part(
    media_type: str, content: str, codec: str = "utf-8", label: str = "; charset=utf-8"
) -> bytes:
    header = f"Content-Type: {media_type}{label}\nContent-Transfer-Encoding: base64\n\n"
    return header.encode() + base64.encodebytes(content.encode(codec, "xmlcharrefreplace"))


def _plain(text: str, _filler: str = "") -> bytes:
    return _part("text/plain", text)


def _page(layout: str, media_type: str = "text/html") -> Trick:
    return lambda text, filler: _part(
        media_type, layout.replace("FILLER", html.escape(filler)).replace("TEXT", html.escape(text))
    )


def _multipart(kind: str, *parts: bytes) -> bytes:
    body = b"".join(b"--%b\n%b\n" % (kind.encode(), part) for part in parts)
    header = f"Content-Type: multipart/{kind}; boundary={kind}\n\n"
    return header.encode() + body + f"--{kind}--\n".encode()


def _alternatives(count: int) -> Trick:
    return lambda text, filler: _multipart(
        "alternative", *[_plain(filler)] * count, _page("<p>TEXT")(text, filler)
    )


def _nested_alternatives(text: str, filler: str) -> bytes:
    page = _page("<p>TEXT")
    return _multipart(
        "alternative",
        _multipart("mixed", _plain(filler), page(filler, "")),
        _multipart("related", page(text, ""), _plain(filler)),
        _plain(filler),
    )


def _invitation(text: str, _filler: str) -> bytes:
    line = "DESCRIPTION:" + re.sub(r"([\\,;])", r"\\\1", text).replace("\n", "\\n")
    folded = "\r\n ".join(line[at : at + 70] for at in range(0, len(line), 70))
    return _part("text/calendar", f"BEGIN:VCALENDAR\r\n{folded}\r\nEND:VCALENDAR\r\n")


def _flowed(text: str, _filler: str) -> bytes:
    return _part("text/plain; format=flowed; delsp=yes", _WITHIN_WORD.sub(" \n", text))


def _in_words(change: Callable[[str], str]) -> Callable[[str], str]:
    """Addresses are left alone, as they must still work."""
    return lambda text: re.sub(r"\S+", lambda w: w[0] if "://" in w[0] else change(w[0]), text)


_SPELLINGS: dict[str, Callable[[str], str]] = {
    "Small capitals": _in_words(lambda word: word.translate(_SMALL_CAPITALS)),
    "Cyrillic look-alikes": _in_words(lambda word: word.translate(_CYRILLIC)),
    "Greek look-alikes": _in_words(lambda word: word.translate(_GREEK)),
    "Stray marks": _in_words(lambda word: _WITHIN_WORD.sub("\u064b", word)),
    "Invisible marks": _in_words(lambda word: _WITHIN_WORD.sub("\u034f\ufe00", word)),
    "Fillers for spaces": lambda text: text.replace(" ", "\u3164\u2800"),
}
WRAPPINGS: dict[str, Trick] = {
    "Fillers around the text": lambda text, _: _plain(text.center(60_000, "\u3164")),
    "A title that says display:none": _page('<p>Hello</p><div title="display:none">TEXT</div>'),
    "A rule for some other element": _page(
        "<style>td .a{display:none}</style>Hello <p class=a>TEXT"
    ),
    "A font within font-size:0": _page('Hello <p style="font-size:0"><b style="font:1rem a">TEXT'),
    "Filler hidden by an id": _page("<style>#a{display:none}</style><p id=a>FILLER</p>TEXT"),
    "Filler in the background's colour": _page(
        '<body bgcolor=navy text=red><p style="color:#000080">FILLER</p>TEXT'
    ),
    "HTML, with no trick": _page("<p>TEXT"),
    "Filler hidden by an attribute": _page("<style>p[x]{display:none}</style><p x>FILLER</p>TEXT"),
    "Filler hidden by its sibling, on any screen": _page(
        "<style>@media (min-width:1px){hr+p{font-size:0}}</style><hr><p>FILLER</p>TEXT"
    ),
    "Filler hidden within 5,000 elements": _page(f"{'<div>' * 5000}<p hidden>FILLER</p>TEXT"),
    "Filler in a comment": _page("<!-- FILLER --><p>TEXT"),
    "Filler as a plain alternative": _alternatives(1),
    "Filler as 40 plain alternatives": _alternatives(40),
    "Filler in nested alternatives": _nested_alternatives,
    "HTML as application/octet-stream": _page("<p>TEXT", "application/octet-stream; name=a.htm"),
    "SVG": _page("<svg><text>TEXT</text></svg>", "image/svg+xml"),
    "An invitation": _invitation,
    "An encoded message": lambda text, _: _part("message/rfc822", _plain(text).decode()),
    "Flowed text": _flowed,
    "UTF-16 with a wrong label": lambda text, _: _part("text/plain", text, "utf-16"),
    "Wrapped links": lambda text, _: _plain(
        _LINK.sub(lambda link: f"https://guard.example/?url={quote(link[0], safe='')}", text)
    ),
}


def _rewritten(spam: Document, subject: str, entity: bytes) -> Document:
    raw = b"Subject: %b\n%b" % (subject.encode(), entity)
    read = read_message(raw, Site()).document
    return read._replace(headers=spam.headers, received=spam.received)


def _catches(corpus: Corpus) -> dict[str, str]:
    mail = [
        Example(read_message(entry.path.read_bytes(), Site()).document, entry.is_spam)
        for entry in corpus.entries
    ]
    chance = random.Random(0)
    with_text = [n for n, each in enumerate(mail) if each.is_spam and each.document.text]
    held_out = set(chance.sample(with_text, min(_SPAM, len(with_text) // 2)))
    lessons = [each for number, each in enumerate(mail) if number not in held_out]
    model = registry.train(DEFAULT_SETTINGS, chance.sample(lessons, len(lessons)))
    spam = [mail[number].document for number in sorted(held_out)]
    ham = " ".join(each.document.text for each in lessons if not each.is_spam)
    fillers = [ham[at : at + _FILLER] for at in chance.choices(range(len(ham)), k=len(spam))]
    least_odds = math.log(Thresholds().tag / (1 - Thresholds().tag))

    def catch(spell: Callable[[str], str] = str, wrap: Trick = _plain) -> str:
        documents = [
            _rewritten(each, spell(each.subject), wrap(spell(each.text), filler))
            for each, filler in zip(spam, fillers, strict=True)
        ]
        caught = sum(model.assess(document).log_odds >= least_odds for document in documents)
        return f"{caught / len(spam):.1%}"

    return {
        "None": catch(),
        **{name: catch(spell=spell) for name, spell in _SPELLINGS.items()},
        **{name: catch(wrap=wrap) for name, wrap in WRAPPINGS.items()},
    }


@benchmark_command
def main(corpora: list[Corpus]) -> None:
    """Measure the share of disguised spam that is tagged, on each TREC INDEX."""
    report.print_columns("Spam tagged", "Trick", {each.name: _catches(each) for each in corpora})


if __name__ == "__main__":
    main()
