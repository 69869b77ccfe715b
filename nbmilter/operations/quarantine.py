"""Find, release and delete held mail, for all of its recipients or for one.

Where a user asks, only their own copies exist: no result names another recipient.
"""

import contextlib
import dataclasses
import errno
import functools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.frontends.handoff import make_seal_key, seal_fields
from nbmilter.frontends.release import RecipientRefused, Unanswered, hand_over
from nbmilter.learning.builder import open_builder
from nbmilter.learning.teaching import Submission, Summary, learn
from nbmilter.message.document import Site
from nbmilter.message.editing import replace_verdict
from nbmilter.operations.messages import OWN_ID, find, is_copy_for, opened_log
from nbmilter.policy import (
    Envelope,
    decide,
    is_own_address,
    trapped,
    user_key,
    user_keys,
    verdict_headers,
)
from nbmilter.reading.reader import read_message
from nbmilter.sources.files import NotMail
from nbmilter.store.journal import Author
from nbmilter.store.message_log import Copy, Judgement, Query, Record
from nbmilter.store.quarantine import Folder, Held, NotHeld, Quarantine, StoredEnvelope

_BYTES_READ_FOR_SUBJECT = 64 * 1024

ReleaseFate = Literal["released", "copied", "already", "trap", "in_doubt", "failed"]


class Listing(NamedTuple):
    messages: list[Held]
    """The oldest first."""
    damaged: list[Path]


class Delivery(NamedTuple):
    """What a release came to for some of a message's recipients."""

    recipients: tuple[str, ...]
    fate: ReleaseFate
    """`copied` to addresses that it was not held for. With the last two it stays held."""
    detail: str = ""
    """The next hop's receipt, or what went wrong."""


class NeedsAdmin(UserError):
    pass


_opened = functools.cache(Quarantine)


def quarantine_of(config: Config, folder: Folder = "quarantine") -> Quarantine:
    """The same each time, so that a process reads each envelope once."""
    return _opened(config.state_dir, folder)


def is_read_by(config: Config, *users: str) -> Callable[[str], bool]:
    """Tells the recipients whose mail one of these users reads, however either is spelt."""
    keys = {user_key(config, user) for user in users}
    return functools.cache(lambda recipient: not keys.isdisjoint(user_keys(config, recipient)))


def held_mail(
    config: Config,
    query: Query | None = None,
    *,
    user: str | None = None,
    folder: Folder = "quarantine",
) -> Listing:
    messages, damaged = quarantine_of(config, folder).held()
    query = query or Query()
    user = query.viewer if user is None else user
    if user is not None:
        is_theirs, damaged = is_read_by(config, user), []
        likely = (each for each in messages if any(map(is_theirs, each.envelope.recipients)))
        seen = (_as_seen_by(config, each, is_theirs) for each in likely)
        messages = [each for each in seen if each.envelope.recipients]
    return Listing(
        list(_matching(config, messages, dataclasses.replace(query, viewer=None))), damaged
    )


def find_held(
    config: Config, name: str, *, user: str | None = None, folder: Folder = "quarantine"
) -> Held:
    """By its id or its queue id. Raises NotHeld, also if it is held only for others."""
    held = quarantine_of(config, folder).find(name)
    if user is not None:
        held = _as_seen_by(config, held, is_read_by(config, user))
        if not held.envelope.recipients:
            raise NotHeld(f"{name} is not held for {user}")
    return _described(held)


def held_names(config: Config, name: str, folder: Folder = "quarantine") -> list[str]:
    """The id that `search` shows stands for the message's files. Other names stay as they are."""
    if not OWN_ID.fullmatch(name):
        return [name]
    copies, fate = find(config, name).copies, "held" if folder == "quarantine" else "trapped"
    if names := [each.held_as for each in copies if each.fate == fate and each.held_as]:
        return list(dict.fromkeys(names))
    raise NotHeld(f"{name} is not in {config.state_dir / folder}; see `nbmilter explain {name}`")


def release(
    config: Config,
    held: Held,
    author: Author,
    *,
    to: Sequence[str] = (),
    as_ham: bool = False,
    again: bool = False,
) -> list[Delivery]:
    """Deliver it, without the spam flag, once to each recipient: all, or those of `to`.

    A user releases their own copy, or gets NeedsAdmin. The admin may also name an address that it
    was not held for, and with `again` one that has, or may have, been sent it.
    """
    if author.teacher == "user":
        own = _as_seen_by(config, held, is_read_by(config, author.user or "")).envelope
        to, again = (*own.recipients, *own.released), False
        if not to:
            raise NotHeld(f"{held.id} is not held for {author.user}")
        if own.needs_admin:
            raise NeedsAdmin(
                "only the admin can release this message: a rule held it, or it may be a forgery"
            )
    if as_ham:  # First, since a released message is gone.
        learn_as_ham(config, [held], author)
    quarantine = quarantine_of(config, held.folder)
    with quarantine.changing(held) as current:
        wanted, skipped = _addressees(config, current.envelope, to, again)
        if author.teacher == "user":
            held_for = set(to).intersection(current.envelope.recipients)
            wanted = [each for each in wanted if each in held_for]
            if not (wanted or skipped):
                raise NotHeld(f"{held.id} is not held for {author.user}")
        deliveries = list(_Release(config, quarantine, current).to(wanted))
    return [_logged(config, held, each, author) for each in deliveries] + skipped


def learn_as_ham(
    config: Config, messages: Iterable[Held], author: Author
) -> tuple[Summary, dict[str, str]]:
    """As one batch. Also returns the ids of those that are not mail, each with the reason."""
    left_out = {}

    def lessons() -> Iterator[Submission]:
        for held in messages:
            try:
                yield Submission(held.read(), False)
            except NotMail as error:
                left_out[held.id] = str(error)
            except FileNotFoundError:
                continue  # Its release will report that.

    with open_builder(config) as builder:
        return learn(builder, lessons(), author, force=True), left_out


def delete(config: Config, held: Held, *, users: Sequence[str] = ()) -> tuple[str, ...]:
    """For these users, or else for all. Returns the recipients that it was deleted for."""
    quarantine = quarantine_of(config, held.folder)
    is_theirs = is_read_by(config, *users) if users else lambda _: True
    with quarantine.changing(held) as current:
        envelope = current.envelope
        if not (theirs := tuple(filter(is_theirs, envelope.recipients))) and users:
            raise NotHeld(f"{held.id} is not held for {', '.join(users)}")
        quarantine.update(current, envelope.only_for(lambda each: each not in theirs))
    return theirs


def _matching(config: Config, messages: Iterable[Held], query: Query) -> Iterator[Held]:
    users_of = functools.cache(functools.partial(user_keys, config))
    for held in messages:
        with contextlib.suppress(FileNotFoundError):
            described = _described(held)
            if query == Query() or query.copies(_as_record(described, users_of)):
                yield described


def _as_record(held: Held, users_of: Callable[[str], tuple[str, ...]]) -> Record:
    """So that a filter means here what it means in the log, which may have dropped the message."""
    envelope = held.envelope
    judgement = Judgement(envelope.verdict, "quarantine", 0.0)
    return Record(
        judgement,
        tuple(
            Copy(judgement, each, users_of(each), "held", held.id) for each in envelope.recipients
        ),
        held.time,
        frontend="",
        queue_id=envelope.queue_id,
        sender=envelope.sender,
        author=envelope.author,
        author_name=envelope.author_name,
        subject=envelope.subject or "",
    )


def _logged(config: Config, held: Held, delivery: Delivery, author: Author) -> Delivery:
    """The message has gone out, so a fault of the log is only remarked on."""
    if delivery.fate != "released":
        return delivery
    by = user_key(config, author.user or "") if author.teacher == "user" else "admin"
    try:
        with opened_log(config) as log:
            if log:
                log.note_release(held.id, is_copy_for(config, delivery.recipients), by, time.time())
    except (UserError, OSError) as error:
        return delivery._replace(detail=f"{delivery.detail} (not logged: {error})")
    return delivery


def _as_seen_by(config: Config, held: Held, is_theirs: Callable[[str], bool]) -> Held:
    """The one place that decides what a user may see and release."""
    envelope = held.envelope

    def is_seen(recipient: str) -> bool:
        return is_theirs(recipient) and (
            envelope.is_for_mailbox
            or is_own_address(config, recipient, is_outbound=envelope.is_outbound)
        )

    return dataclasses.replace(held, envelope=envelope.only_for(is_seen))


def _described(held: Held) -> Held:
    return held if held.envelope.subject is not None else _read_header(held)


@functools.lru_cache(maxsize=50_000)
def _read_header(held: Held) -> Held:
    """Release 0.2.0 did not note who wrote a message, or its subject."""
    message = read_message(held.read(_BYTES_READ_FOR_SUBJECT), Site())
    envelope = dataclasses.replace(
        held.envelope,
        author=message.sender.address,
        author_name=message.sender.name,
        subject=message.document.subject,
    )
    return dataclasses.replace(held, envelope=envelope)


def _addressees(
    config: Config, envelope: StoredEnvelope, to: Sequence[str], again: bool
) -> tuple[list[str], list[Delivery]]:
    """Those to send it to, and why not the others."""
    known = [*envelope.recipients, *envelope.released, *envelope.in_doubt]
    named = [
        each for name in to for each in list(filter(is_read_by(config, name), known)) or [name]
    ]
    wanted, skipped = list(dict.fromkeys(named or envelope.recipients)), []
    obstacles: dict[ReleaseFate, Sequence[str]] = {
        "trap": trapped(config, Envelope(recipients=tuple(wanted))),
        "already": () if again else envelope.released,
        "in_doubt": () if again else envelope.in_doubt,
    }
    for fate, left_out in obstacles.items():
        if theirs := tuple(each for each in wanted if each in left_out):
            skipped.append(Delivery(theirs, fate))
            wanted = [each for each in wanted if each not in theirs]
    return wanted, skipped


@dataclasses.dataclass
class _Release:
    """Recipients are noted as in doubt before the message goes out, so no crash can repeat it."""

    config: Config
    quarantine: Quarantine
    held: Held

    def to(self, recipients: Sequence[str]) -> Iterator[Delivery]:
        # Dovecot answers for each recipient, and only after it has the message.
        is_lmtp = _is_for_dovecot(self.config, self.held.envelope)
        batches = [[each] for each in recipients] if is_lmtp else [list(recipients)]
        for batch in batches:
            while batch:
                for delivery in self._attempt(tuple(batch)):
                    batch = [each for each in batch if each not in delivery.recipients]
                    yield delivery

    def _attempt(self, recipients: tuple[str, ...]) -> list[Delivery]:
        before = self.held.envelope
        try:
            receipt = self._send(recipients)
        except RecipientRefused as error:
            return [Delivery((error.recipient,), "failed", str(error))]
        except Unanswered as error:
            return [Delivery(recipients, "in_doubt", str(error))]
        except (UserError, OSError) as error:
            self._note(before)
            return [Delivery(recipients, "failed", str(error))]
        rest = before.only_for(lambda each: each not in recipients)
        if set(rest.recipients) <= set(trapped(self.config, Envelope(recipients=rest.recipients))):
            # Traps get nothing, so it is not kept for them once its people have it.
            is_copy = set(recipients).isdisjoint(before.recipients)
            rest = rest if is_copy else dataclasses.replace(rest, recipients=())
        self._note(dataclasses.replace(rest, released=(*rest.released, *recipients)))
        own = tuple(each for each in recipients if each in before.recipients)
        others = tuple(each for each in recipients if each not in own)
        deliveries = [Delivery(own, "released", receipt), Delivery(others, "copied", receipt)]
        return [each for each in deliveries if each.recipients]

    def _note(self, envelope: StoredEnvelope) -> None:
        if envelope != self.held.envelope:
            self.held = self.quarantine.update(self.held, envelope)

    def _note_doubt(self, recipients: tuple[str, ...]) -> None:
        envelope = self.held.envelope
        try:
            self._note(dataclasses.replace(envelope, in_doubt=(*envelope.in_doubt, *recipients)))
        except OSError as error:
            # Releasing a whole message needs no room, and is one way to free a full disk.
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            if not (is_full and set(recipients) >= set(envelope.recipients)):
                raise

    def _send(self, recipients: tuple[str, ...]) -> str:
        envelope = dataclasses.replace(self.held.envelope, recipients=recipients)
        return send_sealed(
            self.config, self.held.read(), envelope, lambda: self._note_doubt(recipients)
        )


def send_sealed(
    config: Config,
    raw: bytes,
    envelope: StoredEnvelope,
    before_sending: Callable[[], None] = lambda: None,
) -> str:
    """The seal keeps the milter and LMTP from judging the message. Returns the hop's receipt."""
    fields = verdict_headers(decide(config, Envelope(passed_as="released"), None, "none"))
    is_lmtp = _is_for_dovecot(config, envelope)
    settings = config.lmtp if is_lmtp else config.proxy
    if not is_lmtp:
        with contextlib.suppress(OSError):
            make_seal_key(config)
        fields += seal_fields(config, raw, "released", envelope.recipients)
    return hand_over(
        replace_verdict(raw, fields),
        envelope,
        config.quarantine.release_to or settings.relay,
        settings.relay_timeout,
        is_lmtp=is_lmtp,
        before_sending=before_sending,
    )


def _is_for_dovecot(config: Config, envelope: StoredEnvelope) -> bool:
    return envelope.is_for_mailbox and not config.quarantine.release_to
