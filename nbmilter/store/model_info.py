"""What a snapshot says about its model, and that as JSON."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nbmilter.config.schema import ClassifierSettings, SubstringSettings
from nbmilter.store.blocks import SnapshotError
from nbmilter.store.health import Health
from nbmilter.store.journal import Head


@dataclass(frozen=True)
class Recipe:
    """How a model is made from lessons."""

    settings: ClassifierSettings
    on_starter: bool
    scheme: str
    """Names the above and the code's revision. Weights are only valid within one scheme."""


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

    @property
    def name(self) -> str:
        return "starter" if self.recipe.on_starter else str(self.head.version)


def info_to_json(info: ModelInfo) -> dict[str, Any]:
    return dataclasses.asdict(info)


def info_from_json(info: dict[str, Any]) -> ModelInfo:
    try:
        settings = info["recipe"]["settings"]
        settings["substrings"] = SubstringSettings(**settings["substrings"])
        recipe = Recipe(**info["recipe"] | {"settings": ClassifierSettings(**settings)})
        info.update(recipe=recipe, head=Head(*info["head"]), health=Health(**info["health"]))
        return ModelInfo(**info)
    except (KeyError, TypeError) as error:
        raise SnapshotError("made with settings that this version does not know") from error
