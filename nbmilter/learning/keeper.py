"""Keeps the published snapshot in step with the journal.

Two locks are involved. The model lock is held briefly, to publish. The bulk lock is held for the
whole of a slow job. A single correction takes only the first, so it never waits for a re-weighting.
"""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Sequence

from nbmilter.classifiers import registry
from nbmilter.config.schema import Config, ModelSettings
from nbmilter.learning.draft import Draft, recorded_votes
from nbmilter.learning.progress import Progress, silent
from nbmilter.learning.recipe import (
    choose_recipe,
    fresh_learner,
    model_info,
    own_recipe,
    retrained_snapshot,
    starter_recipe,
    starter_snapshot,
)
from nbmilter.store import settling
from nbmilter.store.files import daemon_is_running, locked
from nbmilter.store.health import stored_health
from nbmilter.store.journal import Author, Change, Journal
from nbmilter.store.patches import Patch
from nbmilter.store.records import NOT_ITSELF, PEOPLE, Entry, VersionKind
from nbmilter.store.snapshot import (
    SNAPSHOT_NAME,
    ModelInfo,
    Recipe,
    Snapshot,
    SnapshotError,
    load_snapshot,
)
from nbmilter.store.snapshot_file import SnapshotFile

LARGE_BATCH = 20
_LARGE_SHARE = 0.05
_DRIFTED_SHARE = 0.2
"""A re-weighting then costs each new lesson as much as learning five."""
_MOST_QUICK_CHANGES = 5000
_AUTOMATIC = Author("automatic")


def is_large(changed: int, lessons: int) -> bool:
    """Whether a batch of so many calls for a re-weighting."""
    return changed >= max(LARGE_BATCH, _LARGE_SHARE * lessons)


class Keeper:
    """The snapshots that it returns share their arrays with those that it returns later."""

    def __init__(
        self,
        config: Config,
        journal: Journal,
        progress: Progress = silent,
        file: SnapshotFile | None = None,
    ) -> None:
        """A `file` that outlives the keeper saves the next one from reading the model again."""
        self.config = config
        self.journal = journal
        self.progress = progress
        self._file = file or SnapshotFile(config.state_dir / SNAPSHOT_NAME)
        self._holds_bulk_lock = False

    @contextlib.contextmanager
    def bulk_lock(self) -> Iterator[None]:
        if self._holds_bulk_lock:
            yield
            return
        with locked(self.config.state_dir / "bulk.lock"):
            self._holds_bulk_lock = True
            try:
                yield
            finally:
                self._holds_bulk_lock = False

    @contextlib.contextmanager
    def _model_lock(self) -> Iterator[None]:
        with locked(self.config.state_dir / "model.lock"):
            try:
                yield
            except BaseException:
                self._file.forget()  # A draft may have changed it halfway.
                raise

    def wanted_recipe(self) -> Recipe:
        return choose_recipe(self.config.model, *self.journal.counts(NOT_ITSELF))

    def published(self) -> Snapshot | None:
        """The snapshot, if it is sound, and this journal and this code can carry it on."""
        with contextlib.suppress(FileNotFoundError, SnapshotError):
            return self._if_usable(load_snapshot(self._file.path))
        return None

    def held(self) -> Snapshot | None:
        """The same, kept in memory for the changes to come."""
        with contextlib.suppress(FileNotFoundError, SnapshotError):
            return self._if_usable(self._file.refresh())
        return None

    def _if_usable(self, snapshot: Snapshot) -> Snapshot | None:
        usable = is_servable(snapshot) and self.journal.continues(snapshot.info.head)
        return snapshot if usable else None

    def update(self) -> Snapshot:
        """Bring the snapshot up to date, however long that takes."""
        if snapshot := self.catch_up(self.wanted_recipe()):
            return snapshot
        with self.bulk_lock():
            return self.catch_up(self.wanted_recipe()) or self._build()

    def catch_up(self, required: Recipe | None = None) -> Snapshot | None:
        """Add the latest changes to the published model. None if that cannot be done quickly."""
        with self._model_lock():
            base = self.held()
            if base is None or required not in (None, base.info.recipe):
                return None
            head = self.journal.head()
            if head == base.info.head:
                return self._with_latest_health(base)
            is_far_behind = head.position - base.info.head.position > _MOST_QUICK_CHANGES
            if is_far_behind or not registry.learns_singly(base.info.recipe.settings):
                return None
            draft = Draft.continuing(self.journal, base, in_place=True)
            draft.advance(self.progress)
            with self.journal.writing():
                info = draft.commit(None)
            patch = draft.patch(info)
            return self._file.append(patch) if patch else self._file.publish(draft.snapshot(info))

    def _with_latest_health(self, base: Snapshot) -> Snapshot:
        health = stored_health(self.journal)
        if health == base.info.health:
            return base
        return self._file.append(Patch(dataclasses.replace(base.info, health=health), {}, {}))

    def reweigh(self, author: Author = _AUTOMATIC) -> Snapshot:
        with self.bulk_lock():
            return self._build(author=author, anew=True)

    def add_batch(self, batch: Sequence[Entry], author: Author) -> Snapshot:
        """Record and publish many votes as one version. The caller holds the bulk lock."""
        if not is_large(len(batch), sum(self.journal.counts())):
            base = self.update()
            if registry.learns_singly(base.info.recipe.settings):
                self._extend(base, batch, author)
                return self.update()
        self._build(batch, author, anew=True)
        return self.update()

    def drift(self) -> int:
        """People's lessons that were added or removed since the last re-weighting."""
        return self.journal.drift(self.wanted_recipe().scheme)

    def has_drifted(self) -> bool:
        return self.drift() >= max(LARGE_BATCH, _DRIFTED_SHARE * sum(self.journal.counts(PEOPLE)))

    def reweigh_if_drifted(self) -> None:
        with self.bulk_lock():
            if self.has_drifted():
                self.reweigh()

    def has_the_sites_settings(self) -> bool:
        """False with a config file that would make another model than the site's last."""
        last: str = self.journal.fact("model_settings", _described(ModelSettings()))
        return _described(self.config.model) == last

    def preview(self) -> Snapshot:
        """The model that these settings would make. Nothing is written."""
        recipe, draft, _ = self._drafted((), anew=False)
        if draft is None:
            return retrained_snapshot(self.journal, recipe)
        draft.advance()
        return draft.snapshot(model_info(self.journal, recipe))

    def _extend(self, base: Snapshot, batch: Sequence[Entry], author: Author) -> None:
        draft, position = Draft.continuing(self.journal, base), base.info.head.position
        changes = [
            Change(self.journal.entry_at(lesson.identity, position), lesson)
            for lesson in settling.new_lessons(self.journal, map(Entry.as_vote, batch))
        ]
        draft.apply(changes, self.progress)
        self._publish(draft, "learn", author, batch)

    def _build(
        self, batch: Sequence[Entry] = (), author: Author = _AUTOMATIC, *, anew: bool = False
    ) -> Snapshot:
        recipe, draft, is_replayed = self._drafted(batch, anew=anew)
        if draft is None:
            return self._retrain(recipe, batch, author)
        kind: VersionKind | None = "learn" if batch else "rebuild" if is_replayed else None
        return self._publish(draft, kind, author, batch)

    def _drafted(self, batch: Sequence[Entry], *, anew: bool) -> tuple[Recipe, Draft | None, bool]:
        """A model of all lessons, unless its classifier retrains, and whether all were weighed."""
        with self.journal.reading():
            position = self.journal.head().position
            added = settling.new_lessons(self.journal, map(Entry.as_vote, batch))
            lessons = list({e.identity: e for e in [*self.journal.lessons(), *added]}.values())
        labels = [lesson.is_spam for lesson in lessons if lesson.teacher in NOT_ITSELF]
        recipe = choose_recipe(self.config.model, labels.count(True), labels.count(False))
        registry.check_available(recipe.settings)
        learner = fresh_learner(recipe)
        if learner is None:
            return recipe, None, False
        draft = Draft(self.journal, recipe, learner, position)
        unweighed = sum(recipe.scheme not in lesson.weighings for lesson in lessons)
        if is_replayed := anew or is_large(unweighed, len(lessons)):
            draft.replay(lessons, self.progress)
        else:
            draft.apply([Change(None, lesson) for lesson in lessons], self.progress)
        return recipe, draft, is_replayed

    def _retrain(self, recipe: Recipe, batch: Sequence[Entry], author: Author) -> Snapshot:
        published = self.published()
        with self.journal.writing():
            self._note_settings()
            if batch:
                version = self.journal.begin_version("learn", author)
                settling.cast(self.journal, recorded_votes(batch, version), version)
                self.journal.count_votes(batch)
            elif published and published.info.head == self.journal.head():
                # The same lessons in another model still need a version number of their own.
                self.journal.begin_version("rebuild", author)
        self.progress("Training", 0, None)
        snapshot = retrained_snapshot(self.journal, recipe)
        with self._model_lock():
            return self._file.publish(snapshot)

    def _publish(
        self, draft: Draft, kind: VersionKind | None, author: Author, batch: Sequence[Entry]
    ) -> Snapshot:
        draft.advance(self.progress)  # It leaves little to do while the others have to wait.
        with self._model_lock():
            with self.journal.writing():
                self._note_settings()
                version = self.journal.begin_version(kind, author) if kind else None
                info = draft.commit(version, batch)
            return self._file.publish(draft.snapshot(info))

    def _note_settings(self) -> None:
        self.journal.set_fact("model_settings", _described(self.config.model))


def _described(settings: ModelSettings) -> str:
    return json.dumps(dataclasses.asdict(settings), sort_keys=True)


def is_servable(snapshot: Snapshot) -> bool:
    """False if it was made by code that extracts or scores features differently."""
    recipe = snapshot.info.recipe
    return recipe == (starter_recipe() if recipe.on_starter else own_recipe(recipe.settings))


def current_snapshot(config: Config) -> Snapshot:
    """The model that a command should score with. A look never changes which model a site has."""
    with _keeper_if_taught(config) as keeper:
        return (_sites_own(keeper) or keeper.preview()) if keeper else starter_snapshot()


def current_info(config: Config) -> ModelInfo:
    """Describes `current_snapshot`, without training one for the sake of it."""
    with _keeper_if_taught(config) as keeper:
        if keeper is None:
            return starter_snapshot().info
        own = _sites_own(keeper)
        return own.info if own else model_info(keeper.journal, keeper.wanted_recipe())


@contextlib.contextmanager
def _keeper_if_taught(config: Config) -> Iterator[Keeper | None]:
    if not (config.state_dir / Journal.FILE_NAME).exists():
        yield None
        return
    with Journal(config.state_dir) as journal:
        yield Keeper(config, journal) if journal.head().version else None


def _sites_own(keeper: Keeper) -> Snapshot | None:
    """None if the config file asks for another model, and no daemon has a say."""
    published = keeper.published()
    is_wanted = published and published.info.recipe == keeper.wanted_recipe()
    if published and is_wanted and published.info.head == keeper.journal.head():
        return published
    if is_wanted or keeper.has_the_sites_settings():
        return keeper.update()
    return published if daemon_is_running(keeper.config.state_dir) else None
