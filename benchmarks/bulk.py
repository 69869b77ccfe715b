"""`python -m benchmarks.bulk INDEX...`: a bulk `scan` beside bogofilter, start-up included.

Both learn the same mail and score the same other mail. bogofilter uses one core.
"""

from pathlib import Path

from benchmarks import report, workload
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus, write_index
from benchmarks.costs import command_cost, median_costs
from benchmarks.machine import scratch
from benchmarks.peers import bogofilter
from tests.support.daemon import NBMILTER, Daemon


@benchmark_command
def main(corpora: list[Corpus]) -> None:
    """Print elapsed and CPU time, and their ratios, for each TREC INDEX."""
    report.print_hardware()
    columns = {}
    for corpus in corpora:
        report.progress(f"bulk: {corpus.name}")
        with scratch() as folder:
            columns[corpus.name] = _compared(workload.split(corpus.entries), folder)
    report.print_columns("Bulk scan", "Median of five runs", columns)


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


if __name__ == "__main__":
    main()
