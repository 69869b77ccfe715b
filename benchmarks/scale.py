"""Whether scanning stays flat, and learning linear, as the number of lessons grows."""

import itertools
import random
import re
import string
from collections.abc import Iterator
from pathlib import Path

from benchmarks import report, servers, workload
from benchmarks.corpus import Corpus, Entry, write_index
from benchmarks.costs import command_cost, median_cost, own_memory
from benchmarks.machine import scratch
from benchmarks.report import megabytes, milliseconds
from nbmilter.store.journal import Journal
from nbmilter.store.snapshot import SNAPSHOT_NAME
from tests.support.daemon import NBMILTER, Daemon

_MOST_UNSEEN = 2000
_PLAIN_WORD = re.compile(rb"(?<= )[a-z]{6,}(?= )")


def run(corpora: list[Corpus], sizes: list[int]) -> None:
    entries = workload.distinct_and_shuffled(
        [each for corpus in corpora for each in corpus.entries]
    )
    cut = min(len(entries) // 3, _MOST_UNSEEN)
    unseen, originals = entries[:cut], entries[cut:]
    columns = {}
    with scratch() as folder:
        report.progress(f"scale: making {max(sizes):,} messages from {len(originals):,}")
        lessons = list(itertools.islice(variants(originals, folder / "lessons"), max(sizes)))
        workload.copy_into(folder / "unseen", unseen)
        for size in sorted(sizes):
            report.progress(f"scale: {size:,} lessons")
            columns[f"{size:,}"] = _measure(lessons[:size], unseen, folder / "unseen")
    report.print_columns("Scale", "Messages learned", columns)


def variants(originals: list[Entry], folder: Path) -> Iterator[Entry]:
    """The originals, then copies with new Message-IDs and, for each round, a new vocabulary."""
    yield from originals
    folder.mkdir()
    letters = string.ascii_lowercase.encode()
    for round_number in itertools.count(1):
        cipher = bytes.maketrans(letters, bytes(random.Random(round_number).sample(letters, 26)))
        for number, entry in enumerate(originals):
            path = folder / f"{round_number}-{number}"
            path.write_bytes(_variant(entry.path.read_bytes(), path.name, cipher))
            yield Entry(path, entry.is_spam)


def _variant(raw: bytes, name: str, cipher: bytes) -> bytes:
    header, body = re.match(rb"(?s)(.*?(?:\n\r?\n|\Z))(.*)", raw).groups()
    header = re.sub(rb"(?im)\AFrom .*\n|^Message-ID:.*\n(?:[ \t].*\n)*", b"", header)
    body = _PLAIN_WORD.sub(lambda word: word[0].translate(cipher), body)
    return f"Message-ID: <{name}@example.net>\n".encode() + header + body


def _measure(lessons: list[Entry], unseen: list[Entry], unseen_folder: Path) -> dict[str, str]:
    with scratch() as folder:
        daemon = Daemon(folder / "nbmilter")
        config, index = ["-c", daemon.config_path], write_index(folder / "index", lessons)
        learning = command_cost([*NBMILTER, "learn", "--corpus", index, *config])
        status = daemon.json("status")
        bulk = median_cost([*NBMILTER, "scan", unseen_folder, *config], len(unseen))
        single = median_cost([*NBMILTER, "scan", unseen[0].path, *config], 1)
        with daemon:
            proxy = servers.proxy_cost(daemon, list(map(workload.for_smtp, unseen)), scoring=True)
            memory = own_memory(daemon.children()[0])
        return {
            "Distinct lessons kept": f"{status['spam_messages'] + status['ham_messages']:,}",
            "`learn`, elapsed": f"{learning.elapsed:.0f} s",
            "`learn`, CPU per message": milliseconds(learning.cpu / len(lessons)),
            "Bulk `scan`, CPU per message": milliseconds(bulk.cpu / len(unseen)),
            "`scan` of one message, elapsed": f"{single.elapsed:.2f} s",
            "Proxy, CPU per message": milliseconds(proxy.cpu),
            "A worker's own memory": megabytes(memory),
            "Model on disk": megabytes((daemon.state_dir / SNAPSHOT_NAME).stat().st_size),
            "Journal on disk": megabytes((daemon.state_dir / Journal.FILE_NAME).stat().st_size),
        }
