"""Unpack a compressed file as it is read: gzip, bzip2, xz, zstd, lz4, and Dovecot's own lz4.

The libraries are imported when a file needs them, so that `scan` starts quickly.
"""

import io
import itertools
from collections.abc import Callable, Iterator
from typing import Any

_BLOCK = 1 << 16
_ALWAYS_UNPACKED = 64 * 2**20
_GREATEST_RATIO = 100
"""Mail shrinks tenfold at best. A file that grows more than this was made to fill memory."""
_DOVECOT_LZ4 = b"Dovecot-LZ4\r\x2a\x9b\xc5"
_LARGEST_LZ4_CHUNK = 2**20


class CannotUnpack(Exception):
    """The text says why, and names no file."""


class _Packed(io.RawIOBase):
    """Blocks as a file that counts what has been taken from it."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._block = io.BytesIO()
        self.taken = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (size := self._block.readinto(buffer)):
            self._block = io.BytesIO(next(self._blocks, b""))
            size = self._block.readinto(buffer)
        self.taken += size
        return size


def _blocks_of(file: io.BufferedIOBase) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(_BLOCK), b"")


def _gzip(file: io.BufferedIOBase) -> Iterator[bytes]:
    import gzip

    return _blocks_of(gzip.GzipFile(fileobj=file))


def _bzip2(file: io.BufferedIOBase) -> Iterator[bytes]:
    import bz2

    return _blocks_of(bz2.BZ2File(file))


def _xz(file: Any) -> Iterator[bytes]:
    import lzma

    return _blocks_of(lzma.LZMAFile(file))


def _lz4(file: io.BufferedIOBase) -> Iterator[bytes]:
    import lz4.frame

    return _blocks_of(lz4.frame.LZ4FrameFile(file))


def _zstd(file: io.BufferedIOBase) -> Iterator[bytes]:
    """The library's file reader takes a cut file for a whole one, so it is fed by hand."""
    import zstandard

    frame = zstandard.ZstdDecompressor().decompressobj()
    # Four bytes can stand for 128 KB, so small bites keep each step's output small.
    while bite := (frame.eof and frame.unused_data) or file.read(512):
        if frame.eof:
            frame = zstandard.ZstdDecompressor().decompressobj()
        yield frame.decompress(bite)
    if not frame.eof:
        raise EOFError


def _dovecot_lz4(file: io.BufferedIOBase) -> Iterator[bytes]:
    """The magic and the largest unpacked chunk's size, then each chunk after its packed size."""
    import lz4.block

    largest = min(int.from_bytes(file.read(len(_DOVECOT_LZ4) + 4)[-4:]), _LARGEST_LZ4_CHUNK)
    while size := file.read(4):
        chunk = file.read(min(int.from_bytes(size), 2 * _LARGEST_LZ4_CHUNK))
        yield lz4.block.decompress(chunk, uncompressed_size=largest)


_UNPACKERS: dict[bytes, Callable[[io.BufferedIOBase], Iterator[bytes]]] = {
    b"\x1f\x8b": _gzip,
    **{b"BZh%d" % level: _bzip2 for level in range(1, 10)},
    b"\xfd7zXZ": _xz,
    b"\x28\xb5\x2f\xfd": _zstd,
    b"\x04\x22\x4d\x18": _lz4,
    _DOVECOT_LZ4: _dovecot_lz4,
}
SIGNATURES = tuple(_UNPACKERS)


def unpack(start: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    """The content, in blocks that are not empty, of a file that starts with one of SIGNATURES."""
    unpacker = next(each for magic, each in _UNPACKERS.items() if start.startswith(magic))
    packed = _Packed(itertools.chain([start], rest))
    size = 0
    try:
        for block in filter(None, unpacker(io.BufferedReader(packed))):
            size += len(block)
            if size > _ALWAYS_UNPACKED + _GREATEST_RATIO * packed.taken:
                break
            yield block
        else:
            return
    except ImportError:
        raise
    except Exception as error:  # Each library has errors of its own, with no common base.
        raise CannotUnpack("compressed, and damaged or cut short") from error
    raise CannotUnpack(f"packed over {_GREATEST_RATIO} times smaller, which no mail is")
