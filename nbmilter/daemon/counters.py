"""Numbers that the daemon's processes share, in one table of shared memory with a row for each.

A process writes only its own row, so there are no locks, and its counts outlive it. Every series is
declared here, which is why no label can ever hold text from a message.
"""

import bisect
import itertools
import mmap
import os
import tempfile
from typing import NamedTuple, get_args

from nbmilter.frontends.service import ErrorKind, FrontendName
from nbmilter.policy import Action, Category

Series = tuple[str, ...]
"""A metric's name, then its label values."""

_MEMORY_FOLDER = "/dev/shm"


class Counter(NamedTuple):
    name: str
    help: str
    labels: tuple[str, ...]
    values: list[tuple[str, ...]]


class Histogram(NamedTuple):
    name: str
    help: str
    bounds: tuple[float, ...]


_OUTCOMES = [
    (category, action)
    for category in get_args(Category)
    for action in get_args(Action)
    if (category == "spam") == (action != "pass")
]
_SCORED = ("ham", "unsure", "spam")

MESSAGES = Counter(
    "nbmilter_messages",
    "Messages handled.",
    ("frontend", "verdict", "action"),
    [(frontend, *outcome) for frontend in get_args(FrontendName) for outcome in _OUTCOMES],
)
LMTP_COPIES = Counter(
    "nbmilter_lmtp_copies",
    "Copies that LMTP delivered or quarantined, by their recipient's own verdict.",
    ("verdict", "action"),
    [(category, action) for category, action in _OUTCOMES if action != "reject"],
)
DRY_RUN = Counter(
    "nbmilter_dry_run",
    "Messages delivered by a dry run, by what would have been done.",
    ("action",),
    [("quarantine",), ("reject",)],
)
SHADOW = Counter(
    "nbmilter_shadow_messages",
    "Messages that the shadow model scored too.",
    ("verdict", "shadow_verdict"),
    list(itertools.product(_SCORED, _SCORED)),
)
ERRORS = Counter("nbmilter_errors", "Faults.", ("kind",), [(kind,) for kind in get_args(ErrorKind)])
RELOADS = Counter(
    "nbmilter_reloads",
    "Attempts to put a new config or model in service.",
    ("what", "result"),
    list(itertools.product(("config", "model"), ("ok", "error"))),
)
LOG_LINES_DROPPED = Counter(
    "nbmilter_log_lines_dropped", "Log lines that standard error would not take.", (), [()]
)
STOPPED = Counter(
    "nbmilter_outbound_deferred", "Messages deferred because their account is stopped.", (), [()]
)
COUNTERS = (MESSAGES, LMTP_COPIES, STOPPED, DRY_RUN, SHADOW, ERRORS, RELOADS, LOG_LINES_DROPPED)

SCAN_DURATION = Histogram(
    "nbmilter_scan_duration_seconds",
    "Time to read and score a message.",
    (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1),
)
PROBABILITY = Histogram(
    "nbmilter_spam_probability",
    "Spam probability of scored messages.",
    (0.001, 0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 0.999, 1),
)
SIZE = Histogram(
    "nbmilter_message_size_bytes", "Size of messages.", tuple(4**power for power in range(5, 14))
)
HISTOGRAMS = (SCAN_DURATION, PROBABILITY, SIZE)

# What a child tells the supervisor. Times are on the monotonic clock.
HEARTBEAT = ("heartbeat",)
UPDATE_TAKEN = ("update_taken",)
TAKEN_BY_SUBJECT: dict[str, Series] = {
    "config": UPDATE_TAKEN,
    **{subject: (*UPDATE_TAKEN, subject) for subject in ("model", "shadow", "suspects")},
}
SCANNING = ("scanning",)
"""The fingerprint of the message that is being scored, or 0."""
CLUSTER_CONNECTED = ("cluster_connected",)
CLUSTER_SYNCED_AT = ("cluster_synced_at",)
CLUSTER_PENDING = ("cluster_pending",)
NOTICES_RAN_AT = ("notices_ran_at",)
"""On the wall clock."""
WITHOUT_NOTICES = ("without_notices",)
"""Recipients of held mail who may not be the site's own."""
RELEASE_REQUESTS = ("release_requests",)

# What the supervisor tells the console. Each is 0 or 1.
CONFIG_REFUSED = ("config_refused",)
MODEL_REFUSED = ("model_refused",)
RESTART_NEEDED = ("restart_needed",)

SUPERVISOR_ROW, TRAINER_ROW, CONSOLE_ROW, FIRST_WORKER_ROW = range(4)

_SERIES: list[Series] = [
    HEARTBEAT,
    *TAKEN_BY_SUBJECT.values(),
    SCANNING,
    CLUSTER_CONNECTED,
    CLUSTER_SYNCED_AT,
    CLUSTER_PENDING,
    NOTICES_RAN_AT,
    WITHOUT_NOTICES,
    RELEASE_REQUESTS,
    CONFIG_REFUSED,
    MODEL_REFUSED,
    RESTART_NEEDED,
    *((counter.name, *values) for counter in COUNTERS for values in counter.values),
    *(
        (histogram.name, part)
        for histogram in HISTOGRAMS
        for part in ("sum", *map(str, range(len(histogram.bounds) + 1)))
    ),
]
_COLUMN = {series: column for column, series in enumerate(_SERIES)}


class CounterRow:
    def __init__(self, cells: "memoryview[float]") -> None:
        self._cells = cells

    def __getitem__(self, series: Series) -> float:
        return self._cells[_COLUMN[series]]

    def __setitem__(self, series: Series, value: float) -> None:
        self._cells[_COLUMN[series]] = value

    def count(self, counter: Counter, *labels: str) -> None:
        self._cells[_COLUMN[counter.name, *labels]] += 1

    def observe(self, histogram: Histogram, value: float) -> None:
        first = _COLUMN[histogram.name, "sum"]
        self._cells[first] += value
        self._cells[first + 1 + bisect.bisect_left(histogram.bounds, value)] += 1


class CounterTable:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        cells, width = memoryview(mmap.mmap(descriptor, 0)).cast("d"), len(_SERIES)
        self.rows = [
            CounterRow(cells[start : start + width]) for start in range(0, len(cells), width)
        ]

    @classmethod
    def create(cls, rows: int) -> "CounterTable":
        descriptor = create_memory_file("counters")
        os.posix_fallocate(descriptor, 0, rows * len(_SERIES) * 8)
        return cls(descriptor)

    def total(self, *series: str) -> float:
        return sum(row[series] for row in self.rows)


def create_memory_file(name: str) -> int:
    """A nameless file in memory, which the daemon's processes pass around by descriptor."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(f"nbmilter-{name}")
    # A Python that was built for an old C library, as conda-forge's is, lacks that call.
    folder = _MEMORY_FOLDER if os.access(_MEMORY_FOLDER, os.W_OK) else None
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.dup(file.fileno())
