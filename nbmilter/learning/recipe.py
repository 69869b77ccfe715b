"""Which model a site should have, and the models that need no weights from the journal."""

import dataclasses
import hashlib
import json
import math
import time
from collections.abc import Sequence
from typing import overload

from nbmilter.classifiers import registry
from nbmilter.classifiers.protocol import Learner
from nbmilter.classifiers.weighted import DEFAULT_FEATURES, WeightedBayes
from nbmilter.config.schema import ClassifierSettings, ModelSettings
from nbmilter.learning.training import training_order
from nbmilter.message.document import Example
from nbmilter.scoring.model import Memory
from nbmilter.store.journal import Head, Journal
from nbmilter.store.model_info import ModelInfo, Recipe, stored_health
from nbmilter.store.records import Lesson, Weighing
from nbmilter.store.snapshot import Snapshot
from nbmilter.store.starter import STARTER_REVISION, load_starter

DEFAULT_SETTINGS = ClassifierSettings("weighted", DEFAULT_FEATURES)
_WEIGHING_REVISION = 3
"""Raise it when lessons would get other weights, so that every site rebuilds its model."""
_MOST_STEPS_OF_FADING = 50
"""Each takes a rebuild."""


def own_recipe(settings: ClassifierSettings) -> Recipe:
    names = [field.name for field in dataclasses.fields(ClassifierSettings)]
    plain = ClassifierSettings(**{name: getattr(settings, name) for name in names})
    revisions = registry.revision(plain), _WEIGHING_REVISION
    described = json.dumps([dataclasses.asdict(plain), *revisions], sort_keys=True)
    return Recipe(plain, 0, hashlib.sha256(described.encode()).hexdigest()[:8])


def starter_recipe(share: float = 1.0) -> Recipe:
    scheme = f"starter{STARTER_REVISION}_{own_recipe(DEFAULT_SETTINGS).scheme}_{share}"
    return Recipe(DEFAULT_SETTINGS, share, scheme)


def choose_recipe(settings: ModelSettings, spam_lessons: int, ham_lessons: int) -> Recipe:
    """The starter fades with each lesson of the scarcer class, so that no one lesson ends it."""
    lacking = settings.min_messages - min(spam_lessons, ham_lessons)
    if lacking <= 0:
        return own_recipe(settings)
    steps = min(settings.min_messages, _MOST_STEPS_OF_FADING)
    step = math.ceil(steps * lacking / settings.min_messages)
    return starter_recipe(round((step / steps) ** 2, 6))


def stopgap_recipe(wanted: Recipe) -> Recipe:
    """For a model of a sample of the lessons, which serves while the whole one is built."""
    base = wanted if wanted.on_starter else own_recipe(DEFAULT_SETTINGS)
    return dataclasses.replace(base, scheme=f"{base.scheme}_sample")


def is_current(recipe: Recipe) -> bool:
    """False if it was made by code that extracts, weighs or scores differently."""
    return recipe == _as_of_now(recipe)


def is_servable(recipe: Recipe) -> bool:
    return recipe in (_as_of_now(recipe), stopgap_recipe(_as_of_now(recipe)))


def _as_of_now(recipe: Recipe) -> Recipe:
    share = recipe.starter_share
    return starter_recipe(share) if share else own_recipe(recipe.settings)


def fresh_learner(recipe: Recipe) -> Learner:
    """For a classifier that learns one message at a time."""
    if recipe.on_starter:
        return registry.restore_learner(recipe.settings, load_starter(recipe.starter_share))
    learner = registry.empty_learner(recipe.settings)
    assert learner is not None
    return learner


def starter_info() -> ModelInfo:
    return ModelInfo(starter_recipe(), Head(), created=0.0)


def starter_snapshot() -> Snapshot:
    arrays = {**load_starter(), **Memory().arrays()}
    return Snapshot(starter_info(), arrays, WeightedBayes.learning_only)


def model_info(journal: Journal, recipe: Recipe) -> ModelInfo:
    """Describes a model that holds the whole journal. Call it inside a transaction."""
    spam, ham = journal.counts()
    return ModelInfo(
        recipe,
        journal.head(),
        time.time(),
        spam,
        ham,
        journal.fact("false_positives", 0),
        journal.fact("false_negatives", 0),
        journal.votes_cast(),
        journal.doubted(),
        stored_health(journal),
    )


def retrained_snapshot(journal: Journal, recipe: Recipe) -> Snapshot:
    memory = Memory()
    with journal.reading():
        info = model_info(journal, recipe)
        lessons = training_order(recipe.settings, journal.lessons())
        model = registry.train(recipe.settings, StoredExamples(journal, lessons))
        memory.follow_votes(journal, 0)
        for lesson in lessons:
            memory.note(lesson, journal.text(lesson), Weighing(0.0, (), 0), +1)
    return Snapshot(info, {**model.arrays(), **memory.arrays()}, WeightedBayes.learning_only)


class StoredExamples(Sequence[Example]):
    """Reads each lesson's text when it is needed, so that memory does not grow with the journal."""

    def __init__(self, journal: Journal, lessons: Sequence[Lesson]) -> None:
        self._journal = journal
        self._lessons = lessons

    def __len__(self) -> int:
        return len(self._lessons)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> "StoredExamples": ...
    def __getitem__(self, index: int | slice) -> "Example | StoredExamples":
        if isinstance(index, slice):
            return StoredExamples(self._journal, self._lessons[index])
        lesson = self._lessons[index]
        return Example(self._journal.document(lesson), bool(lesson.is_spam))
