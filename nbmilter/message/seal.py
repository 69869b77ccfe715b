"""A signed header field, by which this site recognises mail that it has handled already.

The signature covers the facts, the time, and the message's author, date, id, subject and body. So
a sender cannot write a seal, and one copied from other mail does not fit.

The recipients may follow in `X-Spam-Seal-To` fields. They are encrypted and padded, because mail
that is forwarded elsewhere keeps the fields, and must not reveal its blind copies.
"""

import base64
import hashlib
import hmac
import re
import time
from collections.abc import Iterable
from typing import NamedTuple

from nbmilter.message.header import header_end, message_header
from nbmilter.message.identity import identity_of

FIELD_NAME = "X-Spam-Seal"
# Postfix gives up on a message after five days. Its hold queue keeps one for longer.
MAX_AGE = 30 * 86400

_FIELD = re.compile(rb"(?m)^X-Spam-Seal: (\d{1,12}) ([a-z]+) ([01]) (\w{8})\s+(\w{32})\r?$")
_RECIPIENTS_FIELD = re.compile(rb"(?m)^X-Spam-Seal-To: ((?:[\w-]{4})+)\r?$")
_MOST_RECIPIENT_BYTES = 8192
_PADDING_BYTES = 96
_BYTES_PER_FIELD = 7 * _PADDING_BYTES


class Seal(NamedTuple):
    rule: str
    """`scored`, or the rule that let the message pass unscored."""
    has_subject_tag: bool
    """We put a tag before the subject. The signature is of the message without it."""
    audience: str
    made: int
    signature: str

    @classmethod
    def make(
        cls, key: bytes, raw: bytes, rule: str, recipients: Iterable[str], *, has_subject_tag: bool
    ) -> "Seal":
        seal = cls(rule, has_subject_tag, _audience(key, recipients), int(time.time()), "")
        return seal._replace(signature=seal._sign(key, raw))

    @classmethod
    def claimed_by(cls, raw: bytes) -> "Seal | None":
        """The topmost. It says nothing until it is found to `fit`."""
        if found := _FIELD.search(raw, 0, header_end(raw)):
            made, rule, tagged, audience, signature = map(bytes.decode, found.groups())
            return cls(rule, tagged == "1", audience, int(made), signature)
        return None

    def fits(self, key: bytes, raw: bytes) -> bool:
        is_recent = time.time() - self.made < MAX_AGE
        return is_recent and hmac.compare_digest(self.signature, self._sign(key, raw))

    def is_for(self, key: bytes, recipients: Iterable[str]) -> bool:
        return self.audience == _audience(key, recipients)

    @property
    def field(self) -> tuple[str, str]:
        return FIELD_NAME, f"{self._facts} {self.signature}"

    def recipient_fields(self, key: bytes, recipients: Iterable[str]) -> list[tuple[str, str]]:
        """None for a list that is too long for a header."""
        listed = _listed(recipients)
        if len(listed) > _MOST_RECIPIENT_BYTES:
            return []
        hidden = self._masked(key, listed + b"\n" * (-len(listed) % _PADDING_BYTES))
        parts = (
            hidden[at : at + _BYTES_PER_FIELD] for at in range(0, len(hidden), _BYTES_PER_FIELD)
        )
        return [(f"{FIELD_NAME}-To", base64.urlsafe_b64encode(part).decode()) for part in parts]

    def recipients_in(self, key: bytes, raw: bytes) -> tuple[str, ...]:
        """Those that the message's fields name, if they are the ones that were sealed."""
        hidden = base64.urlsafe_b64decode(
            b"".join(_RECIPIENTS_FIELD.findall(raw, 0, header_end(raw)))
        )
        listed = self._masked(key, hidden).decode(errors="surrogateescape")
        recipients = tuple(filter(None, listed.split("\n")))
        return recipients if self.is_for(key, recipients) else ()

    def _masked(self, key: bytes, data: bytes) -> bytes:
        """Encrypts, or decrypts. The signature is the nonce, as it covers the recipients."""
        mask = hashlib.shake_256(b"mask " + key + self.signature.encode()).digest(len(data))
        return (int.from_bytes(data) ^ int.from_bytes(mask)).to_bytes(len(data))

    @property
    def _facts(self) -> str:
        return f"{self.made} {self.rule} {self.has_subject_tag:d} {self.audience}"

    def _sign(self, key: bytes, raw: bytes) -> str:
        header = message_header(raw)
        content = identity_of(raw, header, header.get(b"subject").decode("latin-1"))
        return hmac.digest(key, content + self._facts.encode(), hashlib.sha256).hex()[:32]


def _audience(key: bytes, recipients: Iterable[str]) -> str:
    return hmac.digest(key, b"to " + _listed(recipients), hashlib.sha256).hex()[:8]


def _listed(recipients: Iterable[str]) -> bytes:
    return "\n".join(sorted(set(recipients))).encode(errors="surrogateescape")
