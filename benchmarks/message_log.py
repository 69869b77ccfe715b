"""`python -m benchmarks.message_log`: searching and counting among a million made-up records.

They span 30 days, for 2,000 users in 20 domains, with subjects in four scripts.
"""

import contextlib
import functools
import itertools
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import click
import httpx

from benchmarks import report
from benchmarks.machine import scratch
from nbmilter.config.loader import load_config
from nbmilter.config.schema import Config
from nbmilter.operations import messages, review, totals
from nbmilter.store.message_log import Copy, Judgement, MessageLog, Query, Record
from tests.support.daemon import Daemon, free_port

_DAY = 86400
_DAYS = 30
_USERS = [f"user{number}@domain{number % 20}.example" for number in range(2000)]
_ALPHABETS = [
    *["etaoinshrdlucmfwyp"] * 7,
    "оеаинтсрвлкмдпу",
    "αοιετσνηυρπκμλ",
    "的一是不了人我在有他这",
]
_RARE = "Счёт за ΟΔΌΣ"
_REPEATS = 5


def _records(count: int) -> Iterator[Record]:
    """Only the first has the rare subject, so that a search for it must read all."""
    chance, start = random.Random(1), time.time() - _DAYS * _DAY
    words = [["".join(chance.choices(each, k=6)) for _ in range(5000)] for each in _ALPHABETS]
    for number in range(count):
        score = chance.gauss(8, 4) if chance.random() < 0.3 else chance.gauss(-7, 3)
        verdict = "spam" if score > 2.2 else "unsure" if score > 0 else "ham"
        action = "tag" if verdict == "spam" else "pass"
        judgement = Judgement(verdict, action, score, None, None, score, score, score)
        users = chance.sample(_USERS, 3 if number % 10 == 0 else 1)
        name, host = chance.choice(words[0]), f"{chance.choice(words[1][:20])}.example"
        subject = " ".join(chance.choices(chance.choice(words), k=6))
        yield Record(
            judgement,
            tuple(Copy(judgement, user, (user,), "passed") for user in users),
            start + number * _DAYS * _DAY / count,
            "milter",
            chance.randbytes(16).hex(),
            queue_id=f"{number:010X}",
            message_id=f"<{chance.randbytes(12).hex()}@{host}>",
            client="192.0.2.1",
            sender=f"bounces-{name}@{host}",
            author=f"{name}@{host}",
            author_name=name.title(),
            subject=subject if number else _RARE,
            links=(host, f"www.{host}"),
            phrases=(("text", subject[:20], 1.5),) * 8 * judgement.is_suspect,
        )


def _fill(config: Config, count: int) -> None:
    sightings = ((record, None) for record in _records(count))
    with MessageLog(config.state_dir) as log:
        while batch := list(itertools.islice(sightings, 4096)):
            log.add(batch, count)


def _jobs(config: Config, path: Path) -> dict[str, Callable[[], object]]:
    def search(**filters: object) -> Callable[[], object]:
        return lambda: list(messages.search(config, Query(limit=50, **filters)))

    def command(*words: str) -> Callable[[], object]:
        line = [sys.executable, "-m", "nbmilter", *words, "-c", path]
        return functools.partial(subprocess.run, line, check=True, capture_output=True)

    now, (latest,) = time.time(), messages.search(config, Query(limit=1))
    days = [now - back * _DAY for back in range(_DAYS + 1, -1, -1)]
    return {
        "Search: the latest 50": search(),
        "Search: a rare subject, in other capitals": search(subject="счет ЗА οδος"),
        "Search: a sender that is not there": search(sender="nobody@nowhere"),
        "Search: a sender and a user": search(sender="eta", recipient=_USERS[7]),
        "Search: the same, within a day": search(
            sender="eta", recipient=_USERS[7], since=days[9], until=days[10]
        ),
        "Search: common parts that are rare together": search(
            sender="et", recipient="domain7.", subject="的一", verdicts=("unsure",)
        ),
        "Search: a queue id": search(id="0000000001"),
        "One record by its id": lambda: messages.find(config, latest.id),
        "Overview of 30 days": lambda: totals.overview(config, days),
        "Overview of 30 days, for a user": lambda: totals.overview(config, days, _USERS[7]),
        "Review's ranking of a week": lambda: review.queue(config),
        "Report by user": lambda: totals.report(config, Query(), "user"),
        "The command `search`, with its start: the latest 50": command("search"),
        "The same, for the rare subject": command("search", "--subject", _RARE),
        "The same, as JSON": command("search", "--subject", _RARE, "--json"),
    }


@contextlib.contextmanager
def _pages(config: Config) -> Iterator[dict[str, Callable[[], object]]]:
    """As the admin gets them from a real daemon."""
    address, (latest,) = f"127.0.0.1:{free_port()}", messages.search(config, Query(limit=1))
    lookback = {"messages": latest.number, "keep": "off"}
    daemon = Daemon(config.state_dir.parent, console={"listen": address}, lookback=lookback)
    password = daemon.run("console", "password", "--generate").stdout.strip()
    paths = {
        "the overview of 30 days": "/?period=month",
        "the latest messages": "/messages",
        "a rare subject": f"/messages?subject={_RARE}",
        "a sender and a user": f"/messages?from=eta&to={_USERS[7]}",
        "one message": f"/messages/{latest.id}",
        "review": "/review",
    }
    with daemon, httpx.Client(base_url=f"http://{address}", trust_env=False) as admin:
        admin.post("/sign-in", data={"name": "admin", "password": password})
        yield {
            f"Page: {name}": lambda path=path: admin.get(path).raise_for_status()
            for name, path in paths.items()
        }


def _timed(jobs: dict[str, Callable[[], object]]) -> list[tuple[str, str]]:
    return [
        (name, report.milliseconds(statistics.median(_seconds(job) for _ in range(_REPEATS))))
        for name, job in jobs.items()
    ]


def _seconds(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


@click.command()
@click.option("--records", type=click.IntRange(1), default=1_000_000)
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the log in this folder, and use one that is there.",
)
def main(records: int, keep: Path | None) -> None:
    """Print the median of five runs of each job, with the log in the page cache."""
    with contextlib.nullcontext(keep) if keep else scratch() as folder:
        folder.mkdir(parents=True, exist_ok=True)
        (path := folder / "nbmilter.yaml").write_text(f"state_dir: {folder.absolute()}/state\n")
        config = load_config(path)
        if not MessageLog.exists(config.state_dir):
            report.progress(f"message log: writing {records} records")
            _fill(config, records)
        rows = _timed(_jobs(config, path))
        with _pages(config) as pages:
            rows += _timed(pages)
        size = (config.state_dir / MessageLog.FILE_NAME).stat().st_size
    report.print_table("Message log", ("Job", "Time"), [*rows, ("Size", report.megabytes(size))])
    report.print_hardware()


if __name__ == "__main__":
    main()
