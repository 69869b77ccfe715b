"""A model as it serves: a classifier for the content, and a memory for all else.

Lessons add to the memory, and are taken back exactly. What follows from users' votes is read from
the journal. Each step's own module says which facts it needs.
"""

import math
from collections.abc import Sequence

from nbmilter.classifiers import registry
from nbmilter.classifiers.protocol import Arrays, Assessment, BulkModel
from nbmilter.config.schema import Thresholds
from nbmilter.message.document import Message
from nbmilter.scoring import copies, history, identity, orders, taste
from nbmilter.scoring.case import Case
from nbmilter.scoring.copies import Reporters
from nbmilter.scoring.facts import Facts, Multiset
from nbmilter.scoring.parameters import PARAMETERS
from nbmilter.scoring.score import Score, score
from nbmilter.store import filings
from nbmilter.store.journal import Journal
from nbmilter.store.records import Lesson, Text, Weighing
from nbmilter.store.snapshot import Snapshot

_USUAL_THRESHOLDS = Thresholds()


class Memory:
    def __init__(self, arrays: Arrays | None = None) -> None:
        """Given a snapshot's arrays, it carries that on."""
        self.facts = Facts("facts", arrays or {})
        self.reports = Multiset("reported_phrases", arrays or {})
        self._is_new = arrays is None

    def note(self, lesson: Lesson, text: Text, weighing: Weighing, by: int) -> None:
        """Add a lesson with +1. With -1 and the same weighing, take it back."""
        is_spam, sender, facts = bool(lesson.is_spam), text.sender, []
        if lesson.teacher != "auto":
            facts.append(orders.fact_of_lesson(lesson.identity, is_spam))
        if _speaks_for_sender(lesson, weighing):
            facts += history.facts_of(sender, is_spam, may_be_a_slip=_is_lone_report(lesson))
        if sender.address and not is_spam:
            facts += identity.facts_of_ham(sender, lesson.teacher)
            facts += taste.facts_of_admins_ham(sender) if lesson.teacher == "admin" else ()
            facts += copies.facts_of_ham(text.document, sender) if lesson.teacher != "auto" else ()
        self.facts.note(facts, by)
        if weighing.is_report:
            self.reports.add(copies.report_numbers(lesson, text.document), by)

    def follow_votes(self, journal: Journal, position: int) -> None:
        """Take in the users' votes after a position. Call it inside a transaction."""
        if self._is_new:
            for vote in journal.votes.of_users():
                self.facts.note(orders.facts_of_vote(*vote), +1)
            for pile, moves, kept in filings.piles_with_moves(journal.sql):
                self.facts.note(((pile, each) for each in taste.conclusions(moves, kept)), +1)
            self._is_new = False
            return
        for votes, by in zip(journal.votes.of_users_since(position), (-1, +1), strict=True):
            for each in votes:
                self.facts.note(orders.facts_of_vote(each.identity, each.name, each.is_spam), by)
        for pile, moves, kept in filings.piles_changed_since(journal.sql, position):
            self.facts.replace(pile, taste.conclusions(moves, kept))

    def reporters(self, text: Text) -> Reporters:
        return copies.reporters_of(self.reports, self.facts, text.document, text.sender)

    def history(self, text: Text) -> float:
        """The log-odds that the lessons from its sender add to a message's content."""
        return history.weight_in(history.signs_of(self.facts, text.sender))

    def arrays(self) -> Arrays:
        return {**self.facts.arrays(), **self.reports.arrays()}

    def changes(self) -> dict[str, tuple[list[int], list[int]]] | None:
        """For a patch. None if it is time for a whole snapshot."""
        facts, reports = self.facts.changes(), self.reports.changes()
        return None if facts is None or reports is None else facts | reports


def classifier_arrays(arrays: Arrays) -> Arrays:
    """Those of a snapshot's arrays that are not the memory's."""
    own = Memory().arrays()
    return {name: each for name, each in arrays.items() if name not in own}


def is_subscription(text: Text) -> bool:
    return taste.is_newsletter(text.sender, text.document)


def _speaks_for_sender(lesson: Lesson, weighing: Weighing) -> bool:
    if lesson.teacher == "auto":
        return not lesson.is_spam  # One false positive must not cause the next.
    # With little spam taught, the model doubts nothing. A person's name must not pay for that.
    if _is_lone_report(lesson) and weighing.log_odds_before < -PARAMETERS.one_persons_word:
        return False
    return not weighing.is_doubted


def _is_lone_report(lesson: Lesson) -> bool:
    return bool(lesson.is_spam) and lesson.is_single and len(lesson.backers) == 1


class ServedModel:
    def __init__(self, snapshot: Snapshot) -> None:
        self.info = info = snapshot.info
        self.memory = Memory(snapshot.arrays)
        self._classifier = registry.restore(
            info.recipe.settings, classifier_arrays(snapshot.arrays)
        )

    def site_score(self, message: Message) -> Score:
        """For no recipient, and with no configuration."""
        case = Case(message, self.memory.facts, self.memory.reports)
        return score(case, self.content(message), _USUAL_THRESHOLDS)

    def content(self, message: Message) -> Assessment:
        return self._checked(self._classifier.assess(message.document))

    def contents(self, messages: Sequence[Message]) -> list[Assessment]:
        if not isinstance(self._classifier, BulkModel):
            return list(map(self.content, messages))
        documents = [message.document for message in messages]
        return list(map(self._checked, self._classifier.assess_all(documents)))

    def _checked(self, content: Assessment) -> Assessment:
        if not math.isfinite(content.log_odds):
            raise ArithmeticError("the model gave no finite score")
        return content
