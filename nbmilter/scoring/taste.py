"""What a user's moves into and out of Junk settle for that user.

People misfile mail, so it takes consistent moves: one on a newsletter, two on anyone else, and
three members' posts on a list from which the user keeps nothing. Moves are consistent as far back
as the latest one in the other direction. A move to Junk lapses once the user keeps later mail from
that sender. Whatever does not settle its sender is a sign.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nbmilter.message.addresses import domain_of, is_mailbox_provider, organisation, plain_address
from nbmilter.message.document import Document, Sender
from nbmilter.scoring import history
from nbmilter.scoring.case import Case, Finding, label, proof, sign
from nbmilter.scoring.facts import Fact
from nbmilter.scoring.parameters import PARAMETERS
from nbmilter.store.filings import Filing, pile_of

MOVE = "move"

_ISSUE_NUMBER = re.compile(r"(?<![^\W_])(?=[^\W_]{5})[^\W\d_]*+\d[^\W_]*+")
_REPLY = re.compile(r"(?i)(?:\[[^\]]*+\]\s*+)?(?:re|aw|sv|antw|回复|答复)\s*+[:：]")
_WHOLE_LIST = "the whole list"


class Name(NamedTuple):
    """One under which a sender's moves are counted."""

    text: str
    moves_needed: int


def is_reply(document: Document) -> bool:
    return bool(_REPLY.match(document.subject))


def is_newsletter(sender: Sender, document: Document) -> bool:
    """Whether it looks like something that people subscribe to, and so some may want."""
    if sender.list_address or is_reply(document):
        return False
    return sender.is_bulk or "unsubscribe" in f"{document.text}{document.links}".lower()


def own_name(sender: Sender) -> str:
    """The address, or on a discussion list that one member."""
    return "".join(history.names_of(sender)[:1])


def names_of(sender: Sender, document: Document) -> list[Name]:
    """The most specific first."""
    address = own_name(sender)
    names = [address] if is_newsletter(sender, document) else []
    if names and sender.is_bulk and not is_mailbox_provider(sender.domain):
        # Bulk senders put a code for the issue or the reader in their address.
        local = _ISSUE_NUMBER.sub("*", address.rpartition("@")[0])
        if sender.list_id:
            names.append(f"{sender.list_id} from {sender.party}")
        elif "*" in local and local != "*":
            names.append(f"{local}@{sender.party}")
    return [
        Name(address, PARAMETERS.moves_for_anyone),
        *(Name(f"the newsletter {each}", PARAMETERS.moves_for_newsletter) for each in names),
    ]


def facts_of_admins_ham(sender: Sender) -> list[Fact]:
    """The admin teaches for all, so nobody is known to keep nothing from this list."""
    return [(f"all keep {sender.list_id}", "")] if sender.list_address else []


def conclusions(moves: Sequence[Filing], kept: Sequence[Filing]) -> Iterator[str]:
    """The details to remember of one pile, whose moves are given with the latest first."""
    if not moves:
        return
    yield ""
    by_name: defaultdict[Name, list[Filing]] = defaultdict(list)
    for move in moves:
        if not (move.is_spam and any(_outdates(each, move) for each in kept)):
            for name in names_of(move.sender, move.document):
                by_name[name].append(move)
    for name, own in by_name.items():
        # In reverse, so that each way is left with its latest move.
        for way, latest in {w: m for m in reversed(own) for w in history.ways_of(m.sender)}.items():
            labels = (each.is_spam for each in own if _speaks_for(each.sender, latest.sender))
            is_spam, run = next(itertools.groupby(labels))
            for _ in itertools.islice(run, name.moves_needed):
                yield f"{name.text} {way} {label(is_spam)}"
    keeps_nothing = not kept and all(move.is_spam for move in moves)
    if moves[0].sender.list_address and keeps_nothing and len(by_name) >= PARAMETERS.moves_for_list:
        yield _WHOLE_LIST


def moves(case: Case) -> Iterator[Finding]:
    sender = case.sender
    for user in case.recipient.logins if sender.address else ():
        if not case.facts.times(pile := pile_of(user, sender)):
            continue
        if case.facts.times(pile, _WHOLE_LIST) and not case.facts.times(
            f"all keep {sender.list_id}"
        ):
            sentence = f"{user} moved several members' posts on {sender.list_id} to Junk"
            yield proof(MOVE, sentence, is_spam=True)
        else:
            yield from _on_sender(case, user, pile)
        return


def _on_sender(case: Case, user: str, pile: str) -> Iterator[Finding]:
    runs = list(_runs(case, pile))
    if not runs:
        return
    name, is_spam, _, _ = runs[0]
    where = "to Junk" if is_spam else "out of Junk"
    for each in runs:
        if each.is_spam == is_spam and each.length >= each.name.moves_needed:
            if not (is_spam and _may_be_a_forged_colleague(case, each.way)):
                sentence = f"{user} moved mail from {each.name.text} {where}"
                yield proof(MOVE, sentence, is_spam=is_spam)
            return
    weight = PARAMETERS.one_persons_word if is_spam else -PARAMETERS.most_signs
    yield sign(MOVE, f"{user} moved one message from {name.text} {where}", weight)


class _RunOfMoves(NamedTuple):
    name: Name
    is_spam: bool
    length: int
    way: str


def _runs(case: Case, pile: str) -> Iterator[_RunOfMoves]:
    """For each name of the sender that has moves, the consistent ones by the closest way."""
    ways = list(itertools.chain.from_iterable(history.ways_asked_by(case.sender)))
    for name in names_of(case.sender, case.message.document):
        for way, is_spam in itertools.product(ways, (False, True)):
            if length := case.facts.times(pile, f"{name.text} {way} {label(is_spam)}"):
                yield _RunOfMoves(name, is_spam, length, way)
                break


def _speaks_for(moved: Sender, later: Sender) -> bool:
    asked = itertools.chain.from_iterable(history.ways_asked_by(later))
    return not set(history.ways_of(moved)).isdisjoint(asked)


def _outdates(kept: Filing, junked: Filing) -> bool:
    is_same_address = plain_address(kept.sender.address) == plain_address(junked.sender.address)
    is_later = kept.arrived > junked.arrived
    return is_later and is_same_address and _speaks_for(junked.sender, kept.sender)


def _may_be_a_forged_colleague(case: Case, way: str) -> bool:
    """Spam often claims its victim's own domain, and a colleague's mail must not pay for that."""
    sender, logins = case.sender, case.recipient.logins
    if way.startswith("passed") or sender.list_address:
        return False
    theirs = [each for each in sender.addressees if each.partition("@")[0] in logins]
    domains = {organisation(domain_of(each)) for each in (*logins, *theirs) if "@" in each}
    return organisation(sender.domain) in case.own | domains
