"""Brings the configuration and the envelope to the evidence about senders."""

import functools
from collections.abc import Sequence

from nbmilter import policy
from nbmilter.config.schema import Config
from nbmilter.mail.addresses import domain_of
from nbmilter.mail.document import Message, Origin
from nbmilter.mail.domains import organisation
from nbmilter.policy import Envelope
from nbmilter.senders.correspondence import facts_of
from nbmilter.senders.findings import Finding
from nbmilter.senders.inquiry import Inquiry
from nbmilter.senders.record import Record
from nbmilter.store.correspondents import CorrespondentReader

_MOST_READERS = 20
_ROBOTS = ("mailer-daemon@", "double-bounce@")


class Identifier:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._own = _own_organisations(config.authentication.own_domains)
        self._is_on = bool(self._own or config.authentication.trusted)
        self._correspondents = CorrespondentReader(config.state_dir, config.authentication)

    def findings(self, message: Message, envelope: Envelope, record: Record) -> list[Finding]:
        config = self._config
        if not self._is_on or policy.is_outbound(config, envelope):
            return []
        # To names the alias that a user wrote from, and the reader of stored mail.
        named = [envelope.user or "", *envelope.recipients[:_MOST_READERS]]
        names = dict.fromkeys(filter(None, [*named, *message.origin.recipients]))
        readers = [policy.user_key(config, name) for name in names]
        recall = self._correspondents.recall if self._own else lambda _: {}
        return Inquiry(message, readers, self._own, record, recall).findings()

    def is_colleague(self, origin: Origin, users: Sequence[str]) -> bool:
        """Whether From is at the site, or else at the domain of the user with these logins."""
        theirs = [each for each in origin.recipients if each.partition("@")[0] in users]
        domains = [domain_of(each) for each in (*users, *theirs) if "@" in each]
        owner = organisation(origin.domain)
        return owner in self._own or owner in map(organisation, [*domains, *self._config.own_hosts])


def outbound_facts(config: Config, message: Message, envelope: Envelope) -> set[str]:
    """What a message leaves to be remembered: nothing, unless one of the site's people wrote it."""
    own, origin = _own_organisations(config.authentication.own_domains), message.origin
    if not own or not policy.is_outbound(config, envelope):
        return set()

    def is_ours(address: str) -> bool:
        return organisation(domain_of(address)) in own

    is_robots = origin.is_automatic or not envelope.sender or origin.author.startswith(_ROBOTS)
    if is_robots or origin.list_id or not is_ours(origin.author):
        return set()
    users = {policy.user_key(config, each) for each in (origin.author, envelope.sender)}
    outsiders = [each.lower() for each in envelope.recipients if "@" in each and not is_ours(each)]
    return facts_of(message, list(filter(is_ours, users)), outsiders)


@functools.lru_cache(maxsize=2)
def _own_organisations(domains: tuple[str, ...]) -> dict[str, None]:
    """In their order, and quick to search."""
    return dict.fromkeys(map(organisation, domains))
