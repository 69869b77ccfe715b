"""What the site's ham lessons show of each sender. The lessons add up, so forgetting is exact."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nbmilter.mail.document import Origin
from nbmilter.senders.numbers import NUMBER_BITS, Numbers, digest, digests
from nbmilter.senders.parties import party_of, personal_name, plain_address, relay_of

# The low bits of a sender's number hold how the message fared, and whether the admin taught it.
_UNCHECKED, _PASSED, _FAILED, _WIDTH = 0, 2, 4, 8
_LESSONS_TO_BE_KNOWN = 2
"""One careless user must not make a look-alike real."""


class Passes(NamedTuple):
    passed: int
    failed: int


def record_numbers(origin: Origin, *, is_admins: bool) -> Iterator[int]:
    """What a ham lesson adds."""
    if not origin.author:
        return
    party, is_relayed = party_of(origin.author), bool(relay_of(origin))
    is_excused = is_relayed or origin.proof == "unknown"
    outcome = _PASSED if origin.proof == "passed" else _UNCHECKED if is_excused else _FAILED
    for sender in {plain_address(origin.author), party}:
        yield _key(sender) + outcome + is_admins
    if origin.proof != "passed":
        yield from map(_key, _routes(origin))
    if not origin.is_bulk or origin.list_address:
        if name := personal_name(origin.name):
            yield _key(f"{name} at {party}")
        if origin.reply_to and party_of(origin.reply_to) != party and not is_relayed:
            yield _key(f"{party} answered at {party_of(origin.reply_to)}")


class Record:
    def __init__(self, numbers: Numbers) -> None:
        self._numbers = numbers

    def passes(self, sender: str) -> Passes:
        """Of an address or a party."""
        key, count = _key(sender), self._numbers.count
        return Passes(count(key + _PASSED, key + _FAILED), count(key + _FAILED, key + _WIDTH))

    def knows(self, sender: str) -> bool:
        key = _key(sender)
        if self._numbers.count(key, key + _WIDTH) >= _LESSONS_TO_BE_KNOWN:
            return True
        return any(number & 1 for number in self._numbers.between(key, key + _WIDTH))

    def first_known(self, senders: Sequence[str]) -> str | None:
        likely = self._numbers.among(digests(senders, NUMBER_BITS) & -_WIDTH, _WIDTH)
        return next((senders[index] for index in likely if self.knows(senders[index])), None)

    def knows_route(self, origin: Origin) -> bool:
        return any(map(self._has, _routes(origin)))

    def knows_name(self, name: str, party: str) -> bool:
        return self._has(f"{name} at {party}")

    def knows_reply_to(self, party: str, other: str) -> bool:
        return self._has(f"{party} answered at {other}")

    def _has(self, fact: str) -> bool:
        key = _key(fact)
        return self._numbers.count(key, key + 1) > 0


def _routes(origin: Origin) -> list[str]:
    """Anyone can copy a List-Id, so a list that signs is known only with its signature."""
    signers = origin.signers or (("nobody",) if origin.list_id else ())
    return [f"{relay} signed by {signer}" for signer in signers if (relay := relay_of(origin))]


def _key(fact: str) -> int:
    return digest(fact, NUMBER_BITS) & -_WIDTH
