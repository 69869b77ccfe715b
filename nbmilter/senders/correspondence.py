"""The facts that outbound mail leaves behind, as phrases. Only keyed hashes of them are stored."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from nbmilter.mail.document import Message
from nbmilter.mail.origin import identifiers_in
from nbmilter.senders.parties import party_of, personal_name, plain_address

Recall = Callable[[Sequence[str]], Mapping[str, float]]
"""Those of the facts that are on record, each with its age in seconds."""

_MOST_RECIPIENTS = 100


def wrote(user: str, address: str) -> str:
    return f"{user} wrote to {plain_address(address)}"


def approached(party: str) -> str:
    return f"a thread was started with {party}"


def sent(message_id: str) -> str:
    return f"{message_id} was sent"


def sent_to(message_id: str, party: str) -> str:
    return f"{message_id} was sent to {party}"


def colleague(name: str) -> str:
    return f"a user is called {name}"


def facts_of(message: Message, users: Iterable[str], outsiders: Sequence[str]) -> set[str]:
    """Of a message that a user, who has these addresses, sent to these outside the site."""
    origin, outsiders = message.origin, outsiders[:_MOST_RECIPIENTS]
    parties = set(map(party_of, outsiders))
    facts = {wrote(user, address) for user in users for address in outsiders}
    if name := personal_name(origin.name):
        facts.add(colleague(name))
    if not origin.answers:  # Answering a look-alike does not make it real.
        facts.update(map(approached, parties))
    for message_id in identifiers_in(message.message_id)[:1] if outsiders else ():
        facts.update([sent(message_id), *(sent_to(message_id, party) for party in parties)])
    return facts
