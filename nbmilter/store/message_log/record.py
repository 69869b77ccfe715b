"""What the log knows of one message, and how two sightings of it become one record.

The tuples are stored as JSON lists, so fields are only added, at the end and with a default.
"""

import json
from typing import Any, Literal, NamedTuple, get_args

from nbmilter.message.authentication import Proof

Fate = Literal[
    "scanned", "passed", "delivered", "released", "trapped", "held", "rejected", "deleted"
]
"""`passed` mail went back to Postfix, and `delivered` mail is with Dovecot. What became of
`scanned` mail is not known, as spamc's caller acts for itself. `deleted` is never stored: a search
gives it for `held` mail that has left the quarantine."""

# Each from the mildest to the most severe. Places in these are stored.
VERDICTS = ("skipped", "error", "ham", "unsure", "spam")
ACTIONS = ("pass", "tag", "quarantine", "reject")
FATES: tuple[Fate, ...] = get_args(Fate)

Piece = tuple[str, str, float]
"""Of evidence: its field, its phrase or sentence, and its weight."""

_SURE_HAM = -2.2
_SURE_SPAM = 6.9
"""In log-odds: the probabilities 0.1 and 0.999."""


class Judgement(NamedTuple):
    """A verdict, and the scores that the policy made it from."""

    verdict: str
    action: str
    log_odds: float
    """The verdict's, which a rule may have set."""
    rule: str | None = None
    dry_run: str | None = None
    score: float | None = None
    """The log-odds before any rule. None if it was not scored."""
    content: float | None = None
    """The classifier's part of that."""
    to_withhold: float | None = None
    """The second score that a quarantine or a rejection needs."""
    findings: tuple[Piece, ...] = ()
    """The parts of the score besides the content, and the admin's rules."""
    weighed: tuple[tuple[str, Any, float, bool], ...] = ()
    """Each finding's name, strength, weight and warning, if thresholds had a say in the score."""

    @property
    def is_suspect(self) -> bool:
        return self.verdict in ("unsure", "spam")

    @property
    def is_doubtful(self) -> bool:
        """Whether the score leaves room for the verdict to be wrong."""
        if self.score is None:
            return False
        return self.score < _SURE_SPAM if self.is_suspect else self.score > _SURE_HAM


class Copy(NamedTuple):
    """What happened for one recipient. Before LMTP, all share the message's judgement."""

    judgement: Judgement
    recipient: str
    """Empty if the client named none."""
    users: tuple[str, ...]
    """The `user_keys` of those who read that mailbox. None if it is not one of the site's."""
    fate: Fate
    held_as: str | None = None
    """Its id in the quarantine."""
    is_addressed: bool = True
    """False for a mailbox that LMTP found behind an alias."""
    is_mailbox: bool = False
    """LMTP judged it, for this recipient alone."""
    released: float | None = None
    released_by: str | None = None

    def without_others(self) -> "Copy":
        """The findings of a shared judgement can tell what another recipient did."""
        if self.is_mailbox:
            return self
        return self._replace(judgement=self.judgement._replace(findings=()))


class Record(NamedTuple):
    judgement: Judgement
    """Of the first front end that saw it, for all recipients together."""
    copies: tuple[Copy, ...]
    """Never empty."""
    time: float
    frontend: str
    identity: str = ""
    """In hex. Votes on the message are stored under it. Empty if the message was not read."""
    queue_id: str | None = None
    next_queue_id: str | None = None
    later_queue_ids: tuple[str, ...] = ()
    message_id: str | None = None
    size: int = 0
    client: str | None = None
    is_authenticated: bool = False
    login: str | None = None
    """Its `user_key`, which is also the name of its account."""
    sender: str = ""
    """Of the envelope."""
    author: str = ""
    """The address in From."""
    author_name: str = ""
    proof: Proof = "unknown"
    list_id: str = ""
    subject: str = ""
    links: tuple[str, ...] = ()
    """Their hosts."""
    attachments: tuple[str, ...] = ()
    cut_short: tuple[str, ...] = ()
    """Which of `subject`, `links` and `attachments` the message may have more of."""
    phrases: tuple[Piece, ...] = ()
    """The content's strongest evidence, of suspect mail only."""
    model: str = ""
    on_starter: bool = False
    is_gtube: bool = False
    passed_as: str | None = None
    """As in the envelope."""
    is_continuation: bool = False
    """LMTP saw it after the milter or the proxy, whose record has not joined this one."""
    has_text: bool = False
    number: int = 0
    """Its place in the log, once it is there."""
    is_queued: bool = False
    signers: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        """The second part keeps an id from another log from naming some other message here."""
        return f"{self.number}-{self.identity[:4] or '0000'}"

    @property
    def queue_ids(self) -> tuple[str, ...]:
        every = (self.queue_id, self.next_queue_id, *self.later_queue_ids)
        return tuple(dict.fromkeys(filter(None, every)))

    @property
    def is_suspect(self) -> bool:
        return self.judgement.is_suspect or any(each.judgement.is_suspect for each in self.copies)

    def evidence(self, judgement: Judgement) -> list[Piece]:
        """What is kept of the reasons for one of its judgements, strongest first."""
        content = self.phrases
        if judgement.content is not None and not content:
            content = (("content", "as a whole; phrases of ham are not kept", judgement.content),)
        return sorted((*judgement.findings, *content), key=lambda piece: -abs(piece[2]))

    @property
    def gravest(self) -> Judgement:
        """Of the recipients' judgements, the one that stands for the message in a list."""
        return max((each.judgement for each in self.copies), key=_gravity)

    def keeps_text(self, setting: str | None) -> bool:
        """Under that value of `lookback.text`."""
        if setting == "doubtful":
            return any(each.judgement.is_doubtful for each in self.copies)
        return setting == "all"


def _gravity(judgement: Judgement) -> tuple[int, int, float]:
    return VERDICTS.index(judgement.verdict), ACTIONS.index(judgement.action), judgement.log_odds


def encode(record: Record) -> str:
    shared = record.judgement
    copies = [(None, *each[1:]) if each.judgement == shared else each for each in record.copies]
    return json.dumps((shared, copies, *record[2:]), separators=(",", ":"))


def decode(encoded: str) -> Record:
    judgement, listed, *rest = json.loads(encoded)
    shared = Judgement(*_frozen(judgement))
    copies = [Copy(Judgement(*_frozen(own)) if own else shared, *_frozen(c)) for own, *c in listed]
    return Record(shared, tuple(copies), *_frozen(rest))


def _frozen(values: list[Any]) -> tuple[Any, ...]:
    return tuple([_frozen(each) if type(each) is list else each for each in values])


def joined(known: list[Record], new: Record) -> Record | None:
    """One of the records of the same content with this sighting added, if it is of that message.

    A message is seen again at LMTP, in each further batch of its recipients, and on its release.
    Workers write in any order. Content that is sent twice is two messages.
    """
    same = [each for each in known if set(each.queue_ids) & set(new.queue_ids)] or [
        each for each in known if _leads_to(each, new) or _leads_to(new, each)
    ]
    if not same:
        return None
    old = same[0]
    first, second = (new, old) if old.is_continuation and not new.is_continuation else (old, new)
    queue_ids = dict.fromkeys((*first.later_queue_ids, *second.queue_ids))
    return first._replace(
        copies=_joined_copies(first, second),
        later_queue_ids=tuple(
            each for each in queue_ids if each not in (first.queue_id, first.next_queue_id)
        ),
        login=first.login or second.login,
        phrases=first.phrases or second.phrases,
        has_text=first.has_text or second.has_text,
        number=old.number,
    )


def _leads_to(first: Record, second: Record) -> bool:
    """Without a queue id in common: it was released, or another filter queued it anew."""
    if second.passed_as == "released":
        waiting = [each for each in first.copies if each.fate in ("held", "released")]
    elif second.is_continuation and not first.is_continuation:
        waiting = [each for each in first.copies if each.fate == "passed"]
    else:
        return False
    is_same_user = {each.users for each in waiting} & {each.users for each in second.copies}
    return bool(is_same_user or (waiting and not second.queue_ids))


def _joined_copies(first: Record, second: Record) -> tuple[Copy, ...]:
    copies = {each.recipient.lower(): each for each in first.copies}
    # Postfix may have respelled an address on its way to LMTP.
    awaited = {each.users: name for name, each in copies.items() if not each.is_mailbox}
    for copy in second.copies:
        name = copy.recipient.lower()
        if name not in copies and copy.is_mailbox:
            name = awaited.pop(copy.users, name)
        before = copies.get(name)
        if before is None:
            copies[name] = copy._replace(is_addressed=not second.is_continuation)
        elif second.passed_as == "released":
            copies[name] = before._replace(fate="released", released=before.released or second.time)
        else:
            copies[name] = copy._replace(
                recipient=before.recipient, is_addressed=before.is_addressed
            )
    return tuple(copies.values())
