"""Which logged verdicts another policy would change, and the rules that would block a message.

Nothing is scored again. Each message keeps the score that it had, so only the policy differs.
"""

import dataclasses
import functools
import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import yaml

from nbmilter import policy
from nbmilter.classifiers.protocol import Assessment
from nbmilter.config.loader import ConfigError, amended_config, schema_keys
from nbmilter.config.patterns import escaped
from nbmilter.config.rules import HEADER, LONGEST_PATTERN, OWN_RULES, Rule
from nbmilter.config.schema import Config
from nbmilter.frontends.aliases import mailbox_verdicts, minds_aliases
from nbmilter.message import delivery
from nbmilter.message.addresses import spellings
from nbmilter.message.document import Sender
from nbmilter.message.text import normalise
from nbmilter.operations.messages import opened_log, require_log
from nbmilter.policy import Envelope, Verdict
from nbmilter.policy.lists import thresholds_for
from nbmilter.policy.rules import Standing, Traits
from nbmilter.policy.verdict import CERTAIN_LOG_ODDS
from nbmilter.reading.fields import may_lack_fields
from nbmilter.scoring.case import Finding
from nbmilter.scoring.score import weigh
from nbmilter.store.message_log import Judgement, Query, Record
from nbmilter.store.records import Text

_NOT_POLICY = ("model.", "authentication.trusted", "authentication.own_domains", "own_hosts")
_MOST_SUGGESTED = 3
_MOST_TRIED_ALONE = 8
_FIELDS_OF_LOG = {"subject": "subject", "links": "link", "attachments": "attachment"}

_UNREAD = "it was not read, or was logged by an earlier release"
_UNSCORED = "it was exempt, so it has no score"
_NO_HEADER = "a rule needs a header field, which the log has only as far as lookback.text keeps it"
_CUT_SHORT = "a rule needs more of its subject, links or attachments than the log has"
_NO_ENVELOPE = "a rule needs its sender, which spamc does not give"


class Decision(NamedTuple):
    verdict: str
    action: str
    dry_run: str | None = None
    rule: str | None = None

    @property
    def label(self) -> str:
        """What became of the mail. Decisions with the same label are no change."""
        if self.dry_run:
            return f"spam (dry run of {self.dry_run})"
        if self.action in ("quarantine", "reject"):
            return self.action
        return "ham" if self.verdict == "skipped" else self.verdict


class CopyChange(NamedTuple):
    recipient: str
    before: Decision
    after: Decision


class RecordChange(NamedTuple):
    record: Record
    copies: tuple[CopyChange, ...]
    """Only those that differ."""


@dataclass
class Replay:
    messages: int = 0
    changed: int = 0
    transitions: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Messages, by the labels before and after. Recipients may put a message under several."""
    changes: list[RecordChange] = field(default_factory=list)
    """Newest first, up to the limit."""
    unjudged: Counter[str] = field(default_factory=Counter)
    """Messages, by a clause that says why they could not be judged."""
    already_live: int = 0
    """Messages whose verdict the live config would change in just the same way."""
    untried_keys: list[str] = field(default_factory=list)
    """Changed keys that would alter scores, which a replay takes as they were."""
    oldest: float | None = None
    """The time of the oldest message replayed."""


class Suggestion(NamedTuple):
    field: str
    """`from`, `sender`, `subject`, `link` or `attachment`."""
    value: str
    lines: str
    """YAML from `rules:` on, to paste or to give to `config_with`."""


def config_with(config: Config, lines: str, name: str = "your lines") -> Config:
    """`config` with typed thresholds, lists or rules laid over it. Raises ConfigError."""
    return amended_config(config, lines, name)


def replay(
    config: Config, changed: Config, since: float | None, limit: int | None = None
) -> Replay:
    """Judge the messages in the log of `config`, the live one, by the policy of `changed`.

    What the live config would change just as well is no news, unless the two are the same.
    """
    require_log(config)
    live = None if changed == config else config
    live_rules = frozenset(live.all_rules if live else ())
    result = Replay(untried_keys=_untried_keys(config, changed))
    wants_text = any(each.startswith(HEADER) for each in changed.rule_fields | config.rule_fields)
    with opened_log(config) as log:
        for record in log.each(Query(since=since)) if log else ():
            result.messages += 1
            result.oldest = record.time
            text = log.text(record) if log and wants_text and record.has_text else None
            past = _Replayed(record, Text(text).document.headers if text else None, live_rules)
            try:
                copies = past.changes(changed)
            except _Unjudged as reason:
                result.unjudged[str(reason)] += 1
                continue
            if copies and live and past.is_as_under(live, copies):
                result.already_live += 1
            elif copies:
                result.changed += 1
                result.transitions.update(
                    {(each.before.label, each.after.label) for each in copies}
                )
                if limit is None or len(result.changes) < limit:
                    result.changes.append(RecordChange(record, copies))
    return result


def _untried_keys(config: Config, changed: Config) -> list[str]:
    pairs = zip(schema_keys(config), schema_keys(changed), strict=True)
    return [
        name for (name, _, was), (_, _, now) in pairs if was != now and name.startswith(_NOT_POLICY)
    ]


class _Unjudged(Exception):
    pass


class _Replayed:
    """A logged message. It is judged only if all that the log leaves open gives one outcome."""

    def __init__(self, record: Record, headers: str | None, live_rules: frozenset[Rule]) -> None:
        self._record, self._headers, self._live_rules = record, headers, live_rules
        self._copies = [each for each in record.copies if each.fate != "trapped"]
        judgements = (record.judgement, *(each.judgement for each in record.copies))
        self._named = {name for each in judgements for name in (each.rule or "").split(",")}
        # No rule after one that decided was tried.
        self._were_all_tried = all(
            abs(each.log_odds) < CERTAIN_LOG_ODDS or each.rule in OWN_RULES for each in judgements
        )

    def changes(self, config: Config) -> tuple[CopyChange, ...]:
        if not self._record.identity:
            raise _Unjudged(_UNREAD)
        pairs = zip(self._copies, self._outcomes(config), strict=True)
        every = (CopyChange(copy.recipient, _logged(copy.judgement), now) for copy, now in pairs)
        return tuple([each for each in every if each.before.label != each.after.label])

    def is_as_under(self, config: Config, changes: tuple[CopyChange, ...]) -> bool:
        try:
            theirs = {(each.recipient, each.after.label) for each in self.changes(config)}
        except _Unjudged:
            return False
        return theirs >= {(each.recipient, each.after.label) for each in changes}

    def _outcomes(self, config: Config) -> list[Decision]:
        open_rules: dict[Rule, None] = {}

        def supposing(
            holding: Iterable[Rule], unscored: float = -CERTAIN_LOG_ODDS
        ) -> list[Decision]:
            def if_unknown(rule: Rule) -> Standing | None:
                if rule.name in self._named and (rule in self._live_rules or not self._live_rules):
                    return "holds"
                if rule in self._live_rules and self._were_all_tried:
                    return None
                open_rules[rule] = None
                return "holds" if rule in holding else None

            verdicts = self._verdicts(config, traits._replace(if_unknown=if_unknown), unscored)
            return [
                Decision(each.category, each.action, each.withheld, each.rule) for each in verdicts
            ]

        def differs(other: list[Decision]) -> bool:
            return [each.label for each in other] != [each.label for each in outcomes]

        traits = self._traits(config)
        outcomes = supposing(())
        unknown = list(open_rules)
        for some in [*([each] for each in unknown[:_MOST_TRIED_ALONE]), unknown][
            : len(unknown) * 2
        ]:
            if differs(supposing(set(some))):
                raise _Unjudged(_why_unknown(some, traits))
        is_unscored = any(each.judgement.score is None for each in self._copies)
        if is_unscored and differs(supposing((), CERTAIN_LOG_ODDS)):
            raise _Unjudged(_UNSCORED)
        return outcomes

    def _traits(self, config: Config) -> Traits:
        record = self._record
        values = {
            "from": [record.author] if record.author else [],
            "list": [record.list_id] if record.list_id else [],
            "subject": [record.subject],
            "link": [each for host in record.links for each in spellings(host)],
            "attachment": _attachments(record),
        }
        incomplete = {_FIELDS_OF_LOG[each] for each in record.cut_short}
        if record.frontend == "spamd":
            incomplete.add("sender")
        lines = [line.partition(":") for line in (self._headers or "").split("\n")]
        for name in (each for each in config.rule_fields if each.startswith(HEADER)):
            header = name.removeprefix(HEADER)
            values[name] = [value.strip() for key, _, value in lines if key.lower() == header]
            is_left_out = header in ("subject", "received") or delivery.is_delivery_field(
                header.encode()
            )
            if self._headers is None or is_left_out or may_lack_fields(self._headers, header):
                incomplete.add(name)
        sender = Sender(
            record.author, proof=record.proof, signers=record.signers, list_id=record.list_id
        )
        return Traits(sender, values, frozenset(incomplete))

    def _verdicts(self, config: Config, traits: Traits, unscored: float) -> list[Verdict]:
        """Of each copy. The milter or the proxy judges for all, and then LMTP for each mailbox."""
        record = self._record
        decide = functools.partial(self._decide, config, traits, unscored)
        addressed = tuple([each.recipient for each in record.copies if each.is_addressed])
        envelope = Envelope(
            record.sender,
            addressed,
            record.client,
            record.is_authenticated,
            record.queue_id,
            passed_as=record.passed_as,
            is_queued=record.is_queued,
        )
        if record.frontend == "spamd":
            verdict = decide(
                dataclasses.replace(envelope, recipients=(), user=addressed[0] or None),
                record.judgement,
            )
            is_spam = verdict.category == "spam"
            return [
                dataclasses.replace(verdict, action="tag", withheld=None) if is_spam else verdict
            ]
        mailboxes = {each.recipient: each for each in self._copies if each.is_mailbox}
        has_door = record.frontend != "lmtp"
        shared = decide(envelope, record.judgement)
        if has_door and (shared.category == "skipped" or shared.action in ("quarantine", "reject")):
            mailboxes = {}

        def alone(recipient: str) -> Verdict:
            past = mailboxes[recipient].judgement if recipient in mailboxes else record.judgement
            return decide(
                dataclasses.replace(envelope, recipients=(recipient,), is_queued=True), past
            )

        aliases = addressed if has_door and mailboxes and minds_aliases(config) else ()
        own = mailbox_verdicts(config, alone, mailboxes, mailboxes, aliases)
        return [own.get(each.recipient, shared) for each in self._copies]

    def _decide(
        self, config: Config, traits: Traits, unscored: float, envelope: Envelope, past: Judgement
    ) -> Verdict:
        record = self._record
        return policy.decide(
            config,
            envelope,
            unscored if past.score is None else _score(config, envelope, past, past.score),
            record.model,
            is_gtube=record.is_gtube,
            author=record.author,
            is_author_authenticated=record.proof == "passed",
            content_log_odds=past.to_withhold,
            on_starter=record.on_starter,
            traits=traits,
        )


def _score(config: Config, envelope: Envelope, past: Judgement, score: float) -> float:
    """Proof and warnings take a score to a threshold, and so move with it."""
    if not past.weighed or past.content is None:
        return score
    names = envelope.recipients or (policy.user_key(config, envelope.user or ""),)
    thresholds = thresholds_for(config, names[0]) if len(names) == 1 else config.thresholds
    findings = [Finding(each[0], "", *each[1:]) for each in past.weighed]
    return weigh(findings, Assessment(past.content, lambda _: []), thresholds).log_odds


def _attachments(record: Record) -> list[str]:
    """As rules see their names."""
    names = [normalise(each, LONGEST_PATTERN) for each in record.attachments]
    return list(dict.fromkeys([*names, *(each.rstrip(". ") for each in names)]))


def _logged(judgement: Judgement) -> Decision:
    return Decision(judgement.verdict, judgement.action, judgement.dry_run, judgement.rule)


def _why_unknown(rules: list[Rule], traits: Traits) -> str:
    fields = {each.field for rule in rules for each in rule.conditions} & traits.incomplete
    if any(each.startswith(HEADER) for each in fields):
        return _NO_HEADER
    return _NO_ENVELOPE if "sender" in fields else _CUT_SHORT


def blocking_rules(record: Record, then: str = "spam") -> list[Suggestion]:
    """A rule for each thing by which the message could be known again. Its text stays text."""
    names = _attachments(record)
    extensions = (re.search(r"\.\w{1,10}$", each) for each in names)
    is_subject_cut = "subject" in record.cut_short
    subject = record.subject[: LONGEST_PATTERN // 3] if is_subject_cut else record.subject
    choices = {
        "from" if record.author else "sender": [_literal(record.author or record.sender)],
        "subject": [_literal(subject) + "*" * is_subject_cut],
        "link": list(map(_literal, record.links)),
        "attachment": [
            *map(_literal, names[:_MOST_SUGGESTED]),
            *(f"*{each[0].lower()}" for each in extensions if each),
        ],
    }
    suggestions = []
    for name, patterns in choices.items():
        distinct = list(dict.fromkeys(each for each in patterns if each.strip("*")))
        for number, pattern in enumerate(distinct[: 2 * _MOST_SUGGESTED], 1):
            quoted = yaml.safe_dump(
                pattern, default_style='"', allow_unicode=pattern.isprintable(), width=math.inf
            )
            lines = (
                f"rules:\n  - name: {name}-{record.id}{f'-{number}' * (number > 1)}\n"
                f"    {name}: {quoted.strip()}\n    then: {then}\n"
            )
            if _means_just(lines, pattern):
                suggestions.append(Suggestion(name, pattern, lines))
    return suggestions


def _literal(text: str) -> str:
    if len(pattern := escaped(text)) <= LONGEST_PATTERN:
        return pattern
    return f"{escaped(text[: LONGEST_PATTERN // 3])}*"


def _means_just(lines: str, pattern: str) -> bool:
    """A sender can write an address that the config would refuse, or read as several."""
    try:
        return config_with(Config(), lines).rules[0].conditions[0].patterns == (pattern,)
    except ConfigError:
        return False
