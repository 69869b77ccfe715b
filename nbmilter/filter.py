"""The Python interface: a site's model, to ask and to teach, whether or not the daemon runs."""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nbmilter.classifiers import registry
from nbmilter.classifiers.protocol import Evidence
from nbmilter.config.loader import find_config, load_config
from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.learning.builder import ModelBuilder, current_snapshot
from nbmilter.policy import Action, Category, Envelope
from nbmilter.scanner import Scan, Scanner
from nbmilter.scoring.model import ServedModel
from nbmilter.store.database import KeptOpen
from nbmilter.store.files import FileState, file_state
from nbmilter.store.journal import Author, Head, Journal
from nbmilter.store.snapshot import SNAPSHOT_NAME, Snapshot, SnapshotFile

_EVIDENCE = 20


@dataclass(frozen=True, slots=True)
class Result:
    """What the filter makes of one message. Nothing has been done to the message."""

    probability: float
    log_odds: float
    verdict: Category
    action: Action
    evidence: list[Evidence]
    """Strongest first, and last the `rest`, with which they add up to `log_odds`."""
    score: float
    """Points, on SpamAssassin's scale."""
    rule: str | None
    """What overrode the score, if anything."""
    model: str
    """A version number, or `starter`."""


class Filter:
    """Threads may share one, and their calls take turns. Do not carry one across a fork."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._lock = threading.RLock()
        self._journal = KeptOpen(Journal, config.state_dir)
        self._file = SnapshotFile(config.state_dir / SNAPSHOT_NAME)
        self._scanner: Scanner | None = None
        self._scanned_at: tuple[Head, FileState] | None = None

    @classmethod
    def open(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """With no path: $NBMILTER_CONFIG, else /etc/nbmilter/nbmilter.yaml, else the defaults."""
        return cls(load_config(find_config(None if path is None else Path(path))))

    def close(self) -> None:
        with self._lock:
            self._scanner = None
            self._file.forget()
            self._journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def scan(self, raw: bytes, user: str | None = None, *, evidence: int = _EVIDENCE) -> Result:
        """The verdict that `user` gets, or else the site's, with so many pieces of evidence."""
        raw = _as_bytes(raw)
        with self.scanner() as scanner:
            return _result_of(scanner.scan(raw, Envelope(user=user)), evidence)

    def scan_all(
        self, raws: Iterable[bytes], user: str | None = None, *, evidence: int = _EVIDENCE
    ) -> list[Result]:
        """The same for each message, and quicker than one at a time."""
        raws = list(map(_as_bytes, raws))
        with self.scanner() as scanner:
            return [_result_of(scan, evidence) for scan in scanner.scan_all(raws, user)]

    def learn(self, raw: bytes, spam: bool = True, user: str | None = None) -> bool:
        """Teach as that user, or else as the admin. False if they had taught the same already."""
        from nbmilter.learning import teaching  # Slow to import, and scanning never needs it.

        raw, author = _as_bytes(raw), _author(user)
        if not isinstance(spam, bool):
            raise TypeError(f"spam must be True or False, not {spam!r}")
        given = [teaching.Submission(raw, spam)]
        with self.builder() as builder:
            return teaching.learn(builder, given, author, force=False).changed > 0

    def forget(self, raw: bytes, user: str | None = None) -> bool:
        """Withdraw that user's vote or, as the admin, everyone's. False if there was none."""
        from nbmilter.learning import teaching

        raw, author = _as_bytes(raw), _author(user)
        with self.builder() as builder:
            return teaching.forget(builder, [raw], author).changed > 0

    @contextlib.contextmanager
    def builder(self) -> Iterator[ModelBuilder]:
        """Not part of the interface."""
        registry.check_available(self._config.model)
        with self._lock, self._journal as journal:
            self._scanner = None  # Teaching writes to the arrays that it reads.
            yield ModelBuilder(self._config, journal, file=self._file)

    @contextlib.contextmanager
    def scanner(self) -> Iterator[Scanner]:
        """Not part of the interface."""
        is_taught = Journal.exists(self._config.state_dir)
        with self._lock, self._journal if is_taught else contextlib.nullcontext() as journal:
            yield self._scanner_at(journal)

    def _scanner_at(self, journal: Journal | None) -> Scanner:
        moment = (journal.head(), file_state(self._file.path)) if journal else None
        if self._scanner is None or moment != self._scanned_at:
            self._scanner = None  # A refresh that fails may have changed its arrays.
            snapshot = self._held_if_current(journal) if journal else None
            model = ServedModel(snapshot or current_snapshot(self._config))
            self._scanner, self._scanned_at = Scanner(self._config, model), moment
        return self._scanner

    def _held_if_current(self, journal: Journal) -> Snapshot | None:
        """Only what was appended to the model's file since the last call is read."""
        builder = ModelBuilder(self._config, journal, file=self._file)
        held, wanted = builder.held(), (journal.head(), builder.wanted_recipe())
        return held if held and (held.info.head, held.info.recipe) == wanted else None


def _as_bytes(raw: bytes) -> bytes:
    if not isinstance(raw, bytes | bytearray | memoryview):
        raise TypeError(f"a message must be bytes, not {type(raw).__name__}")
    return bytes(raw)


def _author(user: str | None) -> Author:
    if user is not None and not user.strip():
        raise UserError("the user's name is empty; to teach as the admin, give None")
    return Author("python", user, is_user=user is not None)


def _result_of(scan: Scan, evidence: int) -> Result:
    verdict = scan.verdict
    return Result(
        probability=verdict.probability,
        log_odds=verdict.log_odds,
        verdict=verdict.category,
        action=verdict.action,
        evidence=scan.explanation(max(evidence, _EVIDENCE))[:evidence] if evidence else [],
        score=verdict.score,
        rule=verdict.rule,
        model=verdict.model,
    )
