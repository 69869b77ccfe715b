"""Which of the admin's rules hold for a message and a recipient."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from nbmilter.config.rules import HEADER, Rule, Rules
from nbmilter.config.schema import Config
from nbmilter.message.addresses import domain_of, organisation, plain_address, spellings
from nbmilter.message.document import Sender
from nbmilter.policy.envelope import Envelope
from nbmilter.policy.lists import entries_for, recipient_spellings, true_sender

Standing = Literal["holds", "feared"]
"""A rule is `feared` if it may hold in a part of the message that could not be checked."""


def fear_the_worst(rule: Rule) -> Standing | None:
    return "feared" if rule.withholds else None


class Traits(NamedTuple):
    """What rules see of a message, besides its envelope."""

    sender: Sender
    values: Mapping[str, Sequence[str]]
    """By a condition's field. That of `sender` is the Return-Path, for want of an envelope."""
    incomplete: frozenset[str] = frozenset()
    """The fields that may have more values."""
    if_unknown: Callable[[Rule], Standing | None] = fear_the_worst
    obstacle: str = "the message is too large"


def unread_traits(config: Config, envelope: Envelope) -> Traits:
    """Of a message of which only the envelope is known."""
    known = {"client", "recipient", *["sender"] * envelope.is_from_smtp}
    unknown = frozenset(config.rule_fields - known)
    return Traits(Sender(), {}, unknown, obstacle="the message could not be read")


class Match(NamedTuple):
    rule: Rule
    reason: str
    """It quotes the rule, and never the message."""
    is_feared: bool = False


def is_decided(matches: tuple[Match, ...]) -> bool:
    """Whether a rule decided, and did not only add points. Such a rule comes last."""
    return bool(matches and matches[-1].rule.then)


class Matcher:
    """For one message. Whatever its recipients share is worked out once."""

    def __init__(self, config: Config, envelope: Envelope, traits: Traits) -> None:
        self._config, self._traits = config, traits
        self._values = values = dict(traits.values)
        self._sender = ""
        fields = config.rule_fields
        if "client" in fields:
            values["client"] = [envelope.client] if envelope.client else []
        if "from" in fields:
            values["from"] = [each for one in values.get("from", ()) for each in _spelt(one)]
        if "sender" in fields:
            written = [envelope.sender] if envelope.is_from_smtp else values.get("sender", ())
            for address in written[:1]:
                self._sender = true_sender(config, envelope, address)
                values["sender"] = _spelt(self._sender)
        self._shared: dict[int, tuple[dict[str, set[Any]], set[int]]] = {}
        self._matches: dict[int, list[Match]] = {}

    def for_recipient(self, recipient: str) -> tuple[Match, ...]:
        """Their own rules, their domain's, then the site's, as far as the first that decides."""
        matches: list[Match] = []
        own = [each.rules for each in entries_for(self._config, recipient)]
        for rules in filter(None, (*own, self._config.rules)):
            if "recipient" in rules.fields or id(rules) not in self._matches:
                self._matches[id(rules)] = self._among(rules, recipient)
            matches += self._matches[id(rules)]
            if matches and matches[-1].rule.then:
                break
        return tuple(matches)

    def _among(self, rules: Rules, recipient: str) -> list[Match]:
        if id(rules) not in self._shared:
            self._shared[id(rules)] = self._look_up(rules)
        matched, places = self._shared[id(rules)]
        if index := rules.by_field.get("recipient"):
            own = index.matching(recipient_spellings(self._config, recipient))
            matched = matched | {"recipient": own}
            places = places.union(*[index.places.get(each, ()) for each in own])
        matches = []
        for place in sorted(places):
            if match := self._tried(rules[place], matched):
                matches.append(match)
                if match.rule.then:
                    break
        return matches

    def _look_up(self, rules: Rules) -> tuple[dict[str, set[Any]], set[int]]:
        """The patterns that match in each field, and the places of the rules that may hold."""
        matched, places = {}, set[int]()
        for field, index in rules.by_field.items():
            found = index.matching(values) if (values := self._values.get(field)) else None
            if found:
                matched[field] = found
            for pattern in index.places if field in self._traits.incomplete else found or ():
                places.update(index.places.get(pattern, ()))
        return matched, places

    def _tried(self, rule: Rule, matched: Mapping[str, set[Any]]) -> Match | None:
        reasons, unknown = [], []
        for field, patterns in rule.conditions:
            found, shown = matched.get(field, ()), field.removeprefix(HEADER)
            if (pattern := next((each for each in patterns if each in found), None)) is not None:
                reasons.append(f"{shown} matches {pattern or '<>'}")
            elif field in self._traits.incomplete:
                unknown.append(shown)
            else:
                return None
        if rule.passes and not self._is_vouched_for(rule):
            return None
        if not unknown:
            return Match(rule, " and ".join(reasons))
        standing = self._traits.if_unknown(rule)
        reason = f"{self._traits.obstacle} to check every {' and '.join(unknown)}"
        return Match(rule, reason, standing == "feared") if standing else None

    def _is_vouched_for(self, rule: Rule) -> bool:
        """Anyone can write any field, so its owner must have signed, or the client be named."""
        fields = {each.field for each in rule.conditions} - {"recipient"}
        if not fields or "client" in fields:
            return True
        sender = self._traits.sender
        is_proven = sender.proof == "passed"
        signers = (*sender.signers, organisation(sender.domain)) if is_proven else sender.signers
        claims = {"sender": domain_of(self._sender), "list": sender.list_id}
        owners = [organisation(claims[each]) for each in fields & claims.keys()]
        if not is_proven and ("from" in fields or not owners):
            return False
        return all(each in signers for each in owners)


def _spelt(address: str) -> list[str]:
    plain = plain_address(address)
    return spellings(address) + (spellings(plain) if plain != address else [])
