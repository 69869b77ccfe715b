"""Who has taught the model, and its versions."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from nbmilter.config.schema import Config
from nbmilter.policy import user_key
from nbmilter.store.journal import Journal
from nbmilter.store.records import TEACHERS, Version
from nbmilter.store.votes import TeacherRecord


class HistoryEntry(NamedTuple):
    """Of the model's history."""

    version: Version
    restores: int | None
    """For a rollback, the number that it returned to."""


def teachers(config: Config) -> list[TeacherRecord]:
    """The most doubted first."""
    if not Journal.exists(config.state_dir):
        return []
    with Journal(config.state_dir) as journal, journal.reading():
        records = journal.votes.by_teacher()
    return sorted(
        records, key=lambda each: (-each.doubted, TEACHERS.index(each.teacher), each.name)
    )


def history(
    config: Config,
    *,
    user: str | None = None,
    limit: int | None = None,
    before: int | None = None,
    with_automatic: bool = False,
) -> list[HistoryEntry]:
    """Newest first."""
    if not Journal.exists(config.state_dir):
        return []
    with Journal(config.state_dir) as journal, journal.reading():
        wanted = "number < ? AND (? OR kind != 'auto')"
        versions = journal.versions(wanted, before or math.inf, with_automatic)
        if user is not None:
            versions = _made_by(user_key(config, user), versions, journal, config)
        return [entry_of(journal, each) for each in itertools.islice(versions, limit)]


def entry_of(journal: Journal, version: Version) -> HistoryEntry:
    restored = journal.version_with_id(version.restores)
    return HistoryEntry(
        version, restored.number if restored else 0 if version.restores == "" else None
    )


def _made_by(
    key: str, versions: Iterator[Version], journal: Journal, config: Config
) -> Iterator[Version]:
    """Those that the user made, and their share of each run over the mailboxes."""
    shares = journal.votes.by_version(key)
    for version in versions:
        if user_key(config, version.user or "") == key:
            yield version
        elif version.kind == "learn" and version.number in shares:
            spam, ham = shares[version.number]
            yield version._replace(user=key, spam=spam, ham=ham)
