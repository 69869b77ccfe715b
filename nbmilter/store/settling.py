"""From the votes on a message to the site's lesson, whatever order they came in.

The admin decides, else the users if they agree, else a trap, else the filter itself. Where users
disagree it is a matter of taste, and the site learns nothing.
"""

from collections.abc import Iterable, Mapping, Sequence

from nbmilter.store.journal import Journal
from nbmilter.store.records import TEACHERS, Entry, Version, Vote

MOST_BACKERS = 3
"""More users who agree change nothing."""


def lesson_from(votes: Iterable[Vote]) -> Entry | None:
    """It has no weights yet."""
    standing = [vote for vote in votes if vote.is_spam is not None and not vote.is_choice]
    if not standing:
        return None
    teacher = min((vote.teacher for vote in standing), key=TEACHERS.index)
    deciding = [vote for vote in standing if vote.teacher == teacher]
    if is_disputed(deciding):
        return None
    # A vote that is not recorded yet has no batch, and comes last.
    deciding.sort(key=lambda vote: (not vote.batch, vote.batch, vote.name))
    backers = deciding[:MOST_BACKERS]
    shared = {name: getattr(backers[-1], name) for name in Entry._fields if name in Vote._fields}
    names = tuple(vote.name for vote in backers if teacher == "user")
    return Entry(weighings={}, revision=backers[-1].stamp, backers=names, **shared)


def is_disputed(votes: Iterable[Vote]) -> bool:
    return {vote.is_spam for vote in votes} >= {True, False}


def votes_after(journal: Journal, votes: Iterable[Vote]) -> dict[bytes, list[Vote]]:
    """For each message among these votes, all votes that it would have once they are cast."""
    found: dict[bytes, dict[object, Vote]] = {}
    for vote in votes:
        if vote.identity not in found:
            found[vote.identity] = {each.key: each for each in journal.votes.on(vote.identity)}
        found[vote.identity][vote.key] = vote
    return {identity: list(by_key.values()) for identity, by_key in found.items()}


def new_lessons(journal: Journal, votes: Iterable[Vote]) -> list[Entry]:
    """The lessons that casting these votes would add or change."""
    lessons = filter(None, map(lesson_from, votes_after(journal, votes).values()))
    return [each for each in lessons if not _is_held(each, journal.current(each.identity))]


def cast(
    journal: Journal,
    votes: Sequence[Vote],
    version: Version,
    weighed: Mapping[bytes, Entry] | None = None,
    *,
    adopts_revisions: bool = False,
) -> None:
    """Append votes and the lessons that follow.

    `weighed` offers weights, by message, for any lesson that turns out to be the same. Otherwise
    a lesson that returns gets the weights it had, and a new one is left for the model to weigh.
    Weights count as newly chosen, unless they are another server's, whose revision is adopted.
    """
    weighed = weighed or {}
    journal.votes.append(votes)
    revision = journal.new_stamp()
    for identity in dict.fromkeys([*(vote.identity for vote in votes), *weighed]):
        wanted, past = lesson_from(journal.votes.on(identity)), journal.past(identity)
        if wanted is None:
            if past and past[0].is_spam is not None:
                journal.append([past[0].tombstone(version)._replace(revision=revision)])
            continue
        offers = [weighed[identity], *past] if identity in weighed else past
        same = next((each for each in offers if each.is_same_lesson(wanted)), wanted)
        is_adopted = adopts_revisions and same is weighed.get(identity)
        is_unchanged = past and _is_held(wanted, past[0]) and past[0].weighings == same.weighings
        if is_adopted or not is_unchanged:
            entry = wanted._replace(weighings=same.weighings, version=version.number)
            journal.append([entry._replace(revision=same.revision if is_adopted else revision)])


def _is_held(lesson: Entry, current: Entry | None) -> bool:
    return current is not None and current.is_same_lesson(lesson)
