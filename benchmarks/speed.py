"""CPU time per message beside the peers. Each learns the same mail and is timed on other mail."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import report, servers, workload
from benchmarks.corpus import Corpus, write_index
from benchmarks.costs import command_cost, median_costs, own_memory
from benchmarks.machine import scratch
from benchmarks.peers import bogofilter, rspamd
from benchmarks.report import megabytes, milliseconds
from tests.support.daemon import NBMILTER, Daemon

_MOST_THROUGH_POSTFIX = 1500
_IMPORT_NUMPY = "import os; os.environ['OPENBLAS_NUM_THREADS'] = '1'; import numpy; print()"

Cells = dict[str, str]


def run(corpora: list[Corpus], parts: list[str]) -> None:
    columns: dict[str, Cells] = {}
    for corpus in corpora:
        mail = workload.split(corpus.entries)
        size = sum(entry.path.stat().st_size for entry in mail.unseen) / len(mail.unseen)
        cells = columns[corpus.name] = {
            "Messages learned; unseen": f"{len(mail.learned):,}; {len(mail.unseen):,}",
            "Mean size": f"{size / 1000:.1f} KB",
        }
        for part in parts:
            report.progress(f"speed: {part} on {corpus.name}")
            with scratch() as folder:
                cells |= PARTS[part](mail, folder)
    report.print_columns("Speed", "CPU time per message, unless stated", columns)


def _trained(mail: workload.Split, folder: Path, name: str = "nbmilter", **settings: Any) -> Daemon:
    daemon = Daemon(folder / name, **settings)
    daemon.run("learn", "--corpus", write_index(folder / "index", mail.learned))
    return daemon


def _milter(mail: workload.Split, folder: Path) -> Cells:
    messages = [workload.for_smtp(entry) for entry in mail.unseen[:_MOST_THROUGH_POSTFIX]]
    with (
        _trained(mail, folder) as usual,
        _trained(mail, folder, "forgetful", lookback="off") as forgetful,
        rspamd.running() as peer,
    ):
        for entry in mail.learned:
            peer.learn(entry)
        before, daemons = peer.scanned(), (usual, forgetful)
        milters = [servers.Milter(each.ports["milter"], [each.process.pid]) for each in daemons]
        milters.append(servers.Milter(peer.milter_port, peer.pids))
        ours, without_lookback, theirs = servers.milter_cpu(milters, messages)
        for daemon in daemons:
            servers.check_scored("nbmilter", servers.scored_messages(daemon), len(messages))
        servers.check_scored("rspamd", peer.scanned() - before, len(messages))
    return {
        "Milter behind Postfix: nbmilter": milliseconds(ours),
        f"Milter behind Postfix: rspamd {rspamd.version()} + Redis": milliseconds(theirs),
        "**nbmilter ÷ rspamd**": f"**{ours / theirs:.2f}**",
        "The same with `lookback: off`": f"{without_lookback / theirs:.2f}",
    }


def _scan(mail: workload.Split, folder: Path) -> Cells:
    paths = workload.copy_into(folder / "unseen", mail.unseen)
    scan = [*NBMILTER, "scan", "-c", _trained(mail, folder).config_path]
    peer = bogofilter.Bogofilter(folder / "bogofilter")
    peer.learn(mail.learned)
    names = "".join(f"{path}\n" for path in paths).encode()
    costs = median_costs(
        lambda: command_cost([*scan, folder / "unseen"]),
        lambda: command_cost([*peer.command, "-b", "-T"], names, bogofilter.VERDICTS),
        lines=len(paths),
    )
    ours, theirs = (cost.cpu for cost in costs)
    single, numpy_alone = median_costs(
        lambda: command_cost([*scan, paths[0]]),
        lambda: command_cost([sys.executable, "-c", _IMPORT_NUMPY]),
        lines=1,
    )
    return {
        "Bulk `scan`, with start-up": milliseconds(ours / len(paths)),
        f"`bogofilter -b` {bogofilter.version()}": milliseconds(theirs / len(paths)),
        "**nbmilter ÷ bogofilter**": f"**{ours / theirs:.2f}**",
        "`scan` of one message, elapsed": f"{single.elapsed:.2f} s",
        "Of which starting Python and numpy": f"{numpy_alone.elapsed:.2f} s",
    }


def _proxy(mail: workload.Split, folder: Path) -> Cells:
    messages = [workload.for_smtp(entry) for entry in mail.unseen]
    cells = {}
    with _trained(mail, folder) as daemon:
        for name, scoring in (("Proxy", True), ("Proxy, scoring off", False)):
            cost = servers.proxy_cost(daemon, messages, scoring=scoring)
            cells[name] = milliseconds(cost.cpu)
            cells[f"{name}: latency p50; p99"] = f"{cost.p50 * 1000:.2f}; {milliseconds(cost.p99)}"
        (worker,) = daemon.children()
        cells["A worker's own memory"] = megabytes(own_memory(worker))
        cells["A worker with the shared model and libraries"] = megabytes(worker.memory_info().rss)
    return cells


def _learn(mail: workload.Split, folder: Path) -> Cells:
    entries = mail.learned + mail.unseen
    config, index = Daemon(folder / "nbmilter").config_path, write_index(folder / "index", entries)
    cost = command_cost([*NBMILTER, "learn", "--corpus", index, "-c", config])
    return {
        "Bulk `learn`, with start-up": milliseconds(cost.cpu / len(entries)),
        "Bulk `learn`, messages a second": f"{len(entries) / cost.elapsed:,.0f}",
    }


PARTS: dict[str, Callable[[workload.Split, Path], Cells]] = {
    "milter": _milter,
    "scan": _scan,
    "proxy": _proxy,
    "learn": _learn,
}
