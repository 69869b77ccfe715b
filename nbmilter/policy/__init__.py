"""A score and an envelope become a Verdict, and a Verdict becomes headers. No I/O."""

from nbmilter.policy.decision import decide, exemption, failed
from nbmilter.policy.envelope import Envelope, is_left_alone, is_outbound
from nbmilter.policy.lists import trapped
from nbmilter.policy.users import is_own_address, user_key, user_keys
from nbmilter.policy.verdict import (
    Action,
    Category,
    Verdict,
    points,
    probability_of,
    verdict_headers,
)

__all__ = [
    "Action",
    "Category",
    "Envelope",
    "Verdict",
    "decide",
    "exemption",
    "failed",
    "is_left_alone",
    "is_outbound",
    "is_own_address",
    "points",
    "probability_of",
    "trapped",
    "user_key",
    "user_keys",
    "verdict_headers",
]
