"""A classifier together with all else that a model keeps of its lessons. No I/O."""

from nbmilter.classifiers.protocol import Credit, GuardedLearner, Learner
from nbmilter.learning.credit import Judge, Ruling, is_personal
from nbmilter.scoring.memory import Memory, Reporters, is_subscription
from nbmilter.store.records import Entry, Weighing
from nbmilter.store.snapshot import ModelInfo, Snapshot
from nbmilter.store.texts import Text

_SHARE_OF_TASTE = 0.2


class Pupil:
    """What `learn` or `add` did, `subtract` takes back exactly."""

    def __init__(self, learner: Learner, judge: Judge) -> None:
        self.learner = learner
        self.judge = judge
        self.memory = Memory()
        self.known = {True: 0, False: 0}
        self._guarded = learner if isinstance(learner, GuardedLearner) else None

    def learn(self, lesson: Entry, text: Text, generation_size: int = 0) -> Weighing:
        document, is_spam, ruling = text.document, bool(lesson.is_spam), Ruling(Credit())
        history = self.memory.history(text)

        def credit_at(log_odds: float) -> Credit:
            nonlocal ruling
            reporters = self.memory.reporters(text) if is_personal(lesson) else Reporters()
            ruling = self.judge.rule(lesson, log_odds + history, self.known, reporters)
            if lesson.is_move and reporters.agreeing_with(lesson) == 1 and is_subscription(text):
                # The move settles the sender for its user, and should hardly change it for others.
                return ruling.credit._replace(share=ruling.credit.share * _SHARE_OF_TASTE)
            return ruling.credit

        if self._guarded:
            before, weight = self._guarded.learn_on_credit(document, is_spam, credit_at)
        else:
            before, weight = self.learner.learn(document, is_spam)
        belief = round(ruling.belief, 3)
        weighing = Weighing(before + history, weight, generation_size, belief, ruling.is_report)
        self._note(lesson, text, weighing, +1)
        return weighing

    def add(self, lesson: Entry, text: Text, weighing: Weighing) -> None:
        self.learner.add(text.document, bool(lesson.is_spam), weighing.weight)
        self._note(lesson, text, weighing, +1)

    def subtract(self, lesson: Entry, text: Text, weighing: Weighing) -> None:
        self.learner.subtract(text.document, bool(lesson.is_spam), weighing.weight)
        self._note(lesson, text, weighing, -1)

    def snapshot(self, info: ModelInfo) -> Snapshot:
        arrays = {**self.learner.arrays(), **self.memory.arrays()}
        if self._guarded:
            return Snapshot(info, arrays, self._guarded.learning_only)
        return Snapshot(info, arrays)

    def _note(self, lesson: Entry, text: Text, weighing: Weighing, by: int) -> None:
        self.known[bool(lesson.is_spam)] += by
        self.memory.note(lesson, text, weighing, by)
