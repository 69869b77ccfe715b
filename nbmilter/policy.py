"""A score and an envelope become a Verdict. No I/O."""

from dataclasses import dataclass
from typing import Literal

Action = Literal["pass", "tag", "quarantine", "reject"]
Category = Literal["ham", "unsure", "spam", "skipped", "error"]


@dataclass(frozen=True, slots=True)
class Envelope:
    """What a front end knows about a message besides its bytes."""

    sender: str = ""
    """The bare address; empty for the null sender."""
    recipients: tuple[str, ...] = ()
    client: str | None = None
    """The IP address that sent the message to Postfix."""
    authenticated: bool = False
    queue_id: str | None = None


@dataclass(frozen=True, slots=True)
class Verdict:
    category: Category
    action: Action
    """What the front end must do."""
    log_odds: float
    tag_threshold: float
    model: str
    """A version number, or `starter`."""
    rule: str | None = None
    """What overrode the score, if anything: `gtube`, `allowed`, `blocked`, `authenticated`."""
    withheld: Action | None = None
    """What a dry run would have done."""
