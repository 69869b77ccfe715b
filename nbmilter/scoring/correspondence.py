"""What outbound mail leaves behind: whom the site's people write to, and what they are called.

The facts are phrases, of which `store/correspondents.py` keeps keyed hashes. So their wording is
part of a stored format.
"""

import re
from collections.abc import Iterator, Sequence

from nbmilter import policy
from nbmilter.config.schema import Config
from nbmilter.config.values import in_ascii
from nbmilter.message.addresses import (
    domain_of,
    organisation,
    organisations,
    party_of,
    plain_address,
)
from nbmilter.message.document import Message, Sender
from nbmilter.message.sender import identifiers_in
from nbmilter.reading.disguise import unmask
from nbmilter.scoring.case import Case, Finding, proof, sign
from nbmilter.scoring.parameters import PARAMETERS

_WROTE = "{} wrote to {}".format
_APPROACHED = "a thread was started with {}".format
_SENT = "{} was sent".format
_SENT_TO = "{} was sent to {}".format
_COLLEAGUE = "a user is called {}".format

_MOST_RECIPIENTS = 100
_ROBOTS = ("mailer-daemon@", "double-bounce@")
_LONGEST_QUEUED_SECONDS = 5 * 86400


_WORD = re.compile(r"[^\W\d_]{2,}")
_WORDS_OF_ROLES = """
    abuse account accounting accounts admin administration administrator alert alerts assistance
    atención atendimento billing board booking bookings buchhaltung care careers center centre
    client cliente clientes clients communications contact customer daemon delivery department
    dept desk editor editorial enquiries equipe equipo events facilities finance group help
    helpdesk hostmaster hr info information inquiries invoices it jobs klantenservice
    kundendienst kundenservice legal mail mailer management manager marketing media membership
    news newsletter noreply notification notifications office operations orders payable payments
    payroll postmaster press purchasing receivable reception recruiting recruitment relations
    reply reservations resources returns root sales secretary security sekretariat service
    services servicio servizio shipping shop soporte staff store success support system systems
    team vertrieb webmaster équipe 客户服务 客服 客服中心 技术支持
"""
_ROLES = frozenset(_WORDS_OF_ROLES.split())


def outbound_facts(config: Config, message: Message, envelope: policy.Envelope) -> set[str]:
    """What a message leaves to be remembered: nothing, unless one of the site's people wrote it."""
    own, sender = organisations(config.authentication.own_domains), message.sender
    if not own or not policy.is_outbound(config, envelope):
        return set()

    def is_ours(address: str) -> bool:
        return organisation(domain_of(address)) in own

    is_robots = sender.is_automatic or not envelope.sender or sender.address.startswith(_ROBOTS)
    if is_robots or sender.list_id or not is_ours(sender.address):
        return set()
    users = {policy.user_key(config, each) for each in (sender.address, envelope.sender)}
    recipients = [in_ascii(each.lower()) for each in envelope.recipients if "@" in each]
    outsiders = [each for each in recipients if not is_ours(each)][:_MOST_RECIPIENTS]
    parties = set(map(party_of, outsiders))
    facts = {_WROTE(user, plain_address(to)) for user in filter(is_ours, users) for to in outsiders}
    if name := own_name(sender):
        facts.add(_COLLEAGUE(name))
    if not sender.answers:  # Answering a look-alike does not make it real.
        facts.update(map(_APPROACHED, parties))
    for message_id in identifiers_in(message.message_id)[:1] if outsiders else ():
        facts.update([_SENT(message_id), *(_SENT_TO(message_id, party) for party in parties)])
    return facts


def with_sender(case: Case) -> Iterator[Finding]:
    """Message-IDs of posts to lists are public, so a reference counts only from a correspondent."""
    sender = case.sender
    if not (case.checks_identity and sender.address) or sender.proof == "failed":
        return
    address = plain_address(sender.address)
    pairs = [_WROTE(user, address) for user in case.recipient.addresses]
    threads = list(map(_SENT, sender.answers))
    theirs = [_SENT_TO(each, sender.party) for each in sender.answers]
    known = case.recall([*pairs, *threads, *theirs]).keys()
    is_correspondent, is_reply = not known.isdisjoint(pairs), not known.isdisjoint(threads)
    if sender.proof == "passed" and is_reply and (is_correspondent or not known.isdisjoint(theirs)):
        sentence = f"it answers our own message, and we wrote to {sender.party}"
        yield proof("reply", sentence, is_spam=False)
    # Spam poses as a reply, so an answer to something that we never sent earns nothing.
    elif is_correspondent and (is_reply or not sender.answers):
        yield sign("contact", f"the recipient has written to {address}", PARAMETERS.correspondent)
        if is_reply:
            yield sign("reply", "it refers to a message that we sent", PARAMETERS.correspondent)


def is_our_own_post(case: Case) -> bool:
    """Once mail can no longer be on its way, a Message-ID of ours is a replay."""
    ages = case.recall(list(map(_SENT, identifiers_in(case.message.message_id)[:1])))
    return any(age < _LONGEST_QUEUED_SECONDS for age in ages.values())


def approached_among(case: Case, parties: Sequence[str]) -> list[str]:
    known = case.recall(list(map(_APPROACHED, parties)))
    return [each for each in parties if _APPROACHED(each) in known]


def has_user_called(case: Case, name: str) -> bool:
    return bool(case.recall([_COLLEAGUE(name)]))


def personal_name(sender: Sender) -> str:
    """One spelling for "Dana Reyes" and "REYES, Dana". Empty if many could go by it.

    That is a first name alone, or a role such as "Customer Service".
    """
    name = sender.name if sender.name.isascii() else unmask(sender.name).text
    words = _WORD.findall(name.casefold())
    is_full = len(words) > 1 or any(word >= "\u2e80" for word in words)  # CJK has no spaces.
    return " ".join(sorted(words)) if is_full and _ROLES.isdisjoint(words) else ""


def own_name(sender: Sender) -> str:
    """As `personal_name`, and empty too for a role's mailbox, whatever it calls itself."""
    return "" if sender.address.partition("@")[0] in _ROLES else personal_name(sender)
