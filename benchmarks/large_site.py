"""`python -m benchmarks.large_site INDEX...`: a site at the default limit of lessons."""

import itertools
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path

import click
import psutil

from benchmarks import report, workload
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus, write_index
from benchmarks.machine import scratch
from benchmarks.scale import variants
from nbmilter.store.journal import Journal
from nbmilter.store.snapshot import SNAPSHOT_NAME
from tests.support.daemon import NBMILTER, Daemon, wait_until

_LONGEST_SECONDS = 3600


def _memory() -> int:
    """Of all the processes that we started, with shared pages counted once."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        try:
            total += process.memory_full_info().pss
        except psutil.Error:
            continue
    return total


def _measured(name: str, job: Callable[[], object]) -> list[str]:
    report.progress(f"large site: {name}")
    samples, is_done = [], threading.Event()

    def watch() -> None:
        while not is_done.wait(1):
            samples.append(_memory())

    watcher, started = threading.Thread(target=watch), time.monotonic()
    watcher.start()
    try:
        job()
    finally:
        seconds = time.monotonic() - started
        is_done.set()
        watcher.join()
    row = [name, f"{seconds:.0f} s", report.megabytes(max([*samples, _memory()]))]
    report.progress(", ".join(row))
    return row


@benchmark_command
@click.option("--lessons", type=click.IntRange(min=200), default=250_000, show_default=True)
@click.option(
    "--earlier",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The `nbmilter` command of an earlier release. It teaches the site, which is upgraded.",
)
def main(corpora: list[Corpus], lessons: int, earlier: Path | None) -> None:
    """Most lessons are altered copies of the mail of each TREC INDEX. There are two workers."""
    entries = workload.distinct_and_shuffled([e for corpus in corpora for e in corpus.entries])
    with scratch() as folder:
        mail = list(itertools.islice(variants(entries, folder / "mail"), lessons))
        daemon, backup = Daemon(folder / "site", workers=2), folder / "backup"
        snapshot, index = daemon.state_dir / SNAPSHOT_NAME, write_index(folder / "index", mail)
        teacher = [earlier] if earlier else NBMILTER

        def run(program: list[object], *words: object) -> None:
            subprocess.run([*program, *words, "-c", daemon.config_path], check=True, stdout=2)

        def wait_for_upgrade() -> None:
            def has_new_model() -> object:
                assert not daemon.metric("nbmilter_model_starter")
                time.sleep(1)
                return daemon.reloads("model")

            wait_until(has_new_model, "the rebuilt model", _LONGEST_SECONDS)

        rows = [_measured("`learn` of them all", lambda: run(teacher, "learn", "--corpus", index))]
        try:
            if earlier:
                rows.append(_measured("Upgrade, until mail is filtered", daemon.start))
                rows.append(_measured("Then until the rebuilt model serves", wait_for_upgrade))
                daemon.stop()
            rows.append(_measured("Start", daemon.start))
            rows.append(_measured("`model rebuild`", lambda: run(NBMILTER, "model", "rebuild")))
            rows.append(
                _measured("`model export`", lambda: run(NBMILTER, "model", "export", backup))
            )
            held = daemon.metric("nbmilter_model_messages")
        finally:
            daemon.stop()
        files = {
            "Model": snapshot,
            "Journal": daemon.state_dir / Journal.FILE_NAME,
            "Backup": backup,
        }
        sizes = [[name, report.megabytes(path.stat().st_size)] for name, path in files.items()]
    report.print_hardware()
    report.print_table(f"{held:,.0f} lessons", ["Step", "Time", "Memory, at most"], rows)
    report.print_table("On disk", ["File", "Size"], sizes)


if __name__ == "__main__":
    main()
