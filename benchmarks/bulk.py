"""`python -m benchmarks.bulk INDEX...`: a bulk `scan` beside bogofilter, start-up included.

Both learn the same mail and score the same other mail. bogofilter uses one core. Then `learn`
and `eval online` take the whole corpus, on one core and on all.
"""

import os
import shutil
from functools import partial
from pathlib import Path

import click

from benchmarks import report, workload
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus, write_index
from benchmarks.costs import Cost, command_cost, median_costs
from benchmarks.machine import scratch
from benchmarks.peers import bogofilter
from tests.support.daemon import NBMILTER, Daemon

_ONE_CORE = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]


@benchmark_command
@click.option("--scan-only", is_flag=True, help="Leave out `learn` and `eval online`.")
def main(corpora: list[Corpus], scan_only: bool) -> None:
    """Print elapsed and CPU time, and their ratios, for each TREC INDEX.

    One that has only ham, or only spam, is scanned after lessons from the first.
    """
    report.print_hardware()
    columns = {}
    for corpus in corpora:
        report.progress(f"bulk: {corpus.name}")
        with scratch() as folder:
            columns[corpus.name] = _compared(workload.split_beside(corpus, corpora[0]), folder)
            if corpus.has_both_classes and not scan_only:
                columns[corpus.name] |= _on_one_core_and_all(corpus, folder)
    report.print_columns("Bulk work", "Median of five runs", columns)


def _compared(mail: workload.Split, folder: Path) -> dict[str, str]:
    paths = workload.copy_into(folder / "unseen", mail.unseen)
    site, peer = Daemon(folder / "nbmilter"), bogofilter.Bogofilter(folder / "bogofilter")
    site.run("learn", "--corpus", write_index(folder / "index", mail.learned))
    peer.learn(mail.learned)
    names = "".join(f"{path}\n" for path in paths).encode()
    ours, theirs = median_costs(
        lambda: command_cost([*NBMILTER, "scan", "-c", site.config_path, folder / "unseen"]),
        lambda: command_cost([*peer.command, "-b", "-T"], names, bogofilter.VERDICTS),
        lines=len(paths),
    )
    name = f"bogofilter {bogofilter.version()}"
    return {
        "Messages": f"{len(paths):,}",
        "Elapsed: nbmilter": f"{ours.elapsed:.2f} s",
        f"Elapsed: {name}": f"{theirs.elapsed:.2f} s",
        "**Elapsed: nbmilter ÷ bogofilter**": f"**{ours.elapsed / theirs.elapsed:.2f}**",
        "CPU: nbmilter": f"{ours.cpu:.2f} s",
        f"CPU: {name}": f"{theirs.cpu:.2f} s",
        "**CPU: nbmilter ÷ bogofilter**": f"**{ours.cpu / theirs.cpu:.2f}**",
    }


def _on_one_core_and_all(corpus: Corpus, folder: Path) -> dict[str, str]:
    site, cells = Daemon(folder / "pupil"), {}
    commands = {"learn": ["learn", "--corpus"], "eval online": ["eval", "online"]}

    def cost(prefix: list[str], command: list[str]) -> Cost:
        shutil.rmtree(site.state_dir, ignore_errors=True)
        return command_cost([*prefix, *NBMILTER, *command, corpus.index, "-c", site.config_path])

    for name, command in commands.items():
        runs = [partial(cost, prefix, command) for prefix in (_ONE_CORE, [])]
        costs = median_costs(*runs, lines=runs[1]().lines_printed)
        for cores, each in zip(("one core", "all cores"), costs, strict=True):
            cells[f"`{name}` on {cores}: messages a second"] = (
                f"{len(corpus.entries) / each.elapsed:,.0f}"
            )
    return cells


if __name__ == "__main__":
    main()
