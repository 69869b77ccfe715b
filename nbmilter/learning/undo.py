"""Going back. Each of these is a new version, so each can itself be rolled back."""

from collections.abc import Callable, Mapping
from pathlib import Path

from nbmilter.errors import UserError
from nbmilter.learning.keeper import LARGE_BATCH, Keeper
from nbmilter.store.backup import read_backup
from nbmilter.store.journal import Author, Journal
from nbmilter.store.pruning import oldest_version
from nbmilter.store.records import Entry, Version

_LEARNING_KINDS = ("learn", "forget", "undo", "import")


def version_before_latest_batch(journal: Journal) -> int:
    """Batches that were rolled back already are passed over, so repeating goes further back."""
    version = journal.version(journal.head().version)
    while version and version.kind not in _LEARNING_KINDS:
        if version.kind == "rollback":
            version = next(journal.versions("id = ?", version.restores), None)
        else:
            version = journal.version(version.number - 1)
    if version is None:
        raise UserError("there is no learning batch to roll back")
    return version.number - 1


def roll_back(keeper: Keeper, number: int | None, author: Author) -> tuple[int, Version]:
    """Restore a version's lessons and weights. Returns its number, and the version this made."""
    journal = keeper.journal
    with keeper.bulk_lock():
        with journal.writing():
            if number is None:
                number = version_before_latest_batch(journal)
            oldest, newest = oldest_version(journal), journal.head().version
            if not oldest <= number <= newest:
                raise UserError(f"version {number} is not on record; choose {oldest} to {newest}")
            target = journal.version(number)
            version = journal.begin_version("rollback", author, target.id if target else "")
            changed = journal.entries("superseded_by IS NULL AND version > ?", number)
            wanted = {
                entry.identity: _newest(journal, entry, lambda past: past.version <= number)
                for entry in changed
                if not entry.expired
            }
            _restore(journal, wanted, version)
        keeper.update()
    return number, journal.version(version.number) or version


def undo_batch(keeper: Keeper, number: int, author: Author) -> Version:
    batch = keeper.journal.version(number)
    if batch is None or batch.kind not in ("learn", "forget"):
        raise UserError(f"version {number} is not a learn or forget batch; see `model history`")
    return _take_back(keeper, lambda entry: entry.batch == batch.id, f"batch {number}", author)


def undo_user(keeper: Keeper, user: str, author: Author) -> Version:
    def is_theirs(entry: Entry) -> bool:
        return (entry.user or "").casefold() == user.casefold()

    return _take_back(keeper, is_theirs, f"user {user!r}", author)


def _take_back(
    keeper: Keeper, is_unwanted: Callable[[Entry], bool], whose: str, author: Author
) -> Version:
    """Each message gets back the label it had before, if any. Later lessons on it stand."""
    journal = keeper.journal
    with keeper.bulk_lock():
        with journal.writing():
            wanted = {
                entry.identity: _newest(journal, entry, lambda past: not is_unwanted(past))
                for entry in journal.entries("superseded_by IS NULL AND NOT expired")
                if is_unwanted(entry)
            }
            version = journal.begin_version("undo", author)
            if not _restore(journal, wanted, version):
                raise UserError(f"no lesson of {whose} is in effect; see `model history`")
        if len(wanted) >= LARGE_BATCH:
            keeper.reweigh_if_drifted()
        keeper.update()
    return journal.version(version.number) or version


def import_backup(keeper: Keeper, path: Path, author: Author) -> Version:
    """Replace every lesson with those of a backup that `verify_backup` has accepted."""
    journal = keeper.journal
    with keeper.bulk_lock():
        with journal.writing():
            wanted: dict[bytes, Entry | None] = {each.identity: None for each in journal.lessons()}
            for lesson, packed in read_backup(path):
                journal.store_document(packed)
                wanted[lesson.identity] = lesson
            version = journal.begin_version("import", author)
            _restore(journal, wanted, version)
        keeper.update()
    return journal.version(version.number) or version


def _newest(journal: Journal, entry: Entry, matches: Callable[[Entry], bool]) -> Entry | None:
    return next(filter(matches, journal.past(entry.identity)), None)


def _restore(journal: Journal, wanted: Mapping[bytes, Entry | None], version: Version) -> int:
    """Make each message's entry say what the wanted one says. Returns how many changed."""
    entries = []
    for identity, target in wanted.items():
        current = journal.current(identity)
        if target is None or target.is_spam is None:
            if current and current.is_spam is not None:
                # It is nobody's lesson, so taking back the admin's lessons does not revive it.
                entries.append(current.tombstone(version)._replace(user=None))
        elif current is None or (current.batch, current.is_spam) != (target.batch, target.is_spam):
            entries.append(target.written_by(version))
        elif current.weighings != target.weighings:
            # Only the weights go back, and that must not beat a correction on another server.
            entries.append(target.written_by(version)._replace(stamp=current.stamp))
    journal.append(entries)
    return len(entries)
