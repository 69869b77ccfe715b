"""`python -m benchmarks.soak INDEX...`: real mail through every front end, with faults injected.

Meanwhile users vote, the filter teaches itself, a trap is fed, rules apply, and held mail is
released from notices and in the console. The first half of the mail meets every fault. The second
half meets only those that end no process, so that a leak would show.
"""

import contextlib
import itertools
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks import report, workload
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus, write_index
from benchmarks.levels import Levels
from benchmarks.machine import scratch
from benchmarks.soak_readers import Readers
from nbmilter.store.journal import Journal
from tests.faults.catalogue import FAULTS
from tests.faults.ledger import TRAP, Ledger
from tests.faults.rig import STRAIGHT, THROUGH_POSTFIX, Rig
from tests.faults.teacher import Crowd

_LEARNED_FIRST = 1000
_VOTED_ON = 250
_PAUSE_BETWEEN_VOTES = 0.15
_SPAM_PER_BAIT = 20
_MOST_QUEUED = 500
_SAMPLES = 16
_FEWEST_TO_LEVEL_OFF = 50_000
_LOW_BOUNDS = {
    "learning": {"auto": True, "traps": [TRAP], "max_automatic": 2000},
    "lookback": {"messages": 10_000},
    "retention": {"history": "30s"},
}
# It duplicates every message that it meets, whatever the filter does.
_LEFT_OUT = "next_hop_dies_before_its_250"
_WITHOUT_READERS = (
    "disk_read_only_at_start",  # It remounts the state folder.
    "learn_killed",  # These count lessons.
    "two_learns_at_once",
    "snapshot_truncated",  # These would kill this process, while it has the model mapped.
    "snapshot_truncated_at_start",
)

_FAILURES = {
    "Lost": "missing",
    "Refused or bounced through our fault": "wrongly_refused",
    "Body altered": "altered",
    "Delivered unscored": "unscored",
    "Released twice": "released_twice",
    "Delivered to the trap": "reached_the_trap",
}
_OUTCOMES = {
    "Sent": "route",
    "Delivered": "arrivals",
    "Also addressed to the trap": "trapped",
    "Released": "releases",
    "Still held, as a release was not confirmed": "is_still_held",
    "Refused by the next hop, on purpose": "refused",
    "Deferred at the door, then retried": "deferrals",
    "Duplicated": "duplicated",
}


@benchmark_command
@click.option("--messages", type=click.IntRange(min=1000), default=250_000, show_default=True)
@click.option("--seconds", type=click.IntRange(min=10), default=3600, show_default=True)
@click.option("--postfix-share", type=click.FloatRange(0, 1), default=0.05, show_default=True)
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="An SVG or PNG file.")
def main(
    corpora: list[Corpus], messages: int, seconds: int, postfix_share: float, plot: Path | None
) -> None:
    """Send the mail of each TREC INDEX over and over, until either bound is reached."""
    entries = workload.distinct_and_shuffled(
        [each for corpus in corpora for each in corpus.entries]
    )
    mail = [(workload.for_smtp(entry), entry.is_spam) for entry in entries]
    bait = frozenset([message for message, is_spam in mail if is_spam][::_SPAM_PER_BAIT])
    report.print_hardware()
    with scratch(in_memory=True) as folder:
        tempfile.tempdir = str(folder)  # Postfix's queues go there too.
        rig = Rig(folder / "nbmilter", Ledger(gives_ids=True, bait=bait), reinjects=False)
        rig.teacher = Crowd(rig.daemon.ports["spamd"], mail[-_VOTED_ON:])
        rig.daemon.configure(**_LOW_BOUNDS)
        readers = Readers(rig, mail)
        with rig:
            index = write_index(folder / "index", entries[:_LEARNED_FIRST])
            rig.daemon.run("learn", "--corpus", index)
            rig.daemon.wait_for_model()
            soak = Soak(rig, readers, [message for message, _ in mail], messages, seconds)
            soak.run(postfix_share)
            has_passed = soak.print_report()
            if plot:
                soak.levels.plot(plot)
            if not has_passed:
                raise click.ClickException("the soak found failures")


class Soak:
    def __init__(
        self, rig: Rig, readers: Readers, mail: list[bytes], total: int, seconds: int
    ) -> None:
        self._readers = readers
        self._rig, self._mail, self._total, self._seconds = rig, mail, total, seconds
        self._injected: Counter[str] = Counter()
        self._unrecovered: list[str] = []
        self.levels = Levels(rig.daemon)
        self._is_over = threading.Event()
        self._started, self._elapsed = time.monotonic(), 0.0

    def run(self, postfix_share: float) -> None:
        rig = self._rig
        with (
            rig.load(self._mail_for_postfix(postfix_share), THROUGH_POSTFIX),
            rig.load(itertools.cycle(self._mail), STRAIGHT),
            rig.teacher.teaching(_PAUSE_BETWEEN_VOTES),
            self._readers.at_work(),
        ):
            try:
                self._follow_schedule()
            finally:
                self._is_over.set()
        self._elapsed = time.monotonic() - self._started
        rig.wait_until_delivered()

    def _sent(self) -> int:
        return len(self._rig.ledger.letters)

    def _share_of_time(self) -> float:
        return (time.monotonic() - self._started) / self._seconds

    def _follow_schedule(self) -> None:
        """Mail goes on past its total while faults are due, but never past the time."""
        for due, name in self._schedule():
            while max(self._sent() / self._total, self._share_of_time()) < due:
                time.sleep(0.1)
            if name and self._share_of_time() < 1:
                report.progress(f"{self._sent():,} sent; {name}")
                self._inject(name)
            elif not name:
                self.levels.sample(self._sent())

    def _inject(self, name: str) -> None:
        """A failure is kept for the report, and the mail goes on."""
        self._injected[name] += 1
        try:
            with self._readers.turn if name in _WITHOUT_READERS else contextlib.nullcontext():
                FAULTS[name].inject(self._rig)
            self._rig.wait_until_recovered()
        except Exception:
            self._unrecovered.append(name)
            traceback.print_exc()
            if not self._rig.daemon.running:
                self._rig.daemon.start()

    def _schedule(self) -> list[tuple[float, str | None]]:
        """Faults by name, and None for a sample, each with the share of the run to wait for."""
        possible = [
            name
            for name, fault in FAULTS.items()
            if name != _LEFT_OUT and (self._rig.has_own_disk or not fault.needs_own_disk)
        ]
        possible.sort(key=lambda name: not FAULTS[name].ends_processes)
        gentle = [name for name in possible if not FAULTS[name].ends_processes]
        events: list[tuple[float, str | None]] = [
            (start + number / (len(names) + 1) / 2, name)
            for start, names in ((0, possible), (0.5, gentle))
            for number, name in enumerate(names, 1)
        ]
        events += [(number / _SAMPLES, None) for number in range(1, _SAMPLES + 1)]
        return sorted(events, key=lambda event: event[0])

    def _mail_for_postfix(self, share: float) -> Iterator[bytes]:
        """No more than its share, and no faster than it delivers."""
        for number, message in enumerate(itertools.cycle(reversed(self._mail))):
            while number >= share * self._sent() or (
                number % 100 == 0 and self._rig.backlog() > _MOST_QUEUED
            ):
                if self._is_over.wait(0.1):
                    return
            yield message

    def print_report(self) -> bool:
        """False if anything was lost, changed or wrongly refused, or did not level off."""
        print(
            f"Sent {self._sent():,} of {self._total:,} messages in {self._elapsed:.0f} s, "
            f"{self._sent() / self._elapsed:.0f} a second. The `direct` routes lead straight to a "
            "front end (`direct` itself to the proxy), and the others through Postfix. "
            "The proxy and LMTP relay to a next hop that checks each message.\n"
        )
        print(f"The senders and the next hop took {time.process_time():.0f} s of CPU.\n")
        print(self._readers.describe(), end="\n\n")
        checks = [self._report_mail(), self._report_levels(), self._report_votes()]
        cuts = sum(count for name, count in self._injected.items() if FAULTS[name].may_duplicate)
        print(
            f"Faults injected: {self._injected.total()} of {len(self._injected)} kinds, "
            f"of which {cuts} can duplicate a message. "
            f"Failed checks: {', '.join(self._unrecovered) or 'none'}."
        )
        return all(checks) and not self._unrecovered

    def _report_mail(self) -> bool:
        ledger, routes, rows = self._rig.ledger, [*STRAIGHT, *THROUGH_POSTFIX], []
        for title, quality in (_OUTCOMES | _FAILURES).items():
            counts = ledger.count_by_route(quality)
            rows.append([title, *(f"{counts[each]:,}" for each in routes), f"{counts.total():,}"])
        report.print_table("Messages", ["Messages", *routes, "All"], rows)
        print(f"Deliveries that nobody sent: {len(ledger.strays)}.\n")
        failures = [letter for quality in _FAILURES.values() for letter in ledger.where(quality)]
        for letter in failures[:20]:
            report.progress(f"failed: {letter}")
        return not (failures or ledger.strays or self._rig.next_hop.crashes)

    def _report_levels(self) -> bool:
        self.levels.print_tables()
        if self._sent() < _FEWEST_TO_LEVEL_OFF:
            print("The run is too short to say whether these level off.")
            return True
        growing = self.levels.still_growing()
        print(f"Still growing in the last quarter: {', '.join(growing) or 'nothing'}.")
        return not growing

    def _report_votes(self) -> bool:
        crowd = self._rig.teacher
        kinds = Counter(kind for _, _, kind in crowd.acknowledged)
        lost = crowd.lost_lessons()
        with Journal(self._rig.daemon.state_dir) as journal:
            own, trapped = (sum(journal.counts((teacher,))) for teacher in ("auto", "trap"))
        print(
            f"Votes acknowledged: {kinds.total():,}, from "
            f"{len({user for _, user, _ in crowd.acknowledged})} users, of which "
            f"{kinds['wrong']:,} wrong and {kinds['withdrawn']:,} withdrawals; lost: {len(lost)}. "
            f"Lessons held at the end: {own:,} self-taught and {trapped:,} from the trap."
        )
        return not lost and own > 0


if __name__ == "__main__":
    main()
