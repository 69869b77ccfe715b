"""The shadow model: a second classifier, trained on the same lessons and never acted on."""

from nbmilter.learning.builder import ModelBuilder
from nbmilter.learning.recipe import own_recipe, retrained_snapshot
from nbmilter.store.snapshot import SHADOW_NAME, SnapshotError, load_snapshot, publish_snapshot


def shadow_is_current(builder: ModelBuilder) -> bool:
    """Also true while there is too little to train on."""
    if min(builder.journal.counts()) < builder.config.model.min_messages:
        return True
    try:
        info = load_snapshot(builder.config.state_dir / SHADOW_NAME).info
    except (FileNotFoundError, SnapshotError):
        return False
    return (info.recipe, info.head) == (own_recipe(builder.config.shadow), builder.journal.head())


def train_shadow(builder: ModelBuilder) -> None:
    snapshot = retrained_snapshot(builder.journal, own_recipe(builder.config.shadow))
    publish_snapshot(snapshot.for_scoring(), builder.config.state_dir / SHADOW_NAME)
