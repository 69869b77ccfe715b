"""What makes two copies the same message. Lessons are stored under this, so it must never change.

White space is left out, since servers refold it, and `>`, since mailboxes add it.

The subject is digested as it is read, without the site's subject tag and in Unicode's normal form.
Both can differ from the day when a lesson was stored: the admin may change the tag, and each Python
knows more characters. Neither was recorded, so `other_identities` tries what they could have been.
The rest of the subject, the other three fields and the whole body must still be the same.
"""

import hashlib
import itertools
import re
import string
import unicodedata
from collections.abc import Iterable, Iterator

from nbmilter.message.decoding import decode_header
from nbmilter.message.header import MAX_VALUE_BYTES, Header, message_header
from nbmilter.message.text import normalise

MAX_SUBJECT = 500

_WHITE_SPACE = b" \t\r\n"
_LEFT_OUT = _WHITE_SPACE + b">"
_DIGESTED_AT_ONCE = 2**16
_LARGE_BODY = 2**20

_POSSIBLE_TAG_END = re.compile(r"(?:\w+|(\S)\1*)\s*")
_MOST_TAG_ENDS = 20
_MOST_NEW_PAGES = 2
_PRIVATE_USE = 0x100000
# What Unicode 15 to 17 spell as plain letters, and Python 3.11 does not know.
_NEWER_LETTERS = {
    0xA7F1: "S",
    **dict(enumerate(string.ascii_uppercase + string.digits, 0x1CCD6)),
    **dict(enumerate("абвгдежзиклмопрстуфхцчшыэюꚉәіјөүӏабвгдежзиклопсуфхцчшъыґіѕџҫꙑұ", 0x1E030)),
}


def identity_of(raw: bytes, header: Header, subject: str) -> bytes:
    return _digest(header, subject, _kept_of_body(raw, header.body_start))


def other_identities(raw: bytes) -> list[bytes]:
    """Those that a message could have had under any subject tag and any Python."""
    header = message_header(raw)
    has_own_mark = bool(header.get(b"message-id") or header.get(b"date"))
    subjects = dict.fromkeys(
        subject[start:][:MAX_SUBJECT]
        for subject in _normal_forms(decode_header(header.get(b"subject")))
        for start in (0, *_tag_ends(subject, has_own_mark))
    )
    body = list(_kept_of_body(raw, header.body_start))
    return [_digest(header, subject, body) for subject in subjects]


def _tag_ends(subject: str, has_own_mark: bool) -> list[int]:
    """Where only subjects tell messages apart, a tag starts with a sign and leaves a subject."""
    found = itertools.islice(_POSSIBLE_TAG_END.finditer(subject), _MOST_TAG_ENDS)
    ends = [each.end() for each in found]
    if has_own_mark:
        return ends
    return [] if subject[:1].isalnum() else [end for end in ends if end < len(subject)]


def _normal_forms(subject: str) -> Iterator[str]:
    """Unicode never changes a character's normal form, but a Python leaves alone what it does
    not know. New characters come in runs, so each page of 256 is tried as known and as unknown.
    """
    recent = sorted(each for each in set(subject) if unicodedata.ucd_3_2_0.category(each) == "Cn")
    pages = list(dict.fromkeys(ord(each) >> 8 for each in recent if _may_change(each)))
    for unknown in itertools.product(*((None, page) for page in pages[-_MOST_NEW_PAGES:])):
        shown = dict(enumerate((ord(c) for c in recent if ord(c) >> 8 in unknown), _PRIVATE_USE))
        hidden = {code: stand_in for stand_in, code in shown.items()}
        known = subject.translate(hidden).translate(_NEWER_LETTERS)
        yield normalise(known, MAX_VALUE_BYTES).translate(shown)


def _may_change(character: str) -> bool:
    """Letters and marks can compose. Most other new characters are emoji, which stay."""
    is_listed = ord(character) in _NEWER_LETTERS or bool(unicodedata.decomposition(character))
    return is_listed or unicodedata.category(character)[0] in "LM"


def _digest(header: Header, subject: str, body: Iterable[bytes | memoryview]) -> bytes:
    digest = hashlib.sha256()
    for name in (b"from", b"date", b"message-id"):
        digest.update(header.get(name).translate(None, _WHITE_SPACE) + b"\n")
    digest.update(subject.encode().translate(None, _WHITE_SPACE) + b"\n")
    for piece in body:
        digest.update(piece)
    return digest.digest()[:16]


def _kept_of_body(raw: bytes, start: int) -> Iterable[bytes | memoryview]:
    if len(raw) < _LARGE_BODY:
        return [raw[start:].translate(None, _LEFT_OUT)]
    return _kept_of_large_body(raw, start)


def _kept_of_large_body(raw: bytes, start: int) -> Iterator[memoryview]:
    """`translate` is up to four times slower where spaces fall at random."""
    import numpy as np

    body = np.frombuffer(raw, np.uint8)[start:]
    for at in range(0, len(body), _DIGESTED_AT_ONCE):
        codes = body[at : at + _DIGESTED_AT_ONCE]
        is_kept = codes != _LEFT_OUT[0]
        for code in _LEFT_OUT[1:]:
            is_kept &= codes != code
        # Indexing copies whole runs, so it is the quicker if they are long.
        has_long_runs = np.count_nonzero(is_kept) > 0.97 * len(codes)
        yield (codes[is_kept] if has_long_runs else codes.compress(is_kept)).data
