"""A slow change of the model: a batch, a re-weighting or a new recipe. Nothing here is written.

The result must do as well on the site's own lessons as the model that it would replace. If it does
not, it is mended by setting some teachers' lessons aside, and later generations leave them out too.
Failing that, a batch is refused, and a re-weighting is held back.
"""

from collections.abc import Callable, Sequence

from nbmilter.classifiers import registry
from nbmilter.config.schema import ModelSettings
from nbmilter.learning import checks, voting
from nbmilter.learning.checks import HarmfulBatch, LessonSample, Mistakes, Suspect
from nbmilter.learning.model import UNRECORDED, SiteModel, could_drift, has_drifted
from nbmilter.learning.recipe import choose_recipe
from nbmilter.progress import Progress
from nbmilter.store.journal import Change, Journal
from nbmilter.store.records import NOT_ITSELF, Lesson, Vote
from nbmilter.store.snapshot import Snapshot

_MOST_UNWEIGHED = 0.05
"""With a larger share of new lessons, all are weighed anew."""
_MOST_SET_ASIDE_AT_ONCE = 3
_MENDED = "It was mended by setting some lessons aside."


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
        self.remedy: str | None = None
        """For the admin, if the lessons did not give a good model as they are."""
        self._journal = journal
        self._progress = progress
        with journal.reading():
            self._head = journal.head()
            self._added = voting.new_lessons(journal, batch)
            self._recorded = journal.lessons()
        self._lessons = list({e.identity: e for e in [*self._recorded, *self._added]}.values())
        self._earlier = [each for each in self._lessons if each.stamp != UNRECORDED]
        self._were_set_aside = self._still_teaching(checks.stored_set_aside(journal))
        self.set_aside = self._were_set_aside
        labels = [lesson.is_spam for lesson in self._lessons if lesson.teacher in NOT_ITSELF]
        self.recipe = choose_recipe(settings, labels.count(True), labels.count(False))
        registry.check_available(self.recipe.settings)

    def check_labels(self) -> None:
        """Refuse a batch that looks swapped, unless it is the earlier lessons that are."""
        journal, serving = self._journal, self.serving
        if serving and not serving.info.recipe.on_starter:
            is_suspect = checks.looks_swapped(journal, self._added, serving)
            finding = "Its spam looks like the ham taught so far, and its ham like the spam."
            if not is_suspect and checks.is_ham_given_as_spam(journal, self._added, serving):
                is_suspect, finding = True, "Its spam looks like the ham taught so far."
        else:
            # One command may bring the spam and the next the ham, so earlier lessons count too.
            tried = [self._added, self._lessons] if self._earlier else [self._added]
            is_suspect = any(checks.looks_swapped(journal, each) for each in tried)
            finding = "To the starter model, the ham looks more like spam than the spam."
        if is_suspect and not self._sets_swapped_aside():
            hint = " If it is earlier lessons that are wrong, see `nbmilter model rollback`."
            raise HarmfulBatch(finding + hint * bool(self._earlier))

    def _sets_swapped_aside(self) -> bool:
        """Whether any earlier batch is swapped. This one may relabel it, in part or whole."""
        heard = [each for each in self._recorded if not self._is_set_aside(each)]
        swapped = checks.swapped_batches(self._journal, heard)
        if remaining := self._still_teaching(swapped):
            self.set_aside = [*self.set_aside, *remaining]
            self.remedy = "Earlier lessons look swapped, and have been set aside."
        return bool(swapped)

    def _still_teaching(self, suspects: Sequence[Suspect]) -> list[Suspect]:
        return [each for each in suspects if any(map(each.taught, self._earlier))]

    def model(self, *, anew: bool, may_reweigh: bool) -> SiteModel:
        """On the recorded weights, while they will do."""
        model = None if anew or self.remedy else self._carried_on(may_reweigh)
        if model and not (
            may_reweigh and has_drifted(self._journal, model.generation, model.classifier)
        ):
            return model
        del model
        return self._weighed_anew()

    def proven(self, model: SiteModel) -> SiteModel:
        serving, journal = self.serving, self._journal
        if self._is_first_of_users() and (mended := self._made_sound(model)):
            return mended
        # Another classifier is the admin's choice, and lessons that are set aside prove nothing.
        if not serving or serving.info.recipe.settings != self.recipe.settings or self.remedy:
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
        if self.batch and self._sets_swapped_aside():
            return self._weighed_anew()
        if mended := self._mended(model, lambda m: sample.mistakes_of(m).are_clearly_worse(before)):
            self.remedy = f"{finding} {_MENDED}"
            return mended
        if self.batch:
            raise HarmfulBatch(finding + self._earlier_cause(model))
        kept = self._carried_on(may_reweigh=False)
        if kept is None or not after.are_clearly_worse(sample.mistakes_of(kept)):
            return model  # What is left of the lessons gives no better one.
        self.set_aside = self._were_set_aside
        self.remedy = f"{finding} It was held back, and the lessons keep their weights."
        kept.measure_drift_from_here()
        return kept

    def _is_first_of_users(self) -> bool:
        """There is then no model of the site's own to compare with, or to doubt them by."""
        has_none = not self.serving or self.serving.info.recipe.on_starter
        by_users = any(vote.teacher == "user" for vote in self.batch)
        return has_none and by_users and not self.recipe.on_starter

    def _made_sound(self, model: SiteModel) -> SiteModel | None:
        """None unless it is clearly better without someone's lessons."""
        mistakes = self._own_mistakes(model)
        if not mistakes.are_clearly_worse(Mistakes(ham=[], spam=[])):
            return None

        def is_no_better(other: SiteModel) -> bool:
            return not mistakes.are_clearly_worse(self._own_mistakes(other))

        if mended := self._mended(model, is_no_better):
            self.remedy = f"A first model {mistakes}. {_MENDED}"
        return mended

    def _own_mistakes(self, model: SiteModel) -> Mistakes:
        believed = checks.believed(map(model.as_weighed, self._lessons), self.recipe.scheme)
        return LessonSample(self._journal, self.recipe, believed).mistakes_of(model)

    def _mended(self, model: SiteModel, is_worse: Callable[[SiteModel], bool]) -> SiteModel | None:
        """Nobody's lessons make way for a batch of the admin's, who can be asked instead."""
        if any(vote.teacher == "admin" for vote in self.batch):
            return None
        at_first = self.set_aside
        for _ in range(_MOST_SET_ASIDE_AT_ONCE):
            if not (culprit := self._culprit_in(model)):
                break
            self.set_aside = [*self.set_aside, culprit]
            if not is_worse(model := self._weighed_anew()):
                return model
        self.set_aside = at_first
        return None

    def _earlier_cause(self, model: SiteModel) -> str:
        """A right batch fails too, if it brings out that the known lessons are wrong."""
        culprit = self._culprit_in(model)
        if culprit is None or not self._still_teaching([culprit]):
            return ""
        return f" The cause may be {culprit.description}. To take that back: {culprit.cure}."

    def _culprit_in(self, model: SiteModel) -> Suspect | None:
        lessons = [model.as_weighed(lesson) for lesson in self._lessons]
        return checks.find_culprit(self._journal, self.recipe, lessons)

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

    def _is_set_aside(self, lesson: Lesson) -> bool:
        return any(each.taught(lesson) for each in self.set_aside)

    def _weighed_anew(self) -> SiteModel:
        self.is_new_generation = True
        model = SiteModel(self._journal, self.recipe, self._head)
        aside = {each.identity for each in self._lessons if self._is_set_aside(each)}
        model.weigh_together(self._lessons, self._progress, aside)
        return model
