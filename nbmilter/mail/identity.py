"""What makes two copies the same message. Lessons are stored under this, so it must never change.

White space is left out, since servers refold it, and `>`, since mailboxes add it.
"""

import hashlib
from collections.abc import Iterator

from nbmilter.mail.header import Header

_WHITE_SPACE = b" \t\r\n"
_LEFT_OUT = _WHITE_SPACE + b">"
_DIGESTED_AT_ONCE = 2**16
_LARGE_BODY = 2**20


def identity_of(raw: bytes, header: Header, subject: str) -> bytes:
    digest = hashlib.sha256()
    for name in (b"from", b"date", b"message-id"):
        digest.update(header.get(name).translate(None, _WHITE_SPACE) + b"\n")
    digest.update(subject.encode().translate(None, _WHITE_SPACE) + b"\n")
    if len(raw) < _LARGE_BODY:
        digest.update(raw[header.body_start :].translate(None, _LEFT_OUT))
    else:
        for piece in _kept_of_large_body(raw, header.body_start):
            digest.update(piece)
    return digest.digest()[:16]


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
