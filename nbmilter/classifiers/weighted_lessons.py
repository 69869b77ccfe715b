"""How much a lesson adds to the weighted classifier. docs/model.md gives the formulas."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from nbmilter.classifiers.groups import GROUPS
from nbmilter.classifiers.protocol import Weight

COUNT_UNIT = 1024
"""A count of one whole message."""
STEP_UNIT = 2**14
_INFLUENCE_RATE = 0.4
_OUTLIER, _OUTLIER_STEEPNESS = 2.0, 1.5

_MARGIN = 3.4
"""A lesson scored right by less than these log-odds still gets over half its weight."""
_ERROR_GAIN = 1.25
_ERROR_SHARES = {False: (0.7, 0.4), True: (0.3, 0.5)}
"""The model's error and the group's own, by whether the lesson is self-taught. The first feeds on
itself, so self-teaching leans on the second: groups teach each other (Blum and Mitchell, 1998)."""
_SELF_TAUGHT_SPAM = 1.5
"""Self-teaching takes only the surest spam, but ham that is merely likely."""
_OWN_ERROR_GAIN = 28.0
_TYPICAL_GROUP_SIZE = 200
_LEAST_GROUP_SIZE = 15
_SIZE_EXPONENT = 0.4


class WeightParts(NamedTuple):
    """A `Weight` in its parts. The first two have a number for each group."""

    counts: Weight
    influence_steps: Weight
    messages: int
    """How much of one message the lesson counts for, in the balance of the classes."""

    @classmethod
    def of(cls, weight: Weight) -> "WeightParts":
        return cls(weight[: len(GROUPS)], weight[len(GROUPS) : -1], weight[-1])

    def joined(self) -> Weight:
        return (*self.counts, *self.influence_steps, self.messages)


def lesson_weight(
    log_odds: float,
    leanings: Mapping[int, float],
    sizes: Mapping[int, int],
    is_spam: bool,
    belief: float,
    is_self_taught: bool,
) -> WeightParts:
    """For each group, the model's error mixed with its own, so that each can stand alone."""
    sign = 1 if is_spam else -1
    joint_error = _error((sign * log_odds - _MARGIN) * _ERROR_GAIN)
    joint_share, own_share = _ERROR_SHARES[is_self_taught]
    share = belief * (_SELF_TAUGHT_SPAM if is_self_taught and is_spam else 1)
    # Only labels from outside can say which features deserve more influence.
    rate = 0 if is_self_taught else _INFLUENCE_RATE * belief
    # A lesson that every group contradicts would only weaken them all, and is often wrong.
    is_near = _error(-_OUTLIER_STEEPNESS * (sign * log_odds + _OUTLIER))
    step = rate * sign * _error(sign * log_odds) * is_near
    counts, steps = [0] * len(GROUPS), [0] * len(GROUPS)
    for group, size in sizes.items():
        own_error = _error(sign * math.tanh(leanings[group]) * _OWN_ERROR_GAIN)
        error = joint_share * joint_error + own_share * own_error
        # A feature says more about a short message than about a long one.
        emphasis = (_TYPICAL_GROUP_SIZE / (size + _LEAST_GROUP_SIZE)) ** _SIZE_EXPONENT
        counts[group] = round(COUNT_UNIT * error * emphasis * share)
        steps[group] = round(STEP_UNIT * step * math.tanh(leanings[group]))
    return WeightParts(tuple(counts), tuple(steps), round(COUNT_UNIT * belief))


def _error(log_odds_of_truth: float) -> float:
    return 1 / (1 + math.exp(log_odds_of_truth))
