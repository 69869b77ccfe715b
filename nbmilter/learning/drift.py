"""When lessons that were weighed one by one have to be weighed together again."""

from nbmilter.classifiers.weighted import WeightedBayes
from nbmilter.store.journal import Journal
from nbmilter.store.model_info import Generation

_FEWEST_CHANGED = 3
_LEAST_SHARE = 0.03
"""Of a generation. Fewer changes matter little, and this bounds what re-weighting costs each."""
_MOST_SHARE = 0.2
_MOST_TILT = 0.015


def tilt_of(classifier: object) -> float:
    return classifier.tilt if isinstance(classifier, WeightedBayes) else 0.0


def could_drift(changed: int, generation: Generation) -> bool:
    return changed >= max(_FEWEST_CHANGED, _LEAST_SHARE * generation.size)


def has_drifted(journal: Journal, generation: Generation, classifier: object) -> bool:
    """Whether a new generation would be a noticeably different model."""
    if not could_drift(generation.changed, generation):
        return False
    latest = journal.latest_version_by_people()
    # What is taken back was probably wrong, and the lessons weighed with it still lean against it.
    is_taken_back = latest is not None and latest.kind in ("undo", "forget")
    return (
        abs(tilt_of(classifier) - generation.tilt) > _MOST_TILT  # A run of one class.
        or generation.changed >= _MOST_SHARE * generation.size
        or (is_taken_back and could_drift(generation.removed, generation))
    )


def may_reweigh(journal: Journal, *, for_others: bool = False) -> bool:
    """In a cluster, the server that made the last change re-weights, unless it fails to."""
    latest = journal.latest_version_by_people()
    if latest is None or latest.kind in ("rollback", "import"):
        return False  # The admin asked for exactly this model.
    return for_others or not latest.is_remote
