"""Searches of a header that has millions of lines, where a pattern would stop at each of them.

They take a quarter of the time, which keeps such a message within the scan budget.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy import bool_
    from numpy.typing import NDArray

LARGE = 2**17
"""Below this many bytes, a pattern is quick enough."""

_WINDOW = 2**17
_LONGEST_NAME = 221
# A name has up to 199 characters after its first, then up to 20 blanks before the colon.
_NAME_STEPS = (1, 2, 4, 8, 16, 32, 64, 72)
_BLANK_STEPS = (1, 2, 4, 5, 8)


def may_hold(raw: bytes, needle: bytes) -> bool:
    """False only if `raw` is large and lacks it."""
    return len(raw) <= LARGE or any(stretches_with(raw, needle, len(raw)))


def stretches_with(raw: bytes, needle: bytes, end: int) -> Iterator[tuple[int, int]]:
    """Where `needle` first and last starts in each window that has it, in any letter case."""
    import numpy as np

    codes = np.frombuffer(raw, np.uint8)[:end]
    for at in range(0, len(codes) - len(needle) + 1, _WINDOW):
        window = codes[at : at + _WINDOW + len(needle) - 1]
        starts = len(window) - len(needle) + 1
        is_match = window[:starts] == needle[0]
        for offset, code in enumerate(needle[1:], 1):
            if not is_match.any():
                break
            following = window[offset : offset + starts]
            is_match &= (following | 0x20 if chr(code).isalpha() else following) == code
        if (first := (flags := is_match.tobytes()).find(1)) >= 0:
            yield at + first, at + flags.rfind(1)


def end_of_fields(raw: bytes, start: int, end: int) -> int:
    """The start of the first line after `start` that is neither a field nor a fold, or `end`.

    Each set of positions is an integer with a bit for each byte, so one shift moves all lines on.
    """
    import numpy as np

    def positions(is_so: "NDArray[bool_]") -> int:
        return int.from_bytes(np.packbits(is_so, bitorder="little").tobytes(), "little")

    codes = np.frombuffer(raw, np.uint8)[:end]
    for at in range(start, end, _WINDOW):
        window = codes[at : at + _WINDOW + _LONGEST_NAME]
        colons = positions(window == ord(":"))
        blanks = positions((window == ord(" ")) | (window == ord("\t")))
        letters = positions((window > ord(" ")) & (window <= ord("~"))) ^ colons
        name_ends = _leading_to(colons, blanks, _BLANK_STEPS) >> 1 & letters
        fields = _leading_to(name_ends, letters, _NAME_STEPS)
        lines = positions(window[:_WINDOW] == ord("\n")) << 1
        if others := lines ^ (lines & (fields | blanks)):
            return at + (others & -others).bit_length() - 1
    return end


def _leading_to(targets: int, through: int, steps: tuple[int, ...]) -> int:
    """The targets, and the positions that reach one in at most sum(steps) of `through`."""
    length = 1
    for step in steps:
        through &= through >> (step - length)  # Those that begin a run of `step`.
        if not through:
            break
        targets |= targets >> step & through
        length = step
    return targets
