"""What people have said in so many words: of this very message, and of its sender."""

from collections.abc import Iterator

from nbmilter.config.values import in_ascii
from nbmilter.message.addresses import in_unicode, organisation, plain_address, with_parents
from nbmilter.message.document import Sender
from nbmilter.scoring import identity
from nbmilter.scoring.case import Case, Finding, label, order
from nbmilter.scoring.facts import Fact
from nbmilter.store.records import CHOICE_PREFIX

LESSON, CHOICE, VOTE = "lesson", "choice", "vote"


def fact_of_lesson(message: bytes, is_spam: bool) -> Fact:
    return message.hex(), label(is_spam)


def facts_of_vote(message: bytes, user: str, is_spam: bool | None) -> list[Fact]:
    """Few users make choices, and knowing who does spares all others many look-ups."""
    chooses = [(_voter(user), CHOICE)] if message.startswith(CHOICE_PREFIX) else []
    return [_vote(message, user, is_spam), *chooses]


def sites_lesson(case: Case) -> Iterator[Finding]:
    for is_spam in (True, False):
        if case.facts.times(*fact_of_lesson(case.message.identity, is_spam)):
            yield order(LESSON, f"this message was taught as {label(is_spam)}", is_spam=is_spam)


def users_choice(case: Case) -> Iterator[Finding]:
    """`senders allow` and `senders block`. The most specific decides, and no forgery is allowed."""
    sender = case.sender
    if not any(case.facts.times(_voter(user), CHOICE) for user in case.recipient.logins):
        return
    addresses = [sender.address, plain_address(sender.address)]
    authors = [*addresses, *with_parents(sender.domain)]
    for name in dict.fromkeys(filter(None, [*addresses, sender.list_id, *authors])):
        for user, is_spam in _votes(case, CHOICE_PREFIX + name.encode(errors="replace")):
            is_true = not any(each.name == identity.FORGERY for each in identity.forgery(case))
            if is_spam or (is_true if name in authors else _is_really_on_list(sender)):
                verb = "blocked" if is_spam else "allowed"
                yield order(CHOICE, f"{user} has {verb} {in_unicode(name)}", is_spam=is_spam)
                return


def users_vote(case: Case) -> Iterator[Finding]:
    for user, is_spam in _votes(case, case.message.identity):
        yield order(VOTE, f"{user} taught this message as {label(is_spam)}", is_spam=is_spam)
        return


def _voter(user: str) -> str:
    return f"voter {in_ascii(user) if '@' in user else user}"


def _vote(message: bytes, user: str, is_spam: bool | None) -> Fact:
    return f"{message.hex()} {_voter(user)}", label(is_spam)


def _votes(case: Case, message: bytes) -> Iterator[tuple[str, bool]]:
    for user in case.recipient.logins:
        for is_spam in (True, False):
            if case.facts.times(*_vote(message, user, is_spam)):
                yield user, is_spam


def _is_really_on_list(sender: Sender) -> bool:
    """Anyone can write a List-Id, so where mail is checked, its owner must have signed."""
    signers = (*sender.signers, sender.party) if sender.proof == "passed" else sender.signers
    return sender.proof == "unknown" or organisation(sender.list_id) in signers
