"""What the lessons show of each sender, by the route that their mail took.

A lesson is noted under each of its *ways*: its proof, together with one mark of its route. A
message asks for the ways that it could share. A lesson from before the site had a verifier speaks
for any proof but a failure, and one that shows no route speaks for any route.
"""

from collections.abc import Iterable, Iterator
from typing import get_args

from nbmilter.message.addresses import plain_address
from nbmilter.message.authentication import Proof
from nbmilter.message.document import Sender
from nbmilter.scoring.case import Case, Finding, label, sign
from nbmilter.scoring.facts import Fact, Facts
from nbmilter.scoring.parameters import PARAMETERS

_NAME = "sender"
_SLIP = "junked"
"""One user's report. People misfile mail, so it counts only beside another lesson of spam."""
_NO_MARK, _ANY_MARK = "", "*"


def ways_of(sender: Sender) -> list[str]:
    return [f"{sender.proof} {mark}" for mark in (*(sender.route or [_NO_MARK]), _ANY_MARK)]


def ways_asked_by(sender: Sender) -> list[list[str]]:
    """The closest first. The ways in one group may hold the same lesson, and no two groups do."""

    def groups(proof: str, marks: tuple[str, ...]) -> list[list[str]]:
        return [[f"{proof} {mark}" for mark in marks], [f"{proof} {_NO_MARK}"]]

    anything_unchecked = [[f"unknown {_ANY_MARK}"]]
    if sender.proof == "unknown":
        return groups("unknown", sender.route) if sender.route else anything_unchecked
    own = groups(sender.proof, sender.route)
    if sender.proof == "passed":
        return own + anything_unchecked
    is_forged = sender.proof == "failed" and not sender.is_failure_expected
    return own if is_forged else own + groups("unknown", sender.route)


def names_of(sender: Sender) -> list[str]:
    """The address, and then its organisation, unless strangers share that.

    On a discussion list they are that list's member, and the organisation's members.
    """
    if not sender.address:
        return []
    address = plain_address(sender.address)
    if not sender.list_address:
        return list(dict.fromkeys([address, sender.party]))
    # Some lists put their own address in From, and keep only the member's name.
    is_rewritten = address == sender.list_address or " via " in sender.name
    names = [f"{sender.name} <{address}>"] if is_rewritten else [address, sender.party]
    return [f"{name} on {sender.list_id}" for name in dict.fromkeys(names)]


def _names_of_list(sender: Sender) -> list[str]:
    return [f"anyone on {sender.list_id}"] if sender.list_address else []


def facts_of(sender: Sender, is_spam: bool, *, may_be_a_slip: bool = False) -> Iterator[Fact]:
    kind = _SLIP if may_be_a_slip else label(is_spam)
    for name in [*names_of(sender), *_names_of_list(sender)]:
        yield f"from {name}", ""
        yield from ((f"from {name}", f"{kind} {way}") for way in ways_of(sender))


def lessons_from(facts: Facts, name: str, sender: Sender) -> tuple[int, int]:
    """The ham and the spam of this name that came the way that this sender's message did."""
    if not facts.times(subject := f"from {name}"):
        return 0, 0
    groups = list(filter(None, ways_asked_by(sender)))
    ham, spam, slips = (
        sum(max([facts.times(subject, f"{kind} {way}") for way in group]) for group in groups)
        for kind in ("ham", "spam", _SLIP)
    )
    return ham, 0 if (spam, slips) == (0, 1) else spam + slips


def ham_with_proof(facts: Facts, name: str, proof: str) -> int:
    """By any route."""
    return facts.times(f"from {name}", f"ham {proof} {_ANY_MARK}")


def has_ham(facts: Facts, name: str) -> bool:
    """With any proof, and by any route."""
    return any(ham_with_proof(facts, name, each) for each in get_args(Proof))


def of_sender(case: Case) -> list[Finding]:
    return signs_of(case.facts, case.sender)


def of_thread(case: Case) -> Iterator[Finding]:
    """A list's newcomers have no history. But spam that reaches a list seldom answers a post."""
    sender = case.sender
    for name in _names_of_list(sender) if sender.answers and sender.proof != "failed" else ():
        ham, spam = lessons_from(case.facts, name, sender)
        if ham > spam:
            sentence = f"it answers a post on {sender.list_id}, which is known from {ham} ham"
            yield sign("thread", sentence, PARAMETERS.correspondent)


def signs_of(facts: Facts, sender: Sender) -> list[Finding]:
    found, weights = [], (PARAMETERS.address_history, PARAMETERS.party_history)
    for name, most in zip(names_of(sender), weights, strict=False):
        ham, spam = lessons_from(facts, name, sender)
        if ham != spam:
            weight = most * (spam - ham) / (spam + ham + PARAMETERS.imagined_lessons)
            found.append(sign(_NAME, f"{name} is known from {ham} ham and {spam} spam", weight))
    return found


def weight_in(findings: Iterable[Finding]) -> float:
    """What the history among these findings would add to the content on its own."""
    total = sum(each.weight for each in findings if each.name == _NAME)
    return max(-PARAMETERS.most_signs, min(PARAMETERS.most_signs, total))
