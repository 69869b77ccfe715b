"""`python -m benchmarks.delays INDEX`: how long an edit or a lesson takes to go live."""

import contextlib
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable

import redis

from benchmarks import report, workload
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus, Entry, write_index
from benchmarks.machine import program, scratch
from nbmilter.store.journal import Journal
from tests.support.daemon import Daemon, wait_until
from tests.support.redis import PASSWORD, Redis

_TRIALS = 20
# The least that docs/cluster.md says a server needs.
_REDIS_USER = "nbmilter on >{} ~nbmilter:lessons +xadd +xrange +multi +exec +del +time +hello"


def _lessons_live(daemon: Daemon) -> float:
    return daemon.metric("nbmilter_model_messages")


def _teach(daemon: Daemon, entry: Entry) -> None:
    command = [program("spamc"), "-d", "127.0.0.1", "-p", str(daemon.ports["spamd"])]
    command += ["-s", "10000000", "-L", entry.label]
    answer = subprocess.run(command, input=entry.path.read_bytes(), capture_output=True).stdout
    if b"successfully" not in answer:
        raise RuntimeError(f"spamc answered {answer!r}")


def _seconds(action: Callable[..., object], *arguments: object, **keywords: object) -> float:
    started = time.perf_counter()
    action(*arguments, **keywords)
    return time.perf_counter() - started


def _wait_for_lessons(daemons: list[Daemon], count: float) -> None:
    for daemon in daemons:
        wait_until(lambda daemon=daemon: _lessons_live(daemon) == count, "the lessons", 300)


@benchmark_command
def main(corpora: list[Corpus]) -> None:
    """Three daemons share a Redis, and know a third of the first INDEX."""
    mail, delays = workload.split(corpora[0].entries), defaultdict(list)
    with scratch() as folder, contextlib.ExitStack() as stack:
        user = _REDIS_USER.format(PASSWORD).split()
        server = stack.enter_context(Redis(folder / "redis", "--user", *user))
        url = server.url.replace("//:", "//nbmilter:")
        settings = {"cluster": {"url": url}, "spamd": {"allow_learn": True}, "workers": 2}
        first, *others = [Daemon(folder / name, **settings) for name in "abc"]
        first.run("learn", "--corpus", write_index(folder / "index", mail.learned))
        for daemon in (first, *others):
            stack.enter_context(daemon)
        _wait_for_lessons(others, _lessons_live(first))
        with redis.Redis.from_url(server.url) as client:
            stream_size = client.memory_usage("nbmilter:lessons", samples=0)
        journal_size = (first.state_dir / Journal.FILE_NAME).stat().st_size

        for number, entry in enumerate(mail.unseen[:_TRIALS]):
            edit = {"thresholds": {"tag": 0.91 + number / 1000}}
            delays["A config edit is live in every worker"].append(
                _seconds(first.configure, **edit)
            )
            count, started = _lessons_live(first) + 1, time.perf_counter()
            delays["`spamc -L` is acknowledged"].append(_seconds(_teach, first, entry))
            for name, daemons in (("in every worker", [first]), ("on all three servers", others)):
                _wait_for_lessons(daemons, count)
                delays[f"The lesson is live {name}"].append(time.perf_counter() - started)
    report.print_hardware()
    rows = [
        [name, f"{statistics.median(times):.3f} s", f"{max(times):.3f} s"]
        for name, times in delays.items()
    ]
    report.print_table(f"{_TRIALS} trials", ["Until", "Median", "Longest"], rows)
    print(f"The stream takes {stream_size / journal_size:.1f} times the journal's size.")


if __name__ == "__main__":
    main()
