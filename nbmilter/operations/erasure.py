"""Erasing a user from every file of the state folder.

The order is put in the journal first. So the daemon finishes one that was cut short, and each
server of a cluster carries it out for itself.
"""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar, get_args

from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.learning.builder import ModelBuilder
from nbmilter.learning.erasure import Unlearned, unlearn
from nbmilter.operations.quarantine import is_read_by, quarantine_of
from nbmilter.policy import is_own_address, user_key, user_keys
from nbmilter.store.accounts import Accounts
from nbmilter.store.backup import known_backups
from nbmilter.store.correspondents import Correspondents
from nbmilter.store.database import Database
from nbmilter.store.erasures import Erasure, erasures, name_digest, note_erasures, spoil_stream
from nbmilter.store.journal import Journal
from nbmilter.store.ledger import Ledger
from nbmilter.store.message_log import MessageLog, Query
from nbmilter.store.notices import Notices
from nbmilter.store.quarantine import Folder, NotHeld

D = TypeVar("D", bound=Database)


@dataclass
class Erased:
    lessons: Unlearned = field(default_factory=Unlearned)
    records: int = 0
    held: int = 0
    held_for_others: int = 0
    """Held mail that the user sent or also got, and that stays for its other recipients."""
    correspondents: int = 0
    older_correspondents: int = 0
    """Release 0.2.0 did not note whose they are, so they stay until they expire."""
    accounts: int = 0
    unreached: list[Path] = field(default_factory=list)
    """Backups, and damaged files, that may hold the user's data."""
    faults: list[str] = field(default_factory=list)
    """Of files that could not be cleared. The others have been."""


def names_of(config: Config, user: str) -> list[str]:
    """All that the user goes by here. Raises UserError if the name could be several people's."""
    key, is_read = user_key(config, user), is_read_by(config, user)
    if not key.partition("@")[0]:
        raise UserError("the user's name is empty")
    names, voters = set(user_keys(config, user)), []
    if Journal.exists(config.state_dir):
        with Journal(config.state_dir) as journal, journal.reading():
            voters = journal.votes.users()
    voters = [each for each in voters if is_read(each) or user_key(config, each) in names]
    if len(addresses := {user_key(config, each) for each in voters if "@" in each}) > 1:
        raise UserError(f"{user} could be {' or '.join(sorted(addresses))}; give the address")
    if "@" not in key:
        own = (f"{key}@{domain}" for domain in config.authentication.own_domains)
        names.update(
            user_key(config, each) for each in (*own, *_addressed_as(config, key)) if is_read(each)
        )
    return sorted(names | addresses | set(voters))


def _addressed_as(config: Config, login: str) -> Iterator[str]:
    """Only the mail that a bare login has had can tell its addresses from a namesake's."""
    for folder in get_args(Folder):
        for held in quarantine_of(config, folder).held()[0]:
            is_ours = functools.partial(
                is_own_address, config, is_outbound=held.envelope.is_outbound
            )
            yield from filter(is_ours, held.envelope.recipients)
    if MessageLog.exists(config.state_dir):
        # A fault of this file is reported when its turn comes to be cleared.
        with contextlib.suppress(UserError), MessageLog(config.state_dir) as log:
            for record in log.each(Query(viewer=login)):
                yield from (copy.recipient for copy in record.copies)


def erase_user(config: Config, user: str) -> Erased:
    names = names_of(config, user)
    with Journal(config.state_dir) as journal:
        builder = ModelBuilder(config, journal)
        with builder.bulk_lock():
            with journal.writing():
                # Another server's clock may be ahead of ours.
                latest = max(time.time(), journal.votes.last_taught(names))
                erasure = Erasure(latest, frozenset(map(name_digest, names)))
                note_erasures(journal, [erasure])
                spoil_stream(journal)
            return _carry_out(builder, erasure, until=math.inf)


def finish_erasures(builder: ModelBuilder) -> list[Erased]:
    """Those that another server has ordered, or that were cut short."""
    with builder.bulk_lock():
        waiting = [each for each in erasures(builder.journal) if not each.is_done]
        return [_carry_out(builder, each, until=each.time) for each in waiting]


def _carry_out(builder: ModelBuilder, erasure: Erasure, until: float) -> Erased:
    config, journal, erased = builder.config, builder.journal, Erased()
    bounded = erasure._replace(time=until)

    @functools.lru_cache(2**16)
    def is_theirs(name: str) -> bool:
        return not erasure.names.isdisjoint(map(name_digest, (name, user_key(config, name))))

    def clear(kind: type[D], work: Callable[[D], int | None]) -> int:
        try:
            if kind.exists(config.state_dir):
                with kind(config.state_dir) as store:
                    count = work(store)
                    store.scrub()
                    return count or 0
        except (UserError, OSError) as error:
            erased.faults.append(str(error))
        return 0

    def clear_correspondents(store: Correspondents) -> int:
        erased.older_correspondents = store.count_ownerless()
        return store.erase(bounded)

    for folder in get_args(Folder):
        try:
            _clear_quarantine(config, folder, is_theirs, until, erased)
        except (UserError, OSError) as error:
            erased.faults.append(str(error))
    erased.records = clear(MessageLog, lambda log: log.erase(is_theirs))
    erased.accounts = clear(Accounts, lambda store: store.erase(is_theirs, erasure.names))
    erased.correspondents = clear(Correspondents, clear_correspondents)
    clear(Notices, lambda store: store.erase(is_theirs))
    clear(Ledger, lambda store: store.erase(is_theirs))
    erased.lessons = unlearn(builder, bounded, is_theirs)
    with journal.writing():
        note_erasures(journal, [erasure], is_done=True)
    clear(Journal, lambda _: None)
    erased.unreached += known_backups(config.state_dir)
    erased.unreached += sorted(config.state_dir.glob(f"{Journal.FILE_NAME}.damaged-*"))
    return erased


def _clear_quarantine(
    config: Config, folder: Folder, is_theirs: Callable[[str], bool], until: float, erased: Erased
) -> None:
    """What is also held for others is their mail, and stays."""
    quarantine = quarantine_of(config, folder)
    messages, damaged = quarantine.held()
    erased.unreached += damaged
    for held in (each for each in messages if each.time <= until):
        envelope = held.envelope
        if any(map(is_theirs, (*envelope.recipients, *envelope.released, *envelope.in_doubt))):
            with contextlib.suppress(NotHeld), quarantine.changing(held) as current:
                rest = current.envelope.only_for(lambda each: not is_theirs(each))
                quarantine.update(current, rest)
                erased.held += 1
                erased.held_for_others += bool(rest.recipients)
        elif is_theirs(envelope.sender) or is_theirs(envelope.author):
            erased.held_for_others += 1
