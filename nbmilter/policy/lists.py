"""What the configuration says of each recipient: traps, thresholds, allow and block lists."""

from collections.abc import Sequence
from typing import NamedTuple

from nbmilter.config.keys import Networks, Patterns
from nbmilter.config.schema import AccessList, Config, RecipientSettings, SenderList, Thresholds
from nbmilter.config.values import in_ascii
from nbmilter.message.addresses import (
    domain_of,
    organisation,
    organisations,
    spellings,
    with_parents,
)
from nbmilter.message.route import original_sender
from nbmilter.policy.envelope import Envelope, is_left_alone, is_outbound
from nbmilter.policy.users import user_key, without_extension

# Other sites' addresses do not follow our `recipient_delimiter`.
_USUAL_DELIMITER = "+"
_NOBODY = Patterns()


class FromAddress(NamedTuple):
    address: str
    is_authenticated: bool


def trapped(config: Config, envelope: Envelope) -> tuple[str, ...]:
    """The recipients that are traps, as the envelope spells them. A dry run has the same ones."""
    if not config.learning.traps or is_left_alone(config, envelope):
        return ()
    return tuple(each for each in envelope.recipients if _is_trap(config, each))


def is_postmaster(config: Config, recipient: str) -> bool:
    # RFC 5321 4.5.1: in any letter case, with or without a domain.
    local = recipient.lower().partition("@")[0]
    return without_extension(local, config.policy.recipient_delimiter) == "postmaster"


def thresholds_for(config: Config, recipient: str) -> Thresholds:
    entries = entries_for(config, recipient)
    return entries[0].thresholds if entries else config.thresholds


def has_lists(config: Config, envelope: Envelope) -> bool:
    """False if no list and no exemption can have a say, as for most mail."""
    policy = config.policy
    if envelope.passed_as or config.recipients or policy.has_lists:
        return True
    return (policy.leave_outbound or policy.skip_authenticated) and is_outbound(config, envelope)


def rules_by_recipient(
    config: Config, envelope: Envelope, recipients: Sequence[str], author: FromAddress
) -> list[tuple[str, str | None]]:
    """The first with a say decides: outbound, the recipient, their lists, then the site's."""
    policy = config.policy
    if not has_lists(config, envelope):
        return [(recipient, None) for recipient in recipients]
    if is_left_alone(config, envelope):
        return [(recipient, "outbound") for recipient in recipients]
    if envelope.passed_as:
        return [(recipient, envelope.passed_as) for recipient in recipients]
    if policy.skip_authenticated and is_outbound(config, envelope):
        return [(recipient, "authenticated") for recipient in recipients]
    authors, senders = (
        _author_patterns(author.address),
        _patterns(true_sender(config, envelope, envelope.sender)),
    )

    def sender_rule(allow: AccessList | SenderList, block: AccessList | SenderList) -> str | None:
        allowed_authors = allow.from_ if author.is_authenticated else _NOBODY
        return _rule(authors, allowed_authors, block.from_) or _rule(
            senders, allow.senders, block.senders
        )

    def recipient_rule(recipient: str) -> str | None:
        own = (sender_rule(each.allow, each.block) for each in entries_for(config, recipient))
        return _recipient_rule(config, recipient) or next(filter(None, own), None)

    allow, block = policy.allow, policy.block
    by_client = _client_rule(envelope.client, allow.clients, block.clients)
    by_origin = by_client or sender_rule(allow, block)
    return [(recipient, recipient_rule(recipient) or by_origin) for recipient in recipients]


def is_subject_to_rules(config: Config, envelope: Envelope, recipient: str | None = None) -> bool:
    """Rules come before the lists of senders, but after every other exemption."""
    policy = config.policy
    if not config.rule_fields or envelope.passed_as:
        return False
    if (policy.leave_outbound or policy.skip_authenticated) and is_outbound(config, envelope):
        return False
    return not (recipient and _recipient_rule(config, recipient))


def recipient_spellings(config: Config, recipient: str) -> list[str]:
    """As written, without its extension, and as the user's address."""
    if not recipient:
        return []
    written = _patterns(recipient, config.policy.recipient_delimiter)[:2]
    names = {*filter(None, written), user_key(config, recipient)}
    return [each for name in names for each in spellings(name)]


def _recipient_rule(config: Config, recipient: str) -> str | None:
    allowed, blocked = config.policy.allow.recipients, config.policy.block.recipients
    if not (allowed or blocked):
        return None
    return _rule(_patterns(recipient, config.policy.recipient_delimiter), allowed, blocked)


def _patterns(address: str, delimiters: str | None = _USUAL_DELIMITER) -> tuple[str, str, str]:
    """What an entry for this address may look like, the most specific first."""
    local, at, domain = in_ascii(address.lower().rstrip(".")).rpartition("@")
    if not at:
        return "", "", ""
    return f"{local}@{domain}", f"{without_extension(local, delimiters)}@{domain}", domain


def true_sender(config: Config, envelope: Envelope, sender: str) -> str:
    own = organisations((*config.authentication.own_domains, *config.own_hosts))
    theirs = [organisation(domain_of(each)) for each in envelope.recipients[:1]]
    return original_sender(sender, own.union(theirs))


def _author_patterns(address: str) -> list[str]:
    *addresses, domain = _patterns(address)
    return [*addresses, *with_parents(domain)]


def entries_for(config: Config, recipient: str) -> list[RecipientSettings]:
    """The most specific first."""
    patterns = _patterns(recipient, config.policy.recipient_delimiter) if config.recipients else ()
    return [config.recipients[pattern] for pattern in patterns if pattern in config.recipients]


def _is_trap(config: Config, recipient: str) -> bool:
    """Postmaster, and an address that is allowed by name, are spared by a trap domain."""
    traps, allowed = config.learning.traps, config.policy.allow.recipients
    *addresses, domain = _patterns(recipient, config.policy.recipient_delimiter)
    for address in addresses:
        if address in traps or address in allowed:
            return address in traps
    is_spared = _specificity(addresses, allowed) or is_postmaster(config, recipient)
    return domain in traps and not is_spared


def _rule(patterns: Sequence[str], allowed: Patterns, blocked: Patterns) -> str | None:
    """The more specific entry wins, and `allowed` wins a tie."""
    allowing, blocking = _specificity(patterns, allowed), _specificity(patterns, blocked)
    if blocking > allowing:
        return "blocked"
    return "allowed" if allowing else None


def _specificity(patterns: Sequence[str], entries: Patterns) -> int:
    """The most characters that a matching entry spells out; 0 if none matches."""
    if not entries:
        return 0
    matched = [each for each in patterns if each in entries]
    if entries.wildcards:
        # One without `@` is for the whole domain, and neither for an address nor for a parent.
        for name in filter(None, {*patterns[:3]}):
            found = entries.wildcards.matching(spellings(name))
            matched += [each for each in found if ("@" in each) == ("@" in name)]
    return max((len(each) - each.count("*") - each.count("?") for each in matched), default=0)


def _client_rule(client: str | None, allowed: Networks, blocked: Networks) -> str | None:
    """The smaller network wins, and `allowed` wins a tie."""
    if client is None or not (allowed or blocked):
        return None
    allowing, blocking = allowed.longest_prefix(client), blocked.longest_prefix(client)
    if blocking > allowing:
        return "blocked"
    return "allowed" if allowing >= 0 else None
