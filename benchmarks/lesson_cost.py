"""`python -m benchmarks.lesson_cost INDEX...`: what one lesson costs a daemon that holds many."""

import itertools
import time

import click

from benchmarks import report, workload
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus, Entry
from benchmarks.costs import cpu_so_far, process_trees
from benchmarks.scale import variants
from benchmarks.site_filters import OurDaemon, our_daemon
from nbmilter.store.journal import Journal
from nbmilter.store.snapshot import MOST_PATCH_BYTES, SNAPSHOT_NAME

_WARM_UP, _TIMED, _WATCHED = 10, 40, 10


def _teach_one_a_second(site: OurDaemon, entries: list[Entry]) -> None:
    for number, entry in enumerate(entries):
        started = time.monotonic()
        site.report(entry, f"user{number % 30}@example.org")
        time.sleep(max(0, 1 - (time.monotonic() - started)))


def _delay(site: OurDaemon, entry: Entry) -> float:
    started = time.monotonic()
    site.report(entry, "user0@example.org")
    site.wait_until_live()
    return time.monotonic() - started


@benchmark_command
@click.option("--lessons", type=click.IntRange(min=200), default=100_000, show_default=True)
def main(corpora: list[Corpus], lessons: int) -> None:
    """Two workers. The costs are those of all the daemon's processes, idle work included.

    Every second lesson has the wrong label: it surprises the model, as a user's report does.
    """
    entries = workload.distinct_and_shuffled([e for corpus in corpora for e in corpus.entries])
    cut = _WARM_UP + _TIMED + _WATCHED
    new = [Entry(e.path, e.is_spam != number % 2) for number, e in enumerate(entries[:cut])]
    with our_daemon(workers=2) as site:
        daemon = site.daemon
        known = list(itertools.islice(variants(entries[cut:], daemon.folder / "mail"), lessons))
        started = time.monotonic()
        site.teach_as_admin(known)
        learning = time.monotonic() - started
        site.wait_until_live()
        _teach_one_a_second(site, new[:_WARM_UP])
        pids, snapshot = [daemon.process.pid], daemon.state_dir / SNAPSHOT_NAME

        def spent() -> tuple[float, int, int]:
            written = sum(process.io_counters().write_chars for process in process_trees(pids))
            return cpu_so_far(pids), written, snapshot.stat().st_size

        before = spent()
        _teach_one_a_second(site, new[_WARM_UP:][:_TIMED])
        cpu, written, patch = (
            (now - was) / _TIMED for now, was in zip(spent(), before, strict=True)
        )
        delay = max(_delay(site, entry) for entry in new[-_WATCHED:])
        next_base = before[2] * patch / MOST_PATCH_BYTES
        rows = {
            "Lessons held": f"{daemon.metric('nbmilter_model_messages'):,.0f}",
            "`learn` of them all, elapsed": f"{learning:.0f} s",
            "Model on disk": report.megabytes(before[2]),
            "Journal on disk": report.megabytes(
                (daemon.state_dir / Journal.FILE_NAME).stat().st_size
            ),
            "One lesson: CPU": report.milliseconds(cpu),
            "Written, to disk and to shared memory": f"{written / 1e6:.2f} MB",
            "Its share of the next whole model": f"{next_base / 1e6:.2f} MB",
            "Until live in every worker, longest": f"{delay:.2f} s",
        }
    report.print_hardware()
    report.print_table("One lesson a second", ["Measure", "Value"], map(list, rows.items()))


if __name__ == "__main__":
    main()
