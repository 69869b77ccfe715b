"""The odds of spam before a message is read."""

import math


def prior_log_odds(prior: str, ham_messages: int, spam_messages: int) -> float:
    """A class with no lessons counts as half of one, which keeps the odds finite."""
    if prior == "equal":
        return 0.0
    return math.log(max(spam_messages, 0.5) / max(ham_messages, 0.5))
