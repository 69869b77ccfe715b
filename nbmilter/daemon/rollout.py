"""The updates that children should have. Each is offered again until every child has taken it."""

import itertools
import os
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nbmilter.daemon.children import Child
from nbmilter.daemon.link import Content, Subject, Update
from nbmilter.store.patches import Patch

_OVERDUE_SECONDS = 3
_MOST_AWAITED = 1000


class _Awaited(NamedTuple):
    update: Update
    since: float
    when_live: Callable[[], None]


class Rollout:
    def __init__(self, workers: Sequence[Child], trainer: Child) -> None:
        self._workers = workers
        self._trainer = trainer
        self._numbers = itertools.count(1)
        self._wanted: dict[Subject, Update] = {}
        self._awaited: dict[Subject, deque[_Awaited]] = defaultdict(
            lambda: deque(maxlen=_MOST_AWAITED)
        )

    def put(
        self,
        subject: Subject,
        content: Content | list[Patch],
        when_live: Callable[[], None] = lambda: None,
    ) -> Update:
        """Patches add to the subject's last model. `when_live` waits for every worker."""
        number, replaced = next(self._numbers), self._wanted.get(subject)
        if isinstance(content, list):
            update = self._wanted[subject].extended(number, content)
        else:
            update = Update.holding(number, subject, content)
            if replaced:
                os.close(replaced.descriptor)
        self._wanted[subject] = update
        self._awaited[subject].append(_Awaited(update, time.monotonic(), when_live))
        self.advance()
        return update

    def updates_for(self, child: Child) -> list[Update]:
        return list(self._wanted.values()) if child.role == "worker" else [self._wanted["config"]]

    def advance(self) -> bool:
        """True once every worker has everything."""
        for child in (*self._workers, self._trainer):
            for update in self.updates_for(child):
                child.offer(update)
        for awaited in self._awaited.values():
            while awaited and not self._lacking(awaited[0].update):
                awaited.popleft().when_live()
        return not any(self._awaited.values())

    def overdue(self) -> dict[str, int]:
        """By subject, how many workers are at work with an old one."""
        cutoff = time.monotonic() - _OVERDUE_SECONDS
        return {
            subject: count
            for subject, awaited in self._awaited.items()
            if awaited and awaited[0].since < cutoff
            if (count := sum(each.is_responsive for each in self._lacking(awaited[0].update)))
        }

    def _lacking(self, update: Update) -> list[Child]:
        return [each for each in self._workers if not each.has_taken(update) and each.is_running]
