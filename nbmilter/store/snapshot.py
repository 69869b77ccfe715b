"""A model as one immutable, checksummed, memory-mapped file.

Layout: MAGIC, an XXH3-64 of all that follows, the header's length (8 bytes, little-endian), a JSON
header, then the arrays, each on a 64-byte boundary. A snapshot is derived from the journal, so one
that cannot be read is rebuilt, never migrated.
"""

import dataclasses
import json
import mmap
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash

from nbmilter.classifiers.protocol import Arrays
from nbmilter.config.schema import ClassifierSettings, SubstringSettings
from nbmilter.store.database import StoreError
from nbmilter.store.files import give_to_owner, remove_leftovers, replacing
from nbmilter.store.journal import Head

SNAPSHOT_NAME = "model.snapshot"
SHADOW_NAME = "shadow.snapshot"
MAGIC = b"nbmilter model 1"
_CHECKED_FROM = len(MAGIC) + 8
_HEADER_AT = _CHECKED_FROM + 8
_ALIGNMENT = 64


class SnapshotError(StoreError):
    pass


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

    @property
    def name(self) -> str:
        return "starter" if self.recipe.on_starter else str(self.head.version)


@dataclass(frozen=True)
class Snapshot:
    info: ModelInfo
    arrays: Arrays

    def for_scoring(self) -> "Snapshot":
        """Without the arrays that only learning needs."""
        kept = {name: array for name, array in self.arrays.items() if not name.startswith("counts")}
        return Snapshot(self.info, kept)


def _padding(length: int) -> bytes:
    return bytes(-length % _ALIGNMENT)


def write_snapshot(snapshot: Snapshot, file: IO[bytes]) -> None:
    layout = {name: [array.dtype.str, array.shape] for name, array in snapshot.arrays.items()}
    header = json.dumps({"info": dataclasses.asdict(snapshot.info), "arrays": layout}).encode()
    pieces: list[Any] = [
        len(header).to_bytes(8, "little"),
        header,
        _padding(_HEADER_AT + len(header)),
    ]
    for array in snapshot.arrays.values():
        pieces += [np.ascontiguousarray(array).reshape(-1).view(np.uint8), _padding(array.nbytes)]
    checksum = xxhash.xxh3_64()
    for piece in pieces:
        checksum.update(piece)
    file.writelines([MAGIC, checksum.digest(), *pieces])


def publish_snapshot(snapshot: Snapshot, path: Path) -> None:
    """The caller holds the lock that makes it the only writer."""
    remove_leftovers(path)
    with replacing(path) as file:
        write_snapshot(snapshot, file)
        give_to_owner(Path(file.name), path.parent)


def map_snapshot(descriptor: int) -> Snapshot:
    if os.fstat(descriptor).st_size < _HEADER_AT:
        raise SnapshotError("the file is truncated")
    return _parse(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))


def load_snapshot(path: Path, *, private_copy: bool = False) -> Snapshot:
    """Raises FileNotFoundError if there is none.

    A mapped file that someone truncates kills the process, so the daemon takes a private copy.
    """
    try:
        with path.open("rb") as file:
            return _parse(file.read()) if private_copy else map_snapshot(file.fileno())
    except SnapshotError as error:
        raise SnapshotError(f"{path}: {error}") from None


def _parse(content: bytes | mmap.mmap) -> Snapshot:
    if content[: len(MAGIC)] != MAGIC:
        raise SnapshotError("not a model of this version of nbmilter")
    checksum = xxhash.xxh3_64_digest(memoryview(content)[_CHECKED_FROM:])
    if checksum != content[len(MAGIC) : _CHECKED_FROM]:
        raise SnapshotError("the checksum does not match: the file is damaged")
    offset = _HEADER_AT + int.from_bytes(content[_CHECKED_FROM:_HEADER_AT], "little")
    header = json.loads(content[_HEADER_AT:offset])
    arrays = {}
    for name, (dtype, shape) in header["arrays"].items():
        offset += len(_padding(offset))
        arrays[name] = np.ndarray(shape, dtype, content, offset)
        offset += arrays[name].nbytes
    return Snapshot(_info_from_json(header["info"]), arrays)


def _info_from_json(info: dict[str, Any]) -> ModelInfo:
    try:
        settings = info["recipe"]["settings"]
        settings["substrings"] = SubstringSettings(**settings["substrings"])
        recipe = Recipe(**info["recipe"] | {"settings": ClassifierSettings(**settings)})
        info.update(recipe=recipe, head=Head(*info["head"]))
        return ModelInfo(**info)
    except (KeyError, TypeError) as error:
        raise SnapshotError("made with settings that this version does not know") from error
