"""CPU time per message beside the peers. Each learns the same mail and is timed on other mail."""

import contextlib
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import report, servers, workers, workload
from benchmarks.corpus import Corpus, write_index
from benchmarks.costs import command_cost, median_costs, own_memory
from benchmarks.machine import scratch
from benchmarks.peers import bogofilter, rspamd
from benchmarks.report import megabytes, milliseconds
from tests.faults.ledger import RECIPIENTS
from tests.support.daemon import NBMILTER, Daemon

_MOST_THROUGH_POSTFIX = 1250
_EVERYTHING_ON = {
    "authentication": {"trusted": [workload.VERIFIER], "own_domains": ["example.org"]},
    "learning": {"auto": True},
}
_USERS_LESSONS = 20
_IMPORT_NUMPY = "import os; os.environ['OPENBLAS_NUM_THREADS'] = '1'; import numpy; print()"

Cells = dict[str, str]


def run(corpora: list[Corpus], parts: list[str]) -> None:
    columns: dict[str, Cells] = {}
    for corpus in corpora:
        mail = workload.split_beside(corpus, corpora[0])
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


def _trained(mail: workload.Split, folder: Path, **settings: Any) -> Daemon:
    daemon = Daemon(folder / "nbmilter", **settings)
    daemon.run("learn", "--corpus", write_index(folder / "index", mail.learned))
    return daemon


def _with_model_of(trained: Daemon, name: str, **settings: Any) -> Daemon:
    daemon = Daemon(trained.folder.with_name(name), **settings)
    shutil.copytree(trained.state_dir, daemon.state_dir)
    return daemon


def _with_everything_on(mail: workload.Split, folder: Path) -> Daemon:
    """The recipient has taught it too, so each message gets a personal verdict."""
    daemon = _trained(mail, folder / "everything", **_EVERYTHING_ON)
    lessons = write_index(folder / "users", mail.learned[:_USERS_LESSONS])
    daemon.run("learn", "--corpus", lessons, "--user", RECIPIENTS[0])
    return daemon


def _milter(mail: workload.Split, folder: Path) -> Cells:
    messages = [workload.for_smtp(entry) for entry in mail.unseen[:_MOST_THROUGH_POSTFIX]]
    usual, full = _trained(mail, folder), _with_everything_on(mail, folder)
    daemons = usual, _with_model_of(usual, "forgetful", lookback="off"), full
    with rspamd.running() as peer, contextlib.ExitStack() as stack:
        for daemon in daemons:
            stack.enter_context(daemon)
        for entry in mail.learned:
            peer.learn(entry)
        before, lessons_before = peer.scanned(), full.metric("nbmilter_model_messages")
        milters = [servers.Milter(each.ports["milter"], [each.process.pid]) for each in daemons]
        milters[-1] = milters[-1]._replace(prepare=workload.authenticated, learns=True)
        milters.append(servers.Milter(peer.milter_port, peer.pids))
        ours, without_lookback, with_all, theirs = servers.milter_cpu(milters, messages)
        for daemon in daemons:
            servers.check_scored("nbmilter", servers.scored_messages(daemon), len(messages))
        servers.check_scored("rspamd", peer.scanned() - before, len(messages))
        self_taught = full.metric("nbmilter_model_messages") - lessons_before
    return {
        "Milter behind Postfix: nbmilter": milliseconds(ours),
        f"Milter behind Postfix: rspamd {rspamd.version()} + Redis": milliseconds(theirs),
        "**nbmilter ÷ rspamd**": f"**{ours / theirs:.2f}**",
        "The same with `lookback: off`": f"{without_lookback / theirs:.2f}",
        "The same with authentication, users and self-teaching": f"{with_all / theirs:.2f}",
        "Messages that it then taught itself": f"{self_taught / len(messages):.0%}",
    }


def _workers(mail: workload.Split, folder: Path) -> Cells:
    messages = [workload.for_smtp(entry) for entry in mail.unseen[:_MOST_THROUGH_POSTFIX]]
    one = _trained(mail, folder, spamd={"allow_learn": True})
    two = _with_model_of(one, "two", spamd={"allow_learn": True}, workers=2)
    with one, two:
        single, double = workers.throughputs([one, two], messages)
        cells = {
            "Milter, messages a second: one worker": f"{single.per_second:,.0f}",
            "Milter, messages a second: two workers": f"{double.per_second:,.0f}",
            "**Two workers ÷ one**": f"**{double.per_second / single.per_second:.2f}**",
            "Cores that the senders took from the two": f"{double.senders_cores:.2f}",
        }
        for name, daemon in (("One worker", one), ("Two workers", two)):
            waits = workers.latency(daemon, messages, mail.unseen[::-1])
            cells |= {
                f"{name}: 25 MB messages that arrived": f"{waits.large_messages}",
                f"{name}: lessons that arrived": f"{waits.lessons}",
                f"{name}: latency of ordinary mail meanwhile, p50": milliseconds(waits.p50),
                f"{name}: the same, p99": milliseconds(waits.p99),
            }
    return cells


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
    "workers": _workers,
    "scan": _scan,
    "proxy": _proxy,
    "learn": _learn,
}
