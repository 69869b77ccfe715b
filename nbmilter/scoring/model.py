"""A snapshot as it serves: a classifier for the content, and the memory for all else."""

import math
from collections.abc import Sequence

from nbmilter.classifiers import registry
from nbmilter.classifiers.protocol import Assessment, BulkModel
from nbmilter.config.schema import Thresholds
from nbmilter.message.document import Message
from nbmilter.scoring.case import Case
from nbmilter.scoring.memory import Memory, classifier_arrays
from nbmilter.scoring.score import Score, score
from nbmilter.store.snapshot import Snapshot

_USUAL_THRESHOLDS = Thresholds()


class ServedModel:
    def __init__(self, snapshot: Snapshot) -> None:
        self.info = info = snapshot.info
        self.memory = Memory(snapshot.arrays)
        self._classifier = registry.restore(
            info.recipe.settings, classifier_arrays(snapshot.arrays)
        )

    def assess(self, message: Message) -> Score:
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
