"""A slow change of the model: a batch, a re-weighting or a new recipe. Nothing here is written.

The result must do as well on the site's own lessons as the model that it would replace. If it does
not, it is mended by setting one teacher's lessons aside. Failing that, a batch is refused, and a
re-weighting is held back.
"""

from collections.abc import Sequence

from nbmilter.classifiers import registry
from nbmilter.config.schema import ModelSettings
from nbmilter.learning import checks, voting
from nbmilter.learning.checks import HarmfulBatch, LessonSample, Suspect
from nbmilter.learning.drift import could_drift, has_drifted
from nbmilter.learning.model import SiteModel
from nbmilter.learning.recipe import choose_recipe
from nbmilter.progress import Progress
from nbmilter.store.journal import Change, Journal
from nbmilter.store.records import NOT_ITSELF, Vote
from nbmilter.store.snapshot import Snapshot

_MOST_UNWEIGHED = 0.05
"""With a larger share of new lessons, all are weighed anew."""


class Rebuild:
    def __init__(
        self,
        journal: Journal,
        settings: ModelSettings,
        serving: Snapshot | None,
        progress: Progress,
        batch: Sequence[Vote] = (),
    ) -> None:
        """`batch` has votes that are not recorded yet."""
        self.batch = batch
        self.serving = serving
        self.is_new_generation = False
        self.set_aside: Suspect | None = None
        self.remedy: str | None = None
        """For the admin, if the lessons did not give a good model as they are."""
        self._journal = journal
        self._progress = progress
        with journal.reading():
            self._head = journal.head()
            self._added = voting.new_lessons(journal, batch)
            lessons = [*journal.lessons(), *self._added]
        self._lessons = list({lesson.identity: lesson for lesson in lessons}.values())
        labels = [lesson.is_spam for lesson in self._lessons if lesson.teacher in NOT_ITSELF]
        self.recipe = choose_recipe(settings, labels.count(True), labels.count(False))
        registry.check_available(self.recipe.settings)

    def check_labels(self) -> None:
        """Refuse a batch that looks swapped, unless it is the earlier lessons that are."""
        if not checks.check_labels(self._journal, self._added, self.serving):
            self.set_aside = checks.earlier_lessons()
            self.remedy = "The lessons from before the latest batch have been set aside."

    def model(self, *, anew: bool, may_reweigh: bool) -> SiteModel:
        """On the recorded weights, while they will do."""
        model = None if anew or self.set_aside else self._carried_on(may_reweigh)
        if model and not (
            may_reweigh and has_drifted(self._journal, model.generation, model.classifier)
        ):
            return model
        del model
        return self._weighed_anew()

    def proven(self, model: SiteModel) -> SiteModel:
        serving, journal = self.serving, self._journal
        # Another classifier is the admin's choice, and lessons that are set aside prove nothing.
        if not serving or serving.info.recipe.settings != self.recipe.settings or self.set_aside:
            return model
        relabelled = {lesson.identity for lesson in self._added}
        known = checks.known_lessons(journal, serving.info.recipe.scheme)
        sample = LessonSample(
            journal, self.recipe, [e for e in known if e.identity not in relabelled]
        )
        before = sample.mistakes_of(SiteModel.continuing(journal, serving))
        after = sample.mistakes_of(model)
        if not after.are_clearly_worse(before):
            return model
        finding = f"A new model {after}, where the serving one {before}."
        if not any(vote.teacher == "admin" for vote in self.batch):
            lessons = [model.as_weighed(lesson) for lesson in self._lessons]
            self.set_aside = checks.find_culprit(journal, self.recipe, lessons)
        if self.set_aside:
            mended = self._weighed_anew()
            if not sample.mistakes_of(mended).are_clearly_worse(before):
                self.remedy = f"{finding} It was mended by setting some lessons aside."
                return mended
        if self.batch:
            raise HarmfulBatch(finding)
        kept = self._carried_on(may_reweigh=False)
        if kept is None or not after.are_clearly_worse(sample.mistakes_of(kept)):
            return model  # What is left of the lessons gives no better one.
        self.remedy = f"{finding} It was held back, and the lessons keep their weights."
        kept.measure_drift_from_here()
        return kept

    def _carried_on(self, may_reweigh: bool) -> SiteModel | None:
        """None if too many lessons have no weight, or a stale one."""
        unweighed = sum(self.recipe.scheme not in each.weighings for each in self._lessons)
        if unweighed > _MOST_UNWEIGHED * len(self._lessons) and (may_reweigh or not self._is_same):
            return None
        if self.serving and self._is_same:
            model = SiteModel.continuing(self._journal, self.serving)
            model.advance(self._progress)
            model.propose(self._added, self._progress)
            return model
        model = SiteModel(self._journal, self.recipe, self._head)
        model.apply([Change(None, lesson) for lesson in self._lessons], self._progress)
        # While another recipe served, nobody watched how far this one drifted.
        is_stale = self.serving and could_drift(model.generation.changed, model.generation)
        return None if is_stale and may_reweigh else model

    @property
    def _is_same(self) -> bool:
        return self.serving is not None and self.serving.info.recipe == self.recipe

    def _weighed_anew(self) -> SiteModel:
        self.is_new_generation = True
        model = SiteModel(self._journal, self.recipe, self._head)
        aside = filter(self.set_aside.taught, self._lessons) if self.set_aside else ()
        model.weigh_together(self._lessons, self._progress, {each.identity for each in aside})
        return model
