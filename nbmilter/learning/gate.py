"""Stops a large batch that would clearly harm the model.

The newest known lessons are held out. Two trial models are trained on the others, one with the
batch and one without, and compared on them. Trials always use the default classifier: it is quick,
and wrong labels harm every classifier. A batch that the first model contradicts in both classes is
stopped too, however little harm it does for now.
"""

import math
from collections.abc import Sequence

from nbmilter.classifiers.protocol import Model
from nbmilter.errors import UserError
from nbmilter.learning import ahead
from nbmilter.learning.keeper import is_large
from nbmilter.learning.order import replay_order
from nbmilter.learning.progress import Progress
from nbmilter.learning.recipe import DEFAULT_SETTINGS, StoredExamples
from nbmilter.store.journal import Journal
from nbmilter.store.records import NOT_ITSELF, Entry

_FEWEST_OF_EACH_CLASS = 10
_MOST_HELD_OUT = 400
_MOST_TRAINED = 1500
_CLEAR_RISE = 0.05
"""In the mean of the error rates on ham and on spam."""
_SIGNIFICANCE = 0.01
_SURE_LOG_ODDS = math.log(9)
_CONTRADICTED_SHARE = 0.6
_FEWEST_CONTRADICTED = 5
_MOST_SAMPLED = 100
_ADVICE = "Are --spam and --ham swapped? If the batch is right, run it again with --force."


class HarmfulBatch(UserError):
    pass


def check_batch(journal: Journal, batch: Sequence[Entry], progress: Progress) -> None:
    if min(journal.counts(NOT_ITSELF)) < _FEWEST_OF_EACH_CLASS:
        return
    known = replay_order(each for each in journal.lessons() if each.teacher in NOT_ITSELF)
    held_out = known[-min(_MOST_HELD_OUT, len(known) // 3) :]
    held_identities = {lesson.identity for lesson in held_out}
    rest = known[: -len(held_out)]
    relabelled = {lesson.identity for lesson in batch}
    kept = [lesson for lesson in rest if lesson.identity not in relabelled][-_MOST_TRAINED:]
    new = [lesson for lesson in replay_order(batch) if lesson.identity not in held_identities]
    added = new[:: 1 + len(new) // _MOST_TRAINED]
    # As in real learning, a large batch is mixed in, and a smaller one goes on top.
    trial = replay_order(kept + added) if is_large(len(batch), len(known)) else kept + added

    progress("Checking the batch", 0, 2)
    model = _trained(journal, rest[-_MOST_TRAINED:])
    if all(_is_contradicted(journal, model, new, label) for label in (True, False)):
        raise HarmfulBatch(
            "this batch would harm the model, so nothing was learned. Most of its spam looks like "
            f"the ham taught so far, and most of its ham like the spam. {_ADVICE}"
        )
    before = _mistakes(journal, model, held_out)
    progress("Checking the batch", 1, 2)
    after = _mistakes(journal, _trained(journal, trial), held_out)
    progress("Checking the batch", 2, 2)

    rates = [_error_rates(held_out, mistakes) for mistakes in (before, after)]
    rise = (sum(rates[1]) - sum(rates[0])) / 2
    if rise >= _CLEAR_RISE and sign_test(len(after - before), len(before - after)) < _SIGNIFICANCE:
        (ham_before, spam_before), (ham_after, spam_after) = rates
        raise HarmfulBatch(
            f"this batch would harm the model, so nothing was learned. In a trial on the "
            f"{len(held_out)} newest lessons, ham taken for spam went from {ham_before:.1%} to "
            f"{ham_after:.1%}, and missed spam from {spam_before:.1%} to {spam_after:.1%}. "
            + _ADVICE
        )


def _trained(journal: Journal, lessons: Sequence[Entry]) -> Model:
    return ahead.train(DEFAULT_SETTINGS, StoredExamples(journal, lessons))


def _is_contradicted(journal: Journal, model: Model, batch: Sequence[Entry], is_spam: bool) -> bool:
    """Whether the model is sure that most lessons with this label have the wrong one."""
    lessons = [lesson for lesson in batch if lesson.is_spam == is_spam]
    sample = lessons[:: 1 + len(lessons) // _MOST_SAMPLED]
    scores = [model.assess(journal.document(lesson)).log_odds for lesson in sample]
    contradicted = sum((-score if is_spam else score) >= _SURE_LOG_ODDS for score in scores)
    return contradicted >= max(_FEWEST_CONTRADICTED, _CONTRADICTED_SHARE * len(sample))


def _mistakes(journal: Journal, model: Model, tests: Sequence[Entry]) -> set[bytes]:
    return {
        lesson.identity
        for lesson in tests
        if (model.assess(journal.document(lesson)).log_odds > 0) != lesson.is_spam
    }


def _error_rates(tests: Sequence[Entry], mistakes: set[bytes]) -> tuple[float, float]:
    def rate(is_spam: bool) -> float:
        group = [lesson for lesson in tests if lesson.is_spam == is_spam]
        return sum(lesson.identity in mistakes for lesson in group) / max(len(group), 1)

    return rate(False), rate(True)


def sign_test(wins: int, losses: int) -> float:
    """The chance of so many wins or more, if a win were as likely as a loss."""
    trials = wins + losses
    return sum(math.comb(trials, count) for count in range(wins, trials + 1)) / (1 << trials)
