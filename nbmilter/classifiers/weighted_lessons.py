"""How much a lesson adds to the weighted classifier. docs/model.md gives the formulas."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from nbmilter.classifiers.protocol import Credit, Weight
from nbmilter.features.groups import GROUPS

COUNT_UNIT = 1024
"""A count of one whole message."""
STEP_UNIT = 2**14
_INFLUENCE_RATE = 0.4

_MARGIN = 3.4
"""A lesson scored right by less than these log-odds still gets over half its weight."""
_ERROR_GAIN = 1.25
_ERROR_SHARES = {False: (0.7, 0.4), True: (0.3, 0.5)}
"""The model's error and the group's own, by whether the lesson is self-taught. The first feeds on
itself, so self-teaching leans on the second: groups teach each other (Blum and Mitchell, 1998)."""
_OWN_ERROR_GAIN = 28.0
_TYPICAL_GROUP_SIZE = 200
_LEAST_GROUP_SIZE = 15
_SIZE_EXPONENT = 0.4


class WeightParts(NamedTuple):
    """A `Weight` in its parts. Each has a number for each group."""

    plain: Weight
    guarded: Weight
    influence_steps: Weight

    @classmethod
    def of(cls, weight: Weight) -> "WeightParts":
        size = len(GROUPS)
        whole = (*weight, *[0] * (3 * size - len(weight)))
        return cls(whole[:size], whole[size : 2 * size], whole[2 * size : 3 * size])

    def joined(self) -> Weight:
        return (*self.plain, *self.guarded, *self.influence_steps)


def lesson_weight(
    log_odds: float,
    leanings: Mapping[int, float],
    sizes: Mapping[int, int],
    is_spam: bool,
    credit: Credit,
) -> WeightParts:
    """For each group, the model's error mixed with its own, so that each can stand alone."""
    sign = 1 if is_spam else -1
    joint_error = _error((sign * log_odds - _MARGIN) * _ERROR_GAIN)
    joint_share, own_share = _ERROR_SHARES[credit.is_self_taught]
    rate = _INFLUENCE_RATE * credit.share if credit.adjusts_influence else 0
    step = rate * sign * _error(sign * log_odds)
    weight, steps, nothing = [0] * len(GROUPS), [0] * len(GROUPS), (0,) * len(GROUPS)
    for group, size in sizes.items():
        own_error = _error(sign * math.tanh(leanings[group]) * _OWN_ERROR_GAIN)
        error = joint_share * joint_error + own_share * own_error
        # A feature says more about a short message than about a long one.
        emphasis = (_TYPICAL_GROUP_SIZE / (size + _LEAST_GROUP_SIZE)) ** _SIZE_EXPONENT
        weight[group] = round(COUNT_UNIT * error * emphasis * credit.share)
        steps[group] = round(STEP_UNIT * step * math.tanh(leanings[group]))
    plain, guarded = (nothing, tuple(weight)) if credit.is_guarded else (tuple(weight), nothing)
    return WeightParts(plain, guarded, tuple(steps))


def _error(log_odds_of_truth: float) -> float:
    return 1 / (1 + math.exp(log_odds_of_truth))
