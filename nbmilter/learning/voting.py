"""From the votes on a message to the site's lesson, whatever order they came in.

The admin decides, else the users, else a trap, else the filter itself. Where users disagree and no
side has a clear majority, it is a matter of taste, and the site learns nothing.
"""

from collections.abc import Iterable, Mapping, Sequence

from nbmilter.store.journal import Journal
from nbmilter.store.records import TEACHERS, Lesson, Version, Vote

MOST_BACKERS = 3
"""More users who agree change nothing."""
_CLEAR_MAJORITY = 3
"""Times as many votes as the other side has."""


def lesson_from(votes: Iterable[Vote]) -> Lesson | None:
    """It has no weights yet."""
    standing = [vote for vote in votes if vote.is_spam is not None and not vote.is_choice]
    if not standing:
        return None
    teacher = min((vote.teacher for vote in standing), key=TEACHERS.index)
    deciding = _majority([vote for vote in standing if vote.teacher == teacher])
    if not deciding:
        return None
    # A vote that is not recorded yet has no batch, and comes last.
    deciding.sort(key=lambda vote: (not vote.batch, vote.batch, vote.name))
    backers = deciding[:MOST_BACKERS]
    shared = {name: getattr(backers[-1], name) for name in Lesson._fields if name in Vote._fields}
    names = tuple(vote.name for vote in backers if teacher == "user")
    return Lesson(weighings={}, revision=backers[-1].stamp, backers=names, **shared)


def _majority(votes: Sequence[Vote]) -> list[Vote]:
    """Mail that merely lies in a folder counts half as much as what someone filed."""
    counts = {True: 0, False: 0}
    for vote in votes:
        counts[bool(vote.is_spam)] += 2 if vote.is_move or vote.is_single else 1
    return [
        vote
        for vote in votes
        if counts[bool(vote.is_spam)] >= _CLEAR_MAJORITY * counts[not vote.is_spam]
    ]


def decide_disputes(journal: Journal) -> None:
    """Release 0.2.0 learned nothing from a message on which any two users disagreed."""
    with journal.writing():
        lessons = (lesson_from(journal.votes.on(each)) for each in journal.votes.disputed())
        news = {
            e.identity: e for e in lessons if e and not _is_held(e, journal.current(e.identity))
        }
        if news and (latest := journal.version(journal.head().version)):
            cast(journal, [], latest, news)


def votes_after(journal: Journal, votes: Iterable[Vote]) -> dict[bytes, list[Vote]]:
    """For each message among these votes, all votes that it would have once they are cast."""
    found: dict[bytes, dict[object, Vote]] = {}
    for vote in votes:
        if vote.identity not in found:
            found[vote.identity] = {each.key: each for each in journal.votes.on(vote.identity)}
        found[vote.identity][vote.key] = vote
    return {identity: list(by_key.values()) for identity, by_key in found.items()}


def new_lessons(journal: Journal, votes: Iterable[Vote]) -> list[Lesson]:
    """The lessons that casting these votes would add or change."""
    lessons = filter(None, map(lesson_from, votes_after(journal, votes).values()))
    return [each for each in lessons if not _is_held(each, journal.current(each.identity))]


def cast(
    journal: Journal,
    votes: Sequence[Vote],
    version: Version,
    weighed: Mapping[bytes, Lesson] | None = None,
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
            lesson = wanted._replace(weighings=same.weighings, version=version.number)
            journal.append([lesson._replace(revision=same.revision if is_adopted else revision)])


def _is_held(lesson: Lesson, current: Lesson | None) -> bool:
    return current is not None and current.is_same_lesson(lesson)
