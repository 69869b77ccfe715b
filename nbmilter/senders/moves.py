"""A user's moves into and out of Junk, which settle senders for that user.

The journal stores `move_key` and `Move.packed`, so changing either needs a migration. A model has
a number for each move that still counts. From the top, its bits hold the key, the move's rank
(0 is the latest), and half of the packed move. The second half is left out if it is empty.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self, get_args

from nbmilter.mail.document import Document, Message, Origin, Proof
from nbmilter.mail.domains import is_mailbox_provider, organisation
from nbmilter.senders.findings import Finding
from nbmilter.senders.numbers import NUMBER_BITS, Numbers, digest
from nbmilter.senders.parties import plain_address
from nbmilter.senders.resemblance import resembles, traits_of

KEY_WIDTH = 1 << 22
_RANK_AT, _SECOND_HALF, _TRAIT_BITS = 20, 1 << 19, 16
_MOST_MOVES = 4
_PROOFS: tuple[Proof, ...] = get_args(Proof)
_NO_TRAITS = bytes(4)
_JUNKED, _RESCUED, _RESCUED_UNPROVEN = 1.0, -1.0, -16.0
_ISSUE_NUMBER = re.compile(r"(?<![^\W_])(?=[^\W_]{5})[^\W\d_]*+\d[^\W_]*+")


class Move(NamedTuple):
    is_spam: bool
    proof: Proof
    traits: bytes = _NO_TRAITS
    """Of a rescued message that was not authenticated."""

    @classmethod
    def of(cls, origin: Origin, document: Document, is_spam: bool) -> Self:
        if is_spam or origin.proof == "passed":
            return cls(is_spam, origin.proof)
        return cls(is_spam, origin.proof, traits_of(document))

    @property
    def packed(self) -> int:
        return self.is_spam << 34 | _PROOFS.index(self.proof) << 32 | int.from_bytes(self.traits)

    @classmethod
    def unpack(cls, packed: int) -> Self:
        return cls(bool(packed >> 34), _PROOFS[packed >> 32 & 3], (packed % 2**32).to_bytes(4))


def senders_of(origin: Origin) -> list[str]:
    """What a move on this message settles, the most specific first."""
    if not origin.author:
        return []
    address, owner = plain_address(origin.author), organisation(origin.domain)
    if origin.list_address:
        # Some lists put their own address in every From, and keep only the member's name.
        is_rewritten = address == origin.list_address or " via " in origin.name
        member = f"{origin.name} <{address}>" if is_rewritten else address
        return [f"{member} on {origin.list_id}"]
    if not origin.is_bulk or is_mailbox_provider(owner):
        return [address]
    if origin.list_id:
        return [address, f"{origin.list_id} from {owner}"]
    # Bulk senders put a code for the issue or the reader in their address.
    local = _ISSUE_NUMBER.sub("*", address.rpartition("@")[0])
    return [address, f"{local}@{owner}"] if "*" in local and local != "*" else [address]


def is_a_matter_of_taste(origin: Origin, document: Document) -> bool:
    """Whether it looks like something that people subscribe to, and so some may want."""
    is_newsletter = origin.is_bulk or "unsubscribe" in f"{document.text}{document.links}".lower()
    return is_newsletter and not origin.list_address


def move_key(user: str, sender: str) -> int:
    return digest(f"{user.casefold()}\n{sender}", NUMBER_BITS) & -KEY_WIDTH


def move_numbers(key: int, latest_first: Iterable[int]) -> Iterator[int]:
    """From the packed moves that stand under one key."""
    for rank, packed in enumerate(list(dict.fromkeys(latest_first))[:_MOST_MOVES]):
        first, second = divmod(packed, 1 << _TRAIT_BITS)
        yield key | rank << _RANK_AT | first
        if second:
            yield key | rank << _RANK_AT | _SECOND_HALF | second


def moves_under(numbers: Numbers, key: int) -> list[Move]:
    """The latest first."""
    packed: list[int] = []
    for number in numbers.between(key, key + KEY_WIDTH):
        if number & _SECOND_HALF:
            packed[-1] |= number % _SECOND_HALF
        else:
            packed.append(number % _SECOND_HALF << _TRAIT_BITS)
    return list(map(Move.unpack, packed))


def deciding_move(moves: Iterable[Move], message: Message, *, is_colleague: bool) -> Move | None:
    """Of a user's moves on the message's sender, the latest first."""
    is_rescued = False
    for move in moves:
        if not move.is_spam:
            is_rescued = True
            if _rescue_covers(move, message):
                return move
        elif not _may_have_been_forged(move, message.origin, is_colleague):
            return None if is_rescued else move
    return None


def _may_have_been_forged(junked: Move, origin: Origin, is_colleague: bool) -> bool:
    if junked.proof == "passed":
        return False
    return is_colleague or (junked.proof != "unknown" and origin.proof == "passed")


def _rescue_covers(rescued: Move, message: Message) -> bool:
    proof = message.origin.proof
    if proof == "passed":
        return True
    if rescued.proof == "passed" or (proof == "failed" and rescued.proof != "failed"):
        return False
    return resembles(rescued.traits, traits_of(message.document))


def finding_of(move: Move, user: str, sender: str, origin: Origin) -> Finding:
    if move.is_spam:
        return Finding("move", f"{user} moved mail from {sender} to Junk", _JUNKED, "spam")
    sentence = f"{user} moved mail from {sender} out of Junk"
    if origin.proof == "passed":
        return Finding("move", sentence, _RESCUED, "ham")
    return Finding("move", f"{sentence}, and this resembles it", _RESCUED_UNPROVEN)
