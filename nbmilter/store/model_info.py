"""What a snapshot says about its model, and that as JSON."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nbmilter.config.schema import ClassifierSettings, SubstringSettings
from nbmilter.store.journal import Head, Journal


@dataclass(frozen=True)
class Health:
    """What the model's last check of itself found. The snapshot carries it to the metrics."""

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


@dataclass(frozen=True)
class Recipe:
    """How a model is made from lessons."""

    settings: ClassifierSettings
    starter_share: float
    """How much of the starter model lies beneath the lessons."""
    scheme: str
    """Names the above and the code's revision. Weights are only valid within one scheme."""

    @property
    def on_starter(self) -> bool:
        return self.starter_share > 0


@dataclass(frozen=True)
class Generation:
    """The lessons that were weighed together, and what has happened since. Only people's count."""

    lessons: Mapping[int, int] = field(default_factory=dict)
    """By how many they were weighed with: 0 if alone. An undo can bring back an older weight."""
    tilt: float = 0.0
    """The classifier's, when they had all been weighed."""

    @property
    def size(self) -> int:
        return max(filter(None, self.lessons), key=self.lessons.__getitem__, default=0)

    @property
    def removed(self) -> int:
        return abs(self.size - self.lessons[self.size]) if self.size else 0

    @property
    def changed(self) -> int:
        main = self.size or None
        return self.removed + sum(abs(n) for size, n in self.lessons.items() if size != main)


@dataclass(frozen=True)
class ModelInfo:
    recipe: Recipe
    head: Head
    created: float
    spam_messages: int = 0
    ham_messages: int = 0
    false_positives: int = 0
    false_negatives: int = 0
    votes_cast: Mapping[str, int] = field(default_factory=dict)
    doubted_votes: int = 0
    health: Health = field(default_factory=Health)
    generation: Generation = field(default_factory=Generation)

    @property
    def name(self) -> str:
        return "starter" if self.recipe.on_starter else str(self.head.version)


def info_to_json(info: ModelInfo) -> dict[str, Any]:
    return dataclasses.asdict(info)


def info_from_json(info: dict[str, Any]) -> ModelInfo:
    """Raises KeyError or TypeError if another version of nbmilter wrote it."""
    settings = info["recipe"]["settings"]
    settings["substrings"] = SubstringSettings(**settings["substrings"])
    recipe = Recipe(**info["recipe"] | {"settings": ClassifierSettings(**settings)})
    info.update(recipe=recipe, head=Head(*info["head"]), health=Health(**info["health"]))
    lessons = {int(size): count for size, count in info["generation"]["lessons"].items()}
    info["generation"] = Generation(lessons, info["generation"]["tilt"])
    return ModelInfo(**info)
