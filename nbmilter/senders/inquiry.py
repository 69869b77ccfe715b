"""The site's evidence about the sender of an inbound message. docs/senders.md lists each piece."""

import re
from collections.abc import Collection, Sequence

from nbmilter.mail.addresses import domain_of
from nbmilter.mail.document import Message
from nbmilter.mail.domains import in_unicode, organisation
from nbmilter.mail.origin import identifiers_in
from nbmilter.senders import correspondence as facts
from nbmilter.senders.findings import Finding
from nbmilter.senders.lookalikes import misspellings_of, twins_of
from nbmilter.senders.parties import party_of, personal_name, plain_address, relay_of
from nbmilter.senders.record import Record

_FORGERY, _FAILURE, _LOOKALIKE = 3.0, 1.0, 1.0
_COPIED_NAME, _REPLY_TO, _REPLY_TO_FREE_MAILBOX = 2.5, 0.5, 1.5
_ANSWER, _KNOWN_THREAD, _CORRESPONDENT, _PROVEN_CORRESPONDENT = -6.0, -1.5, -2.0, -3.0

_PASSES_FOR_A_HABIT = {"failed": 2, "unproven": 3}
_PASSES_FOR_EACH_LAPSE = 10
_ECHO_SECONDS = 5 * 86400
"""As long as mail may be queued. After that, a Message-ID of ours in a From of ours is a replay."""
_MOST_OWN_DOMAINS_ASKED = 3
_DOMAIN_IN_NAME = re.compile(r"@([\w.-]+)")


class Inquiry:
    def __init__(
        self,
        message: Message,
        readers: Sequence[str],
        own: Collection[str],
        record: Record,
        recall: facts.Recall,
    ) -> None:
        """`readers` are the users that it is for, and `own` the site's own organisations."""
        self._origin = origin = message.origin
        self._message_ids = identifiers_in(message.message_id)[:1]
        self._readers, self._own, self._record, self._recall = readers, own, record, recall
        self._address, self._party = plain_address(origin.author), party_of(origin.author)
        self._is_ours = organisation(origin.domain) in own

    def findings(self) -> list[Finding]:
        """In the order in which they are to be weighed."""
        if not self._origin.author:
            return []
        doubt = self._forgery() or self._lookalike()
        if not doubt and (vouching := self._correspondence()):
            return [vouching]
        return [each for each in (doubt, self._copied_name(), self._reply_to()) if each]

    def _forgery(self) -> Finding | None:
        origin, relay = self._origin, relay_of(self._origin)
        if origin.proof in ("passed", "unknown") or self._record.knows_route(origin):
            return None
        if self._is_ours and self._is_our_own_post():
            return None
        failure = "fails DMARC" if origin.proof == "failed" else "is not authenticated"
        if self._is_ours and origin.proof == "failed":
            sentence = f"it claims our own domain {origin.domain}, but {failure}"
        elif sender := self._who_always_passes():
            sentence = f"mail from {sender} always passes authentication, but this {failure}"
        elif not relay and (self._is_ours or origin.proof == "failed"):
            return Finding("identity", f"it claims {origin.domain}, but {failure}", _FAILURE)
        else:
            return None
        if relay:
            excuse = f"it may have come through {relay}, which no ham was taught from"
            return Finding("forgery", f"{sentence}; {excuse}", _FAILURE, "unsure")
        return Finding("forgery", sentence, _FORGERY, "spam")

    def _is_our_own_post(self) -> bool:
        ages = self._recall(list(map(facts.sent, self._message_ids)))
        return any(age < _ECHO_SECONDS for age in ages.values())

    def _who_always_passes(self) -> str | None:
        """Without DMARC, one address that signs says nothing of the others at its domain."""
        proof = self._origin.proof
        for sender in (self._address, self._party)[: 2 if proof == "failed" else 1]:
            passed, failed = self._record.passes(sender)
            if failed * _PASSES_FOR_EACH_LAPSE > passed:
                return None
            if passed >= _PASSES_FOR_A_HABIT[proof]:
                return sender
        return None

    def _lookalike(self) -> Finding | None:
        for address in dict.fromkeys(filter(None, (self._origin.author, self._origin.reply_to))):
            if real := self._imitated_by(address):
                sentence = f"{in_unicode(domain_of(address))} looks like {real}, but is not"
                return Finding("lookalike", sentence, _LOOKALIKE, "unsure")
        return None

    def _imitated_by(self, address: str) -> str | None:
        party = party_of(address)
        if "@" in party or party in self._own or self._record.knows(party):
            return None
        twins = twins_of(party, domain_of(address))
        similar = twins + misspellings_of(party)
        approached = self._recall([facts.approached(each) for each in (party, *twins)])
        if facts.approached(party) in approached:
            return None
        return (
            next(filter(self._own.__contains__, similar), None)
            or self._record.first_known(similar)
            or next((each for each in twins if facts.approached(each) in approached), None)
        )

    def _correspondence(self) -> Finding | None:
        origin = self._origin
        pairs = [facts.wrote(reader, origin.author) for reader in self._readers]
        threads = list(map(facts.sent, origin.answers))
        theirs = [facts.sent_to(each, self._party) for each in origin.answers]
        known = self._recall([*pairs, *threads, *theirs]).keys()
        is_correspondent = not known.isdisjoint(pairs)
        if not known.isdisjoint(threads):
            if origin.proof != "failed" and (is_correspondent or not known.isdisjoint(theirs)):
                sentence = f"it answers our own message, and we wrote to {self._party}"
                return Finding("reply", sentence, _ANSWER, "ham")
            return Finding("reply", "it refers to a message that we sent", _KNOWN_THREAD)
        # Spam poses as a reply, so an answer to something that we never sent earns nothing.
        if is_correspondent and not origin.answers and origin.proof != "failed":
            weight = _PROVEN_CORRESPONDENT if origin.proof == "passed" else _CORRESPONDENT
            return Finding("contact", f"the recipient has written to {self._address}", weight)
        return None

    def _copied_name(self) -> Finding | None:
        origin = self._origin
        if self._is_ours or not (origin.name and self._own):
            return None
        shown = _DOMAIN_IN_NAME.findall(origin.name)
        is_copied = any(organisation(each) in self._own for each in shown)
        if not (is_copied or self._is_a_colleagues(personal_name(origin.name))):
            return None
        # A list, a ticket system or a private mailbox may rightly carry a colleague's name.
        if self._record.knows(self._address) or self._record.knows_route(origin):
            return None
        if origin.proof == "passed" and origin.list_address and self._is_our_own_post():
            return None
        sentence = f"the name {origin.name} is a colleague's, but the address is {origin.author}"
        return Finding("name", sentence, _COPIED_NAME)

    def _is_a_colleagues(self, name: str) -> bool:
        if not name:
            return False
        domains = (organisation(domain_of(reader)) for reader in self._readers)
        asked = [each for each in domains if each in self._own] or list(self._own)
        is_taught = any(
            self._record.knows_name(name, each) for each in asked[:_MOST_OWN_DOMAINS_ASKED]
        )
        return is_taught or bool(self._recall([facts.colleague(name)]))

    def _reply_to(self) -> Finding | None:
        origin = self._origin
        if not origin.reply_to or origin.is_bulk or relay_of(origin):
            return None
        other = party_of(origin.reply_to)
        if other == self._party or other in self._own:
            return None
        if self._record.knows_reply_to(self._party, other) or self._record.knows(other):
            return None
        weight = _REPLY_TO_FREE_MAILBOX if "@" in other else _REPLY_TO
        return Finding("reply-to", f"replies go elsewhere, to {origin.reply_to}", weight)
