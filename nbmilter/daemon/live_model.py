"""A worker's model, which follows the patches that the supervisor appends in shared memory."""

import threading

from nbmilter.message.document import Message
from nbmilter.scanner import ServedModel
from nbmilter.scoring.score import Score
from nbmilter.store.snapshot import SnapshotError, read_patches, read_whole


class LiveModel(ServedModel):
    """Any thread may score with it, and meets each change whole or not at all.

    It is mapped copy-on-write, so workers share every page that no patch has touched.
    """

    def __init__(self, descriptor: int) -> None:
        self._turn = threading.RLock()
        self.snapshot, self._bookmark = read_whole(descriptor, private_copy=False)
        super().__init__(self.snapshot)

    def follow(self, descriptor: int) -> bool:
        """Take the new patches. False if that is another model. SnapshotError spoils this one."""
        if not self._bookmark.is_in(descriptor):
            return False
        patches, self._bookmark = read_patches(descriptor, self._bookmark)
        with self._turn:
            try:
                self.snapshot = self.snapshot.patched(patches)
                super().__init__(self.snapshot)
            except MemoryError as error:
                raise SnapshotError("no memory to finish a change to the model") from error
        return True

    def assess(self, message: Message) -> Score:
        with self._turn:
            return super().assess(message)
