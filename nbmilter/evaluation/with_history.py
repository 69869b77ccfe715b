"""A classifier with the history of senders, as the daemon serves it."""

from nbmilter.classifiers.protocol import Assessment, Model
from nbmilter.config.schema import ClassifierSettings, Thresholds
from nbmilter.evaluation.samples import Sample
from nbmilter.scoring import history
from nbmilter.scoring.facts import Facts
from nbmilter.scoring.score import weigh

_THRESHOLDS = Thresholds()


class SenderHistory:
    """The comparison methods are measured as published, so they get none."""

    def __init__(self, settings: ClassifierSettings) -> None:
        self._is_wanted = settings.classifier == "weighted"
        self._facts = Facts("history", {})

    def note(self, sample: Sample) -> None:
        if self._is_wanted:
            self._facts.note(history.facts_of(sample.sender, sample.is_spam), +1)

    def assess(self, model: Model, sample: Sample) -> Assessment:
        signs = history.signs_of(self._facts, sample.sender)
        score = weigh(signs, model.assess(sample.document), _THRESHOLDS)
        return Assessment(score.log_odds, score.evidence)
