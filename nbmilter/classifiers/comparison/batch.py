"""Train the classifiers that need all of their lessons at once, at a bounded cost."""

from collections.abc import Sequence

from nbmilter.classifiers.comparison import substrings, weighted_substrings
from nbmilter.classifiers.comparison.naive_bayes import BernoulliBayes, MultinomialBayes
from nbmilter.classifiers.comparison.svm import LinearSvm
from nbmilter.classifiers.comparison.terms import TermReader
from nbmilter.classifiers.protocol import Arrays, Model
from nbmilter.config.schema import SUBSTRING_SETS, ClassifierSettings
from nbmilter.message.document import Example

MOST_LESSONS = 20_000
MOST_SVM_LESSONS = 5_000
"""The kernel grows with the square of this."""
MOST_CHARACTERS_SELECTED_FROM = 4_000_000
MOST_SUBSTRINGS = 50_000
_LEAST_SHARE_OF_A_CLASS = 0.05

_COUNTING: dict[str, type[MultinomialBayes | BernoulliBayes]] = {
    "multinomial": MultinomialBayes,
    "bernoulli": BernoulliBayes,
}


def train(settings: ClassifierSettings, examples: Sequence[Example]) -> Model:
    limit = MOST_SVM_LESSONS if settings.classifier == "svm" else MOST_LESSONS
    recent = _most_recent(examples, limit)
    selected = _select_substrings(settings, recent)
    if settings.classifier == "weighted":
        return weighted_substrings.train(settings, selected, recent)
    reader = TermReader(settings.features, selected)
    if settings.classifier == "svm":
        return LinearSvm.train(reader, recent)
    model = _COUNTING[settings.classifier].empty(settings, reader)
    for document, is_spam in recent:
        model.add(document, is_spam, (1,))
    return model


def restore(settings: ClassifierSettings, arrays: Arrays) -> Model:
    if settings.classifier == "weighted":
        return weighted_substrings.restore(settings, arrays)
    if settings.classifier == "svm":
        return LinearSvm.restore(settings, arrays)
    return _COUNTING[settings.classifier].restore(settings, arrays)


def _most_recent(examples: Sequence[Example], limit: int) -> list[Example]:
    """The last `limit`, and older ones of a class that has too few among those."""
    newest_first: list[Example] = []
    lacking = dict.fromkeys((True, False), int(limit * _LEAST_SHARE_OF_A_CLASS))
    for example in reversed(examples):
        if len(newest_first) < limit or lacking[example.is_spam] > 0:
            newest_first.append(example)
            lacking[example.is_spam] -= 1
        if len(newest_first) >= limit and max(lacking.values()) <= 0:
            break
    return newest_first[::-1]


def _select_substrings(settings: ClassifierSettings, examples: Sequence[Example]) -> list[str]:
    methods = [name for name in settings.features if name in SUBSTRING_SETS]
    if not methods:
        return []
    texts, characters = [], 0
    for example in reversed(examples):
        texts.append(substrings.searchable_text(example.document))
        characters += len(texts[-1])
        if characters >= MOST_CHARACTERS_SELECTED_FROM:
            break
    return substrings.select(texts, methods, settings.substrings)[:MOST_SUBSTRINGS]
