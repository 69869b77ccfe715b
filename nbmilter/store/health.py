"""What the model's last check of itself found. It travels with the snapshot, to the metrics."""

import dataclasses
import json
from dataclasses import dataclass

from nbmilter.store.journal import Journal


@dataclass(frozen=True)
class Health:
    ham_tagged: float = 0.0
    spam_missed: float = 0.0
    """Both are shares of a sample of the model's own lessons."""
    has_declined: bool = False
    suspect: str | None = None
    """The kind of teacher who is the likely cause of a decline."""
    cause: str | None = None
    cure: str | None = None
    """The command that undoes the cause."""
    remedy: str | None = None
    """What was done about a new model that did worse than the serving one."""
    expiry_waiting: int = 0
    """Lessons that are due to expire, but are too many to go without the admin's word."""

    @property
    def needs_attention(self) -> bool:
        return self.has_declined or self.remedy is not None

    def findings(self) -> dict[str, object]:
        """The fields that tests of the model fill."""
        return {name: value for name, value in vars(self).items() if name != "expiry_waiting"}


def stored_health(journal: Journal) -> Health:
    return Health(**json.loads(journal.fact("health", "{}")))


def store_health(journal: Journal, **findings: object) -> None:
    """Call it inside `writing()`."""
    health = dataclasses.asdict(stored_health(journal)) | findings
    journal.set_fact("health", json.dumps(health))
