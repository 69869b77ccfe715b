"""A small change to a model, which costs what it holds and not what the model holds."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbmilter.classifiers.protocol import Arrays
from nbmilter.store.blocks import Block, SnapshotError, encode_block
from nbmilter.store.model_info import ModelInfo, info_from_json, info_to_json


class Patch(NamedTuple):
    info: ModelInfo
    """Describes the model after the change."""
    cells: Mapping[str, tuple[ArrayLike, ArrayLike]]
    """By array: indexes on axis 0, and the rows to write there."""
    members: Mapping[str, tuple[ArrayLike, ArrayLike]]
    """By sorted int64 array: values to add, and values to remove one occurrence of first."""

    def without(self, names: Collection[str]) -> "Patch":
        cells, members = (
            {name: change for name, change in changes.items() if name not in names}
            for changes in (self.cells, self.members)
        )
        return Patch(self.info, cells, members)


def patch_arrays(arrays: Arrays, patch: Patch) -> Arrays:
    """Cells are written in place. An array whose members change is replaced."""
    changed = dict(arrays)
    try:
        for name, (indexes, rows) in patch.cells.items():
            if len(places := np.asarray(indexes, np.intp)):
                changed[name][places] = rows
        for name, (added, removed) in patch.members.items():
            changed[name] = changed_members(changed[name], added, removed)
    except (LookupError, ValueError) as error:
        raise SnapshotError(f"a patch does not fit the model: {error!r}") from error
    return changed


def changed_members(
    members: NDArray[np.int64], added: ArrayLike, removed: ArrayLike
) -> NDArray[np.int64]:
    return _with(_without(members, _sorted(removed)), _sorted(added))


def encode_patch(patch: Patch) -> bytes:
    arrays: list[NDArray[Any]] = []
    for indexes, rows in patch.cells.values():
        arrays += [np.asarray(indexes, np.int32), np.asarray(rows)]
    for added, removed in patch.members.values():
        arrays += [_sorted(added), _sorted(removed)]
    header = {
        "info": info_to_json(patch.info),
        "cells": [*patch.cells],
        "members": [*patch.members],
    }
    return b"".join(encode_block(header, arrays))


def decode_patch(block: Block) -> Patch:
    pairs = zip(block.arrays[::2], block.arrays[1::2], strict=True)
    cells = {name: next(pairs) for name in block.header["cells"]}
    members = {name: next(pairs) for name in block.header["members"]}
    return Patch(info_from_json(block.header["info"]), cells, members)


def _sorted(values: ArrayLike) -> NDArray[np.int64]:
    return np.sort(np.asarray(values, np.int64))


def _with(members: NDArray[np.int64], added: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.insert(members, members.searchsorted(added), added) if len(added) else members


def _without(members: NDArray[np.int64], removed: NDArray[np.int64]) -> NDArray[np.int64]:
    if not len(removed):
        return members
    earlier_repeats = np.arange(len(removed)) - removed.searchsorted(removed)
    places = members.searchsorted(removed) + earlier_repeats
    return np.delete(members, places[places < members.searchsorted(removed, "right")])
