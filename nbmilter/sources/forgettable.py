"""All that a source may have taught, under this release or the first.

Release 0.1.0 learned packed, framed and binary files as they were, and took no notice of
Content-Length. Those lessons have the identities of that reading, so it is offered too.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from nbmilter.sources import files as sources
from nbmilter.sources.attached import attached_messages
from nbmilter.sources.mbox import FIRST_POSTMARK, split_mbox
from nbmilter.sources.tally import FolderTally


class Forgettable:
    def __init__(self, given: Sequence[str], attached: bool) -> None:
        self._given = given
        self._attached = attached
        self.count = 0
        """The messages so far, each counted once."""
        self.tally = FolderTally(None, "all")

    def __iter__(self) -> Iterator[bytes]:
        for source in self._given:
            with sources.naming_errors(source):
                for path in sources.list_files(source):
                    with sources.passing_over_moved(path, source):
                        yield from self._read(path)

    def _read(self, path: str) -> Iterator[bytes]:
        seen = set()
        try:
            for message in sources.read_file(path):
                seen.add(hash(message.raw))
                for raw in attached_messages(message.raw) if self._attached else [message.raw]:
                    self.count += 1
                    yield raw
        except sources.Unreadable as error:
            self.tally.fault(error.reason, path)
        if path != "-" and not self._attached and Path(path).is_file():
            yield from (raw for raw in _read_unopened(Path(path)) if hash(raw) not in seen)


def _read_unopened(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        blocks = sources.blocks_of(file)
        start = next(blocks, b"")
        if FIRST_POSTMARK.match(start):
            yield from split_mbox(bytearray(start), blocks, by_length=False)
        elif start:
            yield start + file.read()
