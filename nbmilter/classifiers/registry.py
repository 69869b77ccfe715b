"""From settings to a classifier. Each is imported only when chosen, so `scan` starts quickly."""

import importlib.util
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from nbmilter.classifiers.protocol import Arrays, Learner, Model
from nbmilter.config.schema import SUBSTRING_SETS, ClassifierSettings
from nbmilter.errors import UserError
from nbmilter.message.document import Document, Example

_REVISION = 2
"""Raise it when any classifier but the weighted one would score the same lessons differently."""


def revision(settings: ClassifierSettings) -> int:
    """Changes whenever a stored model of these settings has to be rebuilt."""
    from nbmilter.classifiers.weighted import REVISION

    return REVISION if _is_plain_weighted(settings) else REVISION + 1000 * _REVISION


def _is_plain_weighted(settings: ClassifierSettings) -> bool:
    return settings.classifier == "weighted" and learns_singly(settings)


def preparation(settings: ClassifierSettings) -> Callable[[Document], Document] | None:
    """What can be done to a document, without the model, to make it quicker to score and learn."""
    from nbmilter.classifiers.features import hashed

    return partial(hashed, kinds=settings.features) if _is_plain_weighted(settings) else None


def check_available(settings: ClassifierSettings) -> None:
    if settings.classifier == "svm" and importlib.util.find_spec("sklearn") is None:
        raise UserError("the svm classifier needs scikit-learn: pip install 'nbmilter[svm]'")


def learns_singly(settings: ClassifierSettings) -> bool:
    """Substrings are selected from, and an SVM is fitted to, all of the lessons at once."""
    return settings.classifier != "svm" and not set(settings.features) & set(SUBSTRING_SETS)


def empty_learner(settings: ClassifierSettings) -> Learner | None:
    """None if the classifier cannot learn one message at a time."""
    if not learns_singly(settings):
        return None
    if settings.classifier == "weighted":
        from nbmilter.classifiers.weighted import WeightedBayes

        return WeightedBayes.empty(settings.features)
    return _textbook_bayes(settings).empty(settings)


def train(settings: ClassifierSettings, examples: Sequence[Example]) -> Model:
    """`examples` are in replay order. A slow classifier uses only the last ones."""
    check_available(settings)
    learner = empty_learner(settings)
    if learner is None:
        from nbmilter.classifiers.comparison import batch

        return batch.train(settings, examples)
    for document, is_spam in examples:
        learner.learn(document, is_spam)
    return learner


def restore(settings: ClassifierSettings, arrays: Arrays) -> Model:
    if learns_singly(settings):
        return restore_learner(settings, arrays)
    from nbmilter.classifiers.comparison import batch

    return batch.restore(settings, arrays)


def restore_learner(settings: ClassifierSettings, arrays: Arrays) -> Learner:
    """For a classifier that learns singly. It changes `arrays` as it learns."""
    if settings.classifier == "weighted":
        from nbmilter.classifiers.weighted import WeightedBayes

        return WeightedBayes.restore(settings.features, arrays)
    return _textbook_bayes(settings).restore(settings, arrays)


class _LearnerClass(Protocol):
    def empty(self, settings: ClassifierSettings) -> Learner: ...

    def restore(self, settings: ClassifierSettings, arrays: Arrays) -> Learner: ...


def _textbook_bayes(settings: ClassifierSettings) -> _LearnerClass:
    from nbmilter.classifiers.comparison.gaussian import GaussianBayes
    from nbmilter.classifiers.comparison.naive_bayes import BernoulliBayes, MultinomialBayes

    classes: dict[str, _LearnerClass] = {
        "multinomial": MultinomialBayes,
        "bernoulli": BernoulliBayes,
        "gaussian": GaussianBayes,
    }
    return classes[settings.classifier]
