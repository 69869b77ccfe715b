"""Checksummed blocks, each a JSON header and some arrays. A snapshot file is a row of them.

A block is a frame and a body. The frame holds the body's length, the body's XXH3-64, and an XXH3-64
of those two, so that a damaged length cannot pass for a block that is still being written. The body
holds the header's length, the header, and the arrays, each on an 8-byte boundary. Numbers in the
frame, and the header's length, take 8 bytes and are little-endian.
"""

import json
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from nbmilter.store.database import StoreError

_FRAME = struct.Struct("<QQQ")
FRAME_BYTES = _FRAME.size
_WORD = 8
_DAMAGED = "the checksum does not match: the file is damaged"


class SnapshotError(StoreError):
    pass


class Block(NamedTuple):
    header: dict[str, Any]
    arrays: list[NDArray[Any]]
    frame: bytes


def encode_block(header: dict[str, Any], arrays: Sequence[NDArray[Any]]) -> list[Any]:
    """Pieces to write, the frame first. They share the arrays' memory."""
    layout = [(array.dtype.str, array.shape) for array in arrays]
    text = json.dumps([header, layout]).encode()
    pieces: list[Any] = [len(text).to_bytes(_WORD, "little"), text, _padding(len(text))]
    for array in arrays:
        flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        pieces += [flat.data, _padding(array.nbytes)]
    checksum = xxhash.xxh3_64()
    for piece in pieces:
        checksum.update(piece)
    return [_frame(sum(map(len, pieces)), checksum.intdigest()), *pieces]


def block_size(frame: bytes) -> int:
    """The size of the whole block that begins with this frame."""
    length, checksum, _ = _FRAME.unpack(frame)
    if frame != _frame(length, checksum):
        raise SnapshotError(_DAMAGED)
    return int(FRAME_BYTES + length)


def decode_block(content: memoryview) -> Block:
    """`content` is exactly one block. The arrays share its memory."""
    frame, body = bytes(content[:FRAME_BYTES]), content[FRAME_BYTES:]
    if frame != _frame(len(body), xxhash.xxh3_64_intdigest(body)):
        raise SnapshotError(_DAMAGED)
    offset = _WORD + int.from_bytes(body[:_WORD], "little")
    header, layout = json.loads(bytes(body[_WORD:offset]))
    arrays: list[NDArray[Any]] = []
    for dtype, shape in layout:
        offset += len(_padding(offset))
        arrays.append(np.ndarray(shape, dtype, body, offset))
        offset += arrays[-1].nbytes
    return Block(header, arrays, frame)


def decode_appended(content: bytes) -> Iterator[Block]:
    """The blocks of `content`, without a last one that is torn.

    A killed writer leaves a short block. A power cut can also leave zeros in place of the last
    bytes written.
    """
    rest = memoryview(content)
    while len(rest) >= FRAME_BYTES:
        size = FRAME_BYTES
        try:
            size = block_size(bytes(rest[:FRAME_BYTES]))
            block = decode_block(rest[:size])
        except SnapshotError:
            if bytes(rest[size:]).strip(b"\0"):
                raise
            return
        yield block
        rest = rest[size:]


def _frame(length: int, checksum: int) -> bytes:
    return _FRAME.pack(
        length, checksum, xxhash.xxh3_64_intdigest(struct.pack("<QQ", length, checksum))
    )


def _padding(length: int) -> bytes:
    return bytes(-length % _WORD)
