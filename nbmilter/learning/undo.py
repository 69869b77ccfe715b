"""Going back. Each of these is a new version, so each can itself be rolled back."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from nbmilter.errors import UserError
from nbmilter.learning import voting
from nbmilter.learning.builder import ModelBuilder
from nbmilter.policy import user_key
from nbmilter.store.backup import read_records
from nbmilter.store.erasures import erasures
from nbmilter.store.journal import Author, Journal
from nbmilter.store.model_info import store_health, stored_health
from nbmilter.store.pruning import drop_unused_documents, oldest_version
from nbmilter.store.records import PEOPLE, Lesson, Teacher, Version, Vote

_LEARNING_KINDS = ("learn", "forget", "undo", "import", "expire")


def version_before_latest_batch(journal: Journal) -> int:
    """Batches that were rolled back already are passed over, so repeating goes further back."""
    version = journal.version(journal.head().version)
    while version and version.kind not in _LEARNING_KINDS:
        if version.kind == "rollback":
            version = journal.version_with_id(version.restores)
        else:
            version = journal.version(version.number - 1)
    if version is None:
        raise UserError("there is no learning batch to roll back")
    return version.number - 1


def roll_back(builder: ModelBuilder, number: int | None, author: Author) -> tuple[int, Version]:
    """Restore a version's votes and weights. Returns its number, and the version this made."""
    journal = builder.journal
    with builder.bulk_lock():
        with journal.writing():
            if number is None:
                number = version_before_latest_batch(journal)
            oldest, newest = oldest_version(journal), journal.head().version
            if not oldest <= number <= newest:
                raise UserError(f"version {number} is not on record; choose {oldest} to {newest}")
            target = journal.version(number)
            version = journal.begin_version("rollback", author, target.id if target else "")
            # Automatic lessons that made room for others are gone for good.
            changed = [
                vote
                for vote in journal.votes.changed_after(number)
                if vote.teacher in PEOPLE or not vote.expired
            ]
            _check_restorable(journal, changed, number)
            then = {
                vote: _newest(journal, vote, lambda past: past.version <= number)
                for vote in changed
            }
            _restore(journal, then, version, _weighed_at(journal, number))
            store_health(journal, remedy=None)
        builder.update()
    return number, journal.version(version.number) or version


def _check_restorable(journal: Journal, changed: Iterable[Vote], number: int) -> None:
    lost = [
        vote.version
        for vote in changed
        if vote.expired and vote.is_format_1 and len(journal.votes.past(vote.key)) == 1
    ]
    if lost and number:
        raise UserError(
            f"version {number} cannot be restored: release 0.1.0 deleted the text of {len(lost)} "
            f"lessons when they expired. Choose version {max(lost)} or later, or import a backup"
        )


def _weighed_at(journal: Journal, number: int) -> dict[bytes, Lesson]:
    found = {}
    for lesson in journal.changed_after(number):
        earlier = (past for past in journal.past(lesson.identity) if past.version <= number)
        if then := next(earlier, None):
            found[lesson.identity] = then
    return found


def undo_batch(builder: ModelBuilder, number: int, author: Author) -> Version:
    batch = builder.journal.version(number)
    if batch is None or batch.kind not in ("learn", "forget", "expire"):
        raise UserError(
            f"version {number} is not a learn, forget or expire batch; see `model history`"
        )
    return _take_back(builder, lambda vote: vote.batch == batch.id, f"batch {number}", author)


def undo_votes(
    builder: ModelBuilder,
    author: Author,
    *,
    user: str | None = None,
    teacher: Teacher | None = None,
    since: float | None = None,
) -> Version:
    """Take back the votes that meet all of the conditions that are given."""
    key = None if user is None else user_key(builder.config, user)

    def is_unwanted(vote: Vote) -> bool:
        # Expiry and an earlier undo are nobody's word.
        is_anyones = not vote.expired and (vote.is_spam is not None or vote.user is not None)
        return (
            is_anyones
            and teacher in (None, vote.teacher)
            and vote.taught >= (since or 0)
            and (key is None or user_key(builder.config, vote.user or "") == key)
        )

    whose = f"user {user!r}" if user is not None else "that kind" if teacher else "that period"
    return _take_back(builder, is_unwanted, whose, author)


def _take_back(
    builder: ModelBuilder, is_unwanted: Callable[[Vote], bool], whose: str, author: Author
) -> Version:
    """Each such vote gives way to the one that it replaced, if any. All others stand."""
    journal = builder.journal
    with builder.bulk_lock():
        with journal.reading():  # Most of the time goes here, where no one has to wait for it.
            unwanted = list(filter(is_unwanted, journal.votes.current()))
        with journal.writing():
            before = {
                vote: _newest(journal, vote, lambda past: not is_unwanted(past))
                for vote in unwanted
                if vote in journal.votes.on(vote.identity)
            }
            version = journal.begin_version("undo", author)
            if not _restore(journal, before, version):
                raise UserError(f"no lesson of {whose} is in effect")
        if stored_health(journal).remedy:
            builder.reweigh()  # The lessons that made it necessary may be gone.
        builder.update()
    return journal.version(version.number) or version


def import_backup(builder: ModelBuilder, path: Path, author: Author) -> Version:
    """Replace every vote with those of a backup that `verify_backup` has accepted.

    Those of erased users are left out.
    """
    journal = builder.journal
    with builder.bulk_lock():
        with journal.writing():
            votes, lessons = {}, {}
            for record, packed in read_records(path):
                if packed is not None:
                    journal.store_document(packed)
                if isinstance(record, Vote):
                    votes[record.key] = record
                else:
                    lessons[record.identity] = record
            for erasure in erasures(journal):
                votes = {k: v for k, v in votes.items() if not erasure.covers_stored(journal, v)}
            version = journal.begin_version("import", author)
            wanted = {vote: votes.pop(vote.key, None) for vote in journal.votes.standing()}
            _restore(journal, wanted, version, lessons, added=votes.values())
            store_health(journal, remedy=None)
        if erasures(journal) and drop_unused_documents(journal):
            journal.scrub()
        builder.update()
    return journal.version(version.number) or version


def _newest(journal: Journal, vote: Vote, matches: Callable[[Vote], bool]) -> Vote | None:
    return next(filter(matches, journal.votes.past(vote.key)), None)


def _restore(
    journal: Journal,
    wanted: Mapping[Vote, Vote | None],
    version: Version,
    weighed: Mapping[bytes, Lesson] | None = None,
    added: Iterable[Vote] = (),
) -> int:
    """Make each current vote say what the wanted one says. Returns how many changed."""
    votes = [vote.written_by(version) for vote in added]
    for current, target in wanted.items():
        if target is None or target.is_spam is None:
            if current.is_spam is not None:
                # It is nobody's word, so taking back the admin's lessons does not revive it.
                votes.append(current.withdrawn(version)._replace(user=None))
        elif (current.batch, current.is_spam) != (target.batch, target.is_spam):
            votes.append(target.written_by(version))
    voting.cast(journal, votes, version, weighed)
    return len(votes)
