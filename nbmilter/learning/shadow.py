"""The shadow model: a second classifier, trained on the same lessons and never acted on."""

from nbmilter.learning.keeper import Keeper
from nbmilter.learning.recipe import own_recipe, retrained_snapshot
from nbmilter.store.snapshot import SHADOW_NAME, SnapshotError, load_snapshot, publish_snapshot


def shadow_is_current(keeper: Keeper) -> bool:
    """Also true while there is too little to train on."""
    if min(keeper.journal.counts()) < keeper.config.model.min_messages:
        return True
    try:
        info = load_snapshot(keeper.config.state_dir / SHADOW_NAME).info
    except (FileNotFoundError, SnapshotError):
        return False
    return (info.recipe, info.head) == (own_recipe(keeper.config.shadow), keeper.journal.head())


def train_shadow(keeper: Keeper) -> None:
    snapshot = retrained_snapshot(keeper.journal, own_recipe(keeper.config.shadow))
    publish_snapshot(snapshot.for_scoring(), keeper.config.state_dir / SHADOW_NAME)
