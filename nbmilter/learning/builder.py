"""Turns the journal into the published model, which must prove itself before it serves.

Two locks are involved. The model lock is held briefly, to publish. The bulk lock is held for the
whole of a slow job. A single correction takes only the first, so it never waits for a re-weighting.
"""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Sequence

from nbmilter.classifiers import registry
from nbmilter.config.schema import Config, ModelSettings
from nbmilter.learning import checks, voting
from nbmilter.learning.checks import Suspect
from nbmilter.learning.model import (
    SiteModel,
    could_drift,
    has_drifted,
    is_free_to_reweigh,
    recorded_votes,
)
from nbmilter.learning.rebuild import Rebuild
from nbmilter.learning.recipe import (
    choose_recipe,
    is_current,
    model_info,
    own_recipe,
    retrained_snapshot,
    starter_info,
    starter_snapshot,
    stopgap_recipe,
)
from nbmilter.progress import Progress, silent
from nbmilter.scanner import Scanner
from nbmilter.scoring.model import ServedModel
from nbmilter.store.files import daemon_is_running, locked
from nbmilter.store.journal import Author, Head, Journal
from nbmilter.store.model_info import ModelInfo, Recipe, store_health, stored_health
from nbmilter.store.records import NOT_ITSELF, PEOPLE, VersionKind, Vote
from nbmilter.store.snapshot import (
    SHADOW_NAME,
    SNAPSHOT_NAME,
    Patch,
    Snapshot,
    SnapshotError,
    SnapshotFile,
    load_snapshot,
    publish_snapshot,
)

LARGE_BATCH = 20
_MOST_QUICK_CHANGES = 5000
_STOPGAP_OF_EACH_CLASS = 1000
_AUTOMATIC = Author("automatic")


class ModelBuilder:
    """The snapshots that it returns share their arrays with those that it returns later."""

    leaves_it_to_the_trainer = False
    """For a whole process that the daemon runs beside its trainer, and that must answer quickly."""

    def __init__(
        self,
        config: Config,
        journal: Journal,
        progress: Progress = silent,
        file: SnapshotFile | None = None,
    ) -> None:
        """A `file` that outlives the builder saves the next one from reading the model again."""
        self.config = config
        self.journal = journal
        self.progress = progress
        self._file = file or SnapshotFile(config.state_dir / SNAPSHOT_NAME)
        self._holds_bulk_lock = False

    @contextlib.contextmanager
    def bulk_lock(self, *, wait: bool = True) -> Iterator[None]:
        if self._holds_bulk_lock:
            yield
            return
        with locked(self.config.state_dir / "bulk.lock", wait=wait):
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
                self._file.forget()  # A model in the making may have changed it halfway.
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
        usable = is_current(snapshot.info.recipe) and self.journal.continues(snapshot.info.head)
        return snapshot if usable else None

    def update(self) -> Snapshot:
        """Bring the snapshot up to date, however long that takes."""
        if self.leaves_it_to_the_trainer:
            return self.published() or starter_snapshot()
        snapshot = self.catch_up(self.wanted_recipe())
        if snapshot and not self.is_reweighting_due(snapshot):
            return snapshot
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self.bulk_lock(wait=snapshot is None))
            except BlockingIOError:
                assert snapshot
                return snapshot
            snapshot = self.catch_up(self.wanted_recipe())
            if snapshot and not self.is_reweighting_due(snapshot):
                return snapshot
            if not self.held():
                voting.decide_disputes(self.journal)
            return self._build(
                self._rebuild(), _AUTOMATIC, may_reweigh=is_free_to_reweigh(self.journal)
            )

    def catch_up(self, required: Recipe | None = None) -> Snapshot | None:
        """Add the latest changes to the published model. None if that is slow, or needs a test."""
        with self._model_lock():
            base = self.held()
            if base is None or required not in (None, base.info.recipe):
                return None
            head = self.journal.head()
            if head == base.info.head:
                return self._with_latest_health(base)
            if not self._is_small_step(base.info, head):
                return None
            model = SiteModel.continuing(self.journal, base, in_place=True)
            model.advance(self.progress)
            with self.journal.writing():
                info = model.commit(None)
            patch = model.patch(info)
            return self._file.append(patch) if patch else self._file.publish(model.snapshot(info))

    def _is_small_step(self, info: ModelInfo, head: Head) -> bool:
        since = info.head.position
        if head.position - since > _MOST_QUICK_CHANGES:
            return False
        if head.position - since >= LARGE_BATCH and is_free_to_reweigh(self.journal):
            changed = sum(e.after.teacher in PEOPLE for e in self.journal.changes_since(since))
            if changed >= LARGE_BATCH and could_drift(changed, info.generation):
                return False
        return registry.learns_singly(info.recipe.settings)

    def is_reweighting_due(self, snapshot: Snapshot, *, for_others: bool = False) -> bool:
        generation = snapshot.info.generation
        if not could_drift(generation.changed, generation):
            return False
        is_due = has_drifted(self.journal, generation, checks.classifier_in(snapshot))
        return is_due and is_free_to_reweigh(self.journal, for_others=for_others)

    def _with_latest_health(self, base: Snapshot) -> Snapshot:
        health = stored_health(self.journal)
        if health == base.info.health:
            return base
        return self._file.append(Patch(dataclasses.replace(base.info, health=health), {}, {}))

    def reweigh(self, author: Author = _AUTOMATIC, set_aside: Suspect | None = None) -> Snapshot:
        with self.bulk_lock():
            rebuild = self._rebuild()
            if author is not _AUTOMATIC:
                rebuild.set_aside = []  # When the admin asks, everyone gets another hearing.
            if set_aside:
                rebuild.set_aside = [*rebuild.set_aside, set_aside]
                rebuild.remedy = "The model had declined, and some lessons have been set aside."
            return self._build(rebuild, author, anew=True)

    def add_batch(self, batch: Sequence[Vote], author: Author, *, force: bool) -> Snapshot:
        """Record and publish many votes as one version, unless they would harm the model.

        The caller holds the bulk lock.
        """
        if self.journal.head().version:
            self.update()
        rebuild, is_checked = self._rebuild(batch), len(batch) >= LARGE_BATCH and not force
        # In a run over mailboxes the folders give the labels, so nobody can have swapped them.
        if is_checked and all(vote.teacher == author.teacher for vote in batch):
            rebuild.check_labels()
        self._build(rebuild, author, is_checked=is_checked)
        return self.update()

    def check_health(self) -> None:
        """Test the serving model, note what was found, and mend a decline if that can be done."""
        if not (snapshot := self.published()):
            return
        before = stored_health(self.journal)
        health, culprit = checks.examine(self.journal, snapshot, before)
        if health != before:
            with self.journal.writing():
                store_health(self.journal, **health.findings())
            self.catch_up()
        if health.has_declined and not before.has_declined and is_free_to_reweigh(self.journal):
            if culprit and culprit.may_be_set_aside:
                self.reweigh(set_aside=culprit)
            elif not culprit and snapshot.info.generation.changed:
                self.reweigh()

    def publish_stopgap(self) -> None:
        """Where no model can serve and a rebuild takes long, quickly make one of a sample."""
        if sum(self.journal.counts()) <= 3 * _STOPGAP_OF_EACH_CLASS:
            return
        with self._model_lock(), self.journal.reading():
            if self.held():
                return
            model = SiteModel(
                self.journal, stopgap_recipe(self.wanted_recipe()), self.journal.head()
            )
            spam, ham = (
                self.journal.sample_lessons(is_spam, _STOPGAP_OF_EACH_CLASS)
                for is_spam in (True, False)
            )
            model.weigh_as_believed([*spam, *ham], {})
            model.follow()
            self._file.publish(model.snapshot(model.info()))
            self._file.forget()

    def has_the_sites_settings(self) -> bool:
        """False with a config file that would make another model than the site's last."""
        last: str = self.journal.fact("model_settings", _described(ModelSettings()))
        return _described(self.config.model) == last

    def preview(self) -> Snapshot:
        """The model that these settings would make. Nothing is written."""
        rebuild = self._rebuild()
        if not registry.learns_singly(rebuild.recipe.settings):
            return retrained_snapshot(self.journal, rebuild.recipe)
        model = rebuild.model(anew=False, may_reweigh=False)
        model.advance()
        return model.snapshot(model.info())

    def _rebuild(self, batch: Sequence[Vote] = ()) -> Rebuild:
        return Rebuild(self.journal, self.config.model, self.published(), self.progress, batch)

    def _build(
        self,
        rebuild: Rebuild,
        author: Author,
        *,
        anew: bool = False,
        may_reweigh: bool = True,
        is_checked: bool = True,
    ) -> Snapshot:
        if not registry.learns_singly(rebuild.recipe.settings):
            return self._retrain(rebuild.recipe, rebuild.batch, author)
        model = rebuild.model(anew=anew, may_reweigh=may_reweigh)
        if is_checked and (rebuild.batch or rebuild.is_new_generation):
            model = rebuild.proven(model)
        model.advance(self.progress)  # It leaves little to do while the others have to wait.
        with self._model_lock():
            with self.journal.writing():
                self._note_settings()
                if rebuild.is_new_generation or rebuild.remedy:
                    checks.store_remedy(self.journal, rebuild.remedy, rebuild.set_aside)
                kind = _kind_of_version(rebuild, author)
                version = self.journal.begin_version(kind, author) if kind else None
                info = model.commit(version, rebuild.batch)
            return self._file.publish(model.snapshot(info))

    def _retrain(self, recipe: Recipe, batch: Sequence[Vote], author: Author) -> Snapshot:
        published = self.published()
        with self.journal.writing():
            self._note_settings()
            if batch:
                version = self.journal.begin_version("learn", author)
                voting.cast(self.journal, recorded_votes(batch, version), version)
                self.journal.count_votes(batch)
            elif published and published.info.head == self.journal.head():
                # The same lessons in another model still need a version number of their own.
                self.journal.begin_version("rebuild", author)
        self.progress("Training", 0, None)
        snapshot = retrained_snapshot(self.journal, recipe)
        with self._model_lock():
            return self._file.publish(snapshot)

    def _note_settings(self) -> None:
        self.journal.set_fact("model_settings", _described(self.config.model))


def _kind_of_version(rebuild: Rebuild, author: Author) -> VersionKind | None:
    """A step in the starter's fading belongs to the version whose lesson caused it."""
    if rebuild.batch:
        return "learn"
    was_on_starter = rebuild.serving is not None and rebuild.serving.info.recipe.on_starter
    is_fading = author is _AUTOMATIC and (was_on_starter or rebuild.recipe.on_starter)
    return "rebuild" if rebuild.is_new_generation and not is_fading else None


def _described(settings: ModelSettings) -> str:
    return json.dumps(dataclasses.asdict(settings), sort_keys=True)


@contextlib.contextmanager
def open_builder(config: Config, progress: Progress = silent) -> Iterator[ModelBuilder]:
    registry.check_available(config.model)
    with Journal(config.state_dir) as journal:
        yield ModelBuilder(config, journal, progress)


def current_scanner(config: Config) -> Scanner:
    """For a brief job. It maps the model: a quick start, but fatal if the file is truncated."""
    return Scanner(config, ServedModel(current_snapshot(config)))


def current_snapshot(config: Config) -> Snapshot:
    """The model that a command should score with. A look never changes which model a site has."""
    with _builder_if_taught(config) as builder:
        return (_sites_own(builder) or builder.preview()) if builder else starter_snapshot()


def current_info(config: Config) -> ModelInfo:
    """Describes `current_snapshot`, without training one for the sake of it."""
    with _builder_if_taught(config) as builder:
        if builder is None:
            return starter_info()
        own = _sites_own(builder)
        return own.info if own else model_info(builder.journal, builder.wanted_recipe())


@contextlib.contextmanager
def _builder_if_taught(config: Config) -> Iterator[ModelBuilder | None]:
    if not Journal.exists(config.state_dir):
        yield None
        return
    with Journal(config.state_dir) as journal:
        yield ModelBuilder(config, journal) if journal.head().version else None


def _sites_own(builder: ModelBuilder) -> Snapshot | None:
    """None if the config file asks for another model, and no daemon has a say."""
    published = builder.published()
    is_wanted = published and published.info.recipe == builder.wanted_recipe()
    if published and is_wanted and published.info.head == builder.journal.head():
        return published
    if is_wanted or builder.has_the_sites_settings():
        return builder.update()
    return published if daemon_is_running(builder.config.state_dir) else None


def shadow_is_current(builder: ModelBuilder) -> bool:
    """Also true while there is too little to train on."""
    if min(builder.journal.counts()) < builder.config.model.min_messages:
        return True
    try:
        info = load_snapshot(builder.config.state_dir / SHADOW_NAME).info
    except (FileNotFoundError, SnapshotError):
        return False
    return (info.recipe, info.head) == (own_recipe(builder.config.shadow), builder.journal.head())


def train_shadow(builder: ModelBuilder) -> None:
    """The shadow is a second classifier, trained on the same lessons and never acted on."""
    snapshot = retrained_snapshot(builder.journal, own_recipe(builder.config.shadow))
    publish_snapshot(snapshot.for_scoring(), builder.config.state_dir / SHADOW_NAME)
