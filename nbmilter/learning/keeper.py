"""Keeps the published snapshot in step with the journal.

Two locks are involved. The model lock is held briefly, to publish. The bulk lock is held for the
whole of a slow job. A single correction takes only the first, so it never waits for a re-weighting.
"""

import contextlib
from collections.abc import Iterator, Sequence

from nbmilter.classifiers import registry
from nbmilter.config.schema import Config
from nbmilter.learning.draft import Draft, recorded
from nbmilter.learning.progress import Progress, silent
from nbmilter.learning.recipe import (
    choose_recipe,
    fresh_learner,
    own_recipe,
    retrained_snapshot,
    starter_recipe,
    starter_snapshot,
)
from nbmilter.store.files import daemon_is_running, locked
from nbmilter.store.journal import Author, Change, Journal
from nbmilter.store.records import Entry, VersionKind
from nbmilter.store.snapshot import (
    SNAPSHOT_NAME,
    Recipe,
    Snapshot,
    SnapshotError,
    load_snapshot,
    publish_snapshot,
)

LARGE_BATCH = 20
_LARGE_SHARE = 0.05
_MOST_QUICK_CHANGES = 5000
_AUTOMATIC = Author("automatic")


def is_large(changed: int, lessons: int) -> bool:
    """Whether so many changes call for a re-weighting."""
    return changed >= max(LARGE_BATCH, _LARGE_SHARE * lessons)


class Keeper:
    def __init__(self, config: Config, journal: Journal, progress: Progress = silent) -> None:
        self.config = config
        self.journal = journal
        self.progress = progress
        self._path = config.state_dir / SNAPSHOT_NAME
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

    def _model_lock(self) -> contextlib.AbstractContextManager[None]:
        return locked(self.config.state_dir / "model.lock")

    def wanted_recipe(self) -> Recipe:
        return choose_recipe(self.config.model, *self.journal.counts())

    def published(self) -> Snapshot | None:
        """The snapshot, if it is sound, and this journal and this code can carry it on."""
        try:
            snapshot = load_snapshot(self._path)
        except (FileNotFoundError, SnapshotError):
            return None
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
            base = self.published()
            if base is None or required not in (None, base.info.recipe):
                return None
            head = self.journal.head()
            if head == base.info.head:
                return base
            is_far_behind = head.position - base.info.head.position > _MOST_QUICK_CHANGES
            if is_far_behind or not registry.learns_singly(base.info.recipe.settings):
                return None
            draft = Draft.continuing(self.journal, base)
            draft.advance(self.progress)
            return self._publish(draft, None, _AUTOMATIC)

    def reweigh(self, author: Author = _AUTOMATIC) -> Snapshot:
        with self.bulk_lock():
            return self._build(author=author, anew=True)

    def add_batch(self, batch: Sequence[Entry], author: Author) -> Snapshot:
        """Record and publish many lessons as one version. The caller holds the bulk lock."""
        if not is_large(len(batch), sum(self.journal.counts())):
            base = self.update()
            if registry.learns_singly(base.info.recipe.settings):
                self._extend(base, batch, author)
                return self.update()
        return self._build(batch, author, anew=True)

    def drift(self) -> int:
        """Lessons added or removed since the last re-weighting."""
        alone, together, generation_size = self.journal.sql.execute(
            "SELECT total(size = 0), total(size > 0), coalesce(max(size), 0) FROM ("
            "SELECT json_extract(weighings, ?) AS size FROM entries "
            "WHERE superseded_by IS NULL AND is_spam IS NOT NULL)",
            [f'$."{self.wanted_recipe().scheme}"[2]'],
        ).fetchone()
        return int(alone + abs(generation_size - together))

    def reweigh_if_drifted(self) -> None:
        with self.bulk_lock():
            if is_large(self.drift(), sum(self.journal.counts())):
                self.reweigh()

    def _extend(self, base: Snapshot, batch: Sequence[Entry], author: Author) -> None:
        draft = Draft.continuing(self.journal, base)
        draft.apply([self._replacing(lesson, base) for lesson in batch], self.progress)
        with self._model_lock():
            self._publish(draft, "learn", author)

    def _replacing(self, lesson: Entry, base: Snapshot) -> Change:
        condition = "identity = ? AND position <= ? ORDER BY position DESC LIMIT 1"
        held = self.journal.entries(condition, lesson.identity, base.info.head.position)
        return Change(next(held, None), lesson)

    def _build(
        self, batch: Sequence[Entry] = (), author: Author = _AUTOMATIC, *, anew: bool = False
    ) -> Snapshot:
        with self.journal.reading():
            position = self.journal.head().position
            lessons = list(
                {each.identity: each for each in [*self.journal.lessons(), *batch]}.values()
            )
        spam = sum(bool(lesson.is_spam) for lesson in lessons)
        recipe = choose_recipe(self.config.model, spam, len(lessons) - spam)
        learner = fresh_learner(recipe)
        if learner is None:
            return self._retrain(recipe, batch, author)
        draft = Draft(self.journal, recipe, learner, position)
        unweighed = sum(recipe.scheme not in lesson.weighings for lesson in lessons)
        kind: VersionKind | None = None
        if anew or is_large(unweighed, len(lessons)):
            draft.replay(lessons, self.progress)
            kind = "learn" if batch else "rebuild"
        else:
            draft.apply([Change(None, lesson) for lesson in lessons], self.progress)
        with self._model_lock():
            return self._publish(draft, kind, author)

    def _retrain(self, recipe: Recipe, batch: Sequence[Entry], author: Author) -> Snapshot:
        registry.check_available(recipe.settings)
        published = self.published()
        with self.journal.writing():
            if batch:
                version = self.journal.begin_version("learn", author)
                self.journal.append(recorded(lesson, version) for lesson in batch)
            elif published and published.info.head == self.journal.head():
                # The same lessons in another model still need a version number of their own.
                self.journal.begin_version("rebuild", author)
        self.progress("Training", 0, None)
        snapshot = retrained_snapshot(self.journal, recipe)
        with self._model_lock():
            publish_snapshot(snapshot, self._path)
        return snapshot

    def _publish(self, draft: Draft, kind: VersionKind | None, author: Author) -> Snapshot:
        with self.journal.writing():
            info = draft.commit(self.journal.begin_version(kind, author) if kind else None)
        snapshot = draft.snapshot(info)
        publish_snapshot(snapshot, self._path)
        return snapshot


def is_servable(snapshot: Snapshot) -> bool:
    """False if it was made by code that extracts or scores features differently."""
    recipe = snapshot.info.recipe
    return recipe == (starter_recipe() if recipe.on_starter else own_recipe(recipe.settings))


def current_snapshot(config: Config) -> Snapshot:
    """The model that a command should score with. A site with no lessons is left untouched."""
    if not (config.state_dir / Journal.FILE_NAME).exists():
        return starter_snapshot()
    with Journal(config.state_dir) as journal:
        if journal.head().version == 0:
            return starter_snapshot()
        keeper = Keeper(config, journal)
        published = keeper.published()
        if published and published.info.recipe == keeper.wanted_recipe():
            if published.info.head == journal.head():
                return published
        elif published and daemon_is_running(config.state_dir):
            # The daemon chooses the classifier: a look with another config file must not.
            return keeper.catch_up() or published
        return keeper.update()
