"""`python -m benchmarks.soak INDEX...`: real mail through real Postfix, with faults injected.

The first half of the mail meets every fault. The second half meets only those that end no process,
so that the same processes serve all of it and a leak would show.
"""

import itertools
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterator

import click
import psutil

from benchmarks import report, workload
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus, write_index
from benchmarks.costs import own_memory
from benchmarks.machine import scratch
from tests.faults.catalogue import FAULTS
from tests.faults.rig import Rig
from tests.support.postfix import MODES

_LEARNED_FIRST = 1000
_PAUSE_BETWEEN_LESSONS = 2.0
_MOST_QUEUED = 500
_SAMPLES = 10
_ROUNDS_IN_EACH_HALF = 2
# It duplicates every message that it meets, whatever the filter does.
_LEFT_OUT = "next_hop_dies_before_its_250"

_FAILURES = {
    "Lost": "missing",
    "Refused or bounced through our fault": "wrongly_refused",
    "Body altered": "altered",
    "Delivered unscored": "unscored",
}
_OUTCOMES = {
    "Sent": "route",
    "Delivered": "arrivals",
    "Refused by the next hop, on purpose": "refused",
    "Deferred at the door, then retried": "deferrals",
    "Duplicated": "duplicated",
}


@benchmark_command
@click.option("--messages", type=click.IntRange(min=1000), default=100_000, show_default=True)
def main(corpora: list[Corpus], messages: int) -> None:
    """Send the mail of each TREC INDEX, over and over, through Postfix in all three modes."""
    entries = workload.distinct_and_shuffled(
        [each for corpus in corpora for each in corpus.entries]
    )
    report.print_hardware()
    with scratch(in_memory=True) as folder:
        tempfile.tempdir = str(folder)  # Postfix's queues go there too.
        with Rig(folder / "nbmilter") as rig:
            index = write_index(folder / "index", entries[:_LEARNED_FIRST])
            rig.daemon.run("learn", "--corpus", index)
            rig.daemon.wait_for_model()
            soak = Soak(rig, [workload.for_smtp(entry) for entry in entries], messages)
            soak.run()
            if not soak.print_report():
                raise click.ClickException("the soak found failures")


class Soak:
    def __init__(self, rig: Rig, mail: list[bytes], total: int) -> None:
        self._rig, self._mail, self._total = rig, mail, total
        self._injected: Counter[str] = Counter()
        self._fault = ""
        self._unrecovered: list[str] = []
        self._samples: list[list[str]] = []
        self._faults_are_over = threading.Event()
        self._started = time.monotonic()

    def run(self) -> None:
        rig = self._rig
        with (
            rig.load(self._paced_mail(), MODES) as load,
            rig.teacher.teaching(_PAUSE_BETWEEN_LESSONS),
        ):
            for due, name in self._schedule():
                while len(rig.ledger.letters) < due and not load.finished:
                    time.sleep(0.1)
                if name is None:
                    self._sample()
                    continue
                report.progress(f"{len(rig.ledger.letters):,} sent; {name}")
                self._inject(name)
            self._faults_are_over.set()
            load.wait()
        rig.wait_until_delivered(seconds=600)

    def _inject(self, name: str) -> None:
        """A failure is kept for the report, and the mail goes on."""
        self._injected[name] += 1
        self._fault = name
        try:
            FAULTS[name].inject(self._rig)
            self._rig.wait_until_recovered()
        except Exception:
            self._unrecovered.append(name)
            traceback.print_exc()
            if not self._rig.daemon.running:
                self._rig.daemon.start()
        self._fault = ""

    def _schedule(self) -> list[tuple[int, str | None]]:
        """Faults by name, and None for a sample, each with the message number that it waits for."""
        possible = [
            name
            for name, fault in FAULTS.items()
            if name != _LEFT_OUT and (self._rig.has_own_disk or not fault.needs_own_disk)
        ]
        gentle = [name for name in possible if not FAULTS[name].ends_processes]
        half = self._total // 2
        events: list[tuple[int, str | None]] = []
        for start, names in ((0, possible), (half, gentle)):
            names = names * _ROUNDS_IN_EACH_HALF
            step = half // (len(names) + 1)
            events += [(start + step * number, name) for number, name in enumerate(names, 1)]
        events += [(self._total * number // _SAMPLES, None) for number in range(1, _SAMPLES + 1)]
        return sorted(events, key=lambda event: event[0])

    def _paced_mail(self) -> Iterator[bytes]:
        """No faster than Postfix delivers it, and for as long as a fault still needs traffic."""
        for number, message in enumerate(itertools.cycle(self._mail)):
            if number >= self._total and self._faults_are_over.is_set():
                return
            while number % 100 == 0 and self._must_wait():
                time.sleep(0.2)
            yield message

    def _must_wait(self) -> bool:
        # A broken next hop drains no queue, and its fault lasts until senders have met it.
        return not self._fault.startswith("next_hop") and self._rig.backlog() > _MOST_QUEUED

    def _sample(self) -> None:
        daemon = self._rig.daemon
        roles = [
            daemon.children(),
            daemon.children("trainer"),
            [psutil.Process(daemon.process.pid)],
        ]
        oldest_worker = min(worker.create_time() for worker in roles[0])
        row = [f"{len(self._rig.ledger.letters):,}", f"{time.monotonic() - self._started:.0f} s"]
        row.append(f"{time.time() - oldest_worker:.0f} s")
        for processes in roles:
            memory = report.megabytes(max(map(own_memory, processes)))
            row.append(f"{memory}; {max(process.num_fds() for process in processes)}")
        self._samples.append(row)

    def print_report(self) -> bool:
        """False if anything was lost, changed or wrongly refused."""
        ledger, teacher = self._rig.ledger, self._rig.teacher
        rows = []
        for title, quality in (_OUTCOMES | _FAILURES).items():
            counts = ledger.count_by_route(quality)
            rows.append([title, *(f"{counts[mode]:,}" for mode in MODES), f"{counts.total():,}"])
        report.print_table("Messages", ["Messages", *MODES, "All"], rows)
        header = ["Sent", "Time", "Oldest worker's age", "Largest worker", "Trainer", "Supervisor"]
        report.print_table("Own memory; open descriptors", header, self._samples)
        lost_lessons = teacher.lost_lessons()
        cuts = sum(count for name, count in self._injected.items() if FAULTS[name].may_duplicate)
        print(
            f"Faults injected: {self._injected.total()} of {len(self._injected)} kinds, "
            f"of which {cuts} can duplicate a message. "
            f"Failed checks: {', '.join(self._unrecovered) or 'none'}. "
            f"Lessons acknowledged: {len(teacher.acknowledged):,}; lost: {len(lost_lessons)}. "
            f"Deliveries that nobody sent: {len(ledger.strays)}."
        )
        failures = [letter for quality in _FAILURES.values() for letter in ledger.where(quality)]
        for letter in failures[:20]:
            report.progress(f"failed: {letter}")
        return not (failures or lost_lessons or ledger.strays or self._unrecovered)


if __name__ == "__main__":
    main()
