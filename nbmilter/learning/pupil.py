"""A classifier together with all else that a model keeps of its lessons. No I/O."""

from nbmilter.classifiers.mailings import (
    Reporters,
    Saying,
    report_numbers,
    reporters_of,
    teacher_number,
)
from nbmilter.classifiers.protocol import Credit, GuardedLearner, Learner
from nbmilter.features.sketch import sketch_of
from nbmilter.learning.credit import Judge, Ruling, is_personal
from nbmilter.mail.document import Document
from nbmilter.senders.moves import is_a_matter_of_taste
from nbmilter.store.members import REPORTS, Members
from nbmilter.store.records import Entry, Weighing
from nbmilter.store.snapshot import ModelInfo, Snapshot
from nbmilter.store.texts import Text

_SHARE_OF_TASTE = 0.2


class Pupil:
    """What `learn` or `add` did, `subtract` takes back exactly."""

    def __init__(self, learner: Learner, judge: Judge) -> None:
        self.learner = learner
        self.judge = judge
        self.members = Members()
        self.known = {True: 0, False: 0}
        self._guarded = learner if isinstance(learner, GuardedLearner) else None

    def learn(self, lesson: Entry, text: Text, generation_size: int = 0) -> Weighing:
        document, is_spam, ruling = text.document, bool(lesson.is_spam), Ruling(Credit())

        def credit_at(log_odds: float) -> Credit:
            nonlocal ruling
            reporters = self._reporters(document) if is_personal(lesson) else Reporters()
            ruling = self.judge.rule(lesson, log_odds, self.known, reporters)
            is_alone = lesson.is_move and _has_one_backer(lesson, reporters)
            return _for_one_users_move(ruling.credit, is_spam, text) if is_alone else ruling.credit

        if self._guarded:
            before, weight = self._guarded.learn_on_credit(document, is_spam, credit_at)
        else:
            before, weight = self.learner.learn(document, is_spam)
        belief = round(ruling.belief, 3)
        weighing = Weighing(before, weight, generation_size, belief, ruling.is_report)
        self._note(lesson, text, weighing, +1)
        return weighing

    def add(self, lesson: Entry, text: Text, weighing: Weighing) -> None:
        self.learner.add(text.document, bool(lesson.is_spam), weighing.weight)
        self._note(lesson, text, weighing, +1)

    def subtract(self, lesson: Entry, text: Text, weighing: Weighing) -> None:
        self.learner.subtract(text.document, bool(lesson.is_spam), weighing.weight)
        self._note(lesson, text, weighing, -1)

    def snapshot(self, info: ModelInfo) -> Snapshot:
        arrays = {**self.learner.arrays(), **self.members.arrays()}
        if self._guarded:
            return Snapshot(info, arrays, self._guarded.learning_only)
        return Snapshot(info, arrays)

    def _reporters(self, document: Document) -> Reporters:
        reports = self.members.array(REPORTS)
        return reporters_of(sketch_of(document), reports) if len(reports) else Reporters()

    def _note(self, lesson: Entry, text: Text, weighing: Weighing, by: int) -> None:
        is_spam = bool(lesson.is_spam)
        self.known[is_spam] += by
        self.members.note_lesson(lesson, by)
        self.members.note_sender(lesson, text, by)
        if weighing.is_report:
            spam: Saying = "the admin's spam" if lesson.teacher == "admin" else "spam"
            sketch = sketch_of(text.document)
            for name in lesson.backers or ("",):
                numbers = report_numbers(sketch, lesson.identity, name, spam if is_spam else "ham")
                self.members.change(REPORTS, numbers, by)


def _has_one_backer(lesson: Entry, reporters: Reporters) -> bool:
    agreeing = reporters.spam if lesson.is_spam else reporters.ham
    return len(agreeing | set(map(teacher_number, lesson.backers))) == 1


def _for_one_users_move(credit: Credit, is_spam: bool, text: Text) -> Credit:
    """The move settles the sender for its user, and should hardly change it for the others."""
    if is_a_matter_of_taste(text.origin, text.document):
        return credit._replace(share=credit.share * _SHARE_OF_TASTE, speaks_for_sender=False)
    return credit._replace(speaks_for_sender=False) if is_spam else credit
