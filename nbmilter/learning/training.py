"""Lessons are weighed in order, on one core. The others find the features of those to come."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from nbmilter import parallel
from nbmilter.classifiers import registry
from nbmilter.classifiers.protocol import Model
from nbmilter.config.schema import ClassifierSettings
from nbmilter.message.document import Document, Example
from nbmilter.store.records import Text


def prepared_documents(
    settings: ClassifierSettings, documents: Iterable[Document]
) -> Iterator[Document]:
    prepare = registry.preparation(settings)
    if prepare is None:
        return iter(documents)
    return parallel.map_each(prepare, documents, lambda document: len(document.text))


def prepared_texts(settings: ClassifierSettings, packed: Iterable[bytes]) -> Iterator[Text]:
    return parallel.map_in_batches(partial(_texts, settings), packed, len)


def _texts(settings: ClassifierSettings, packed: list[bytes]) -> list[Text]:
    texts = list(map(Text, packed))
    if prepare := registry.preparation(settings):
        for text in texts:
            text.document = prepare(text.document)
    return texts


def train(settings: ClassifierSettings, examples: Sequence[Example]) -> Model:
    """As `registry.train`, on all cores."""
    learner = registry.empty_learner(settings)
    if learner is None:
        return registry.train(settings, examples)
    for_documents, for_labels = itertools.tee(examples)
    documents = prepared_documents(settings, (example.document for example in for_documents))
    for document, example in zip(documents, for_labels, strict=True):
        learner.learn(document, example.is_spam)
    return learner
