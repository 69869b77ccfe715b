"""`python -m benchmarks.rules INDEX...`: how much CPU time 1,000 rules add to a scan."""

import random
import string
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import yaml

from benchmarks import report
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus
from nbmilter.config.loader import parse_config
from nbmilter.learning.builder import current_snapshot
from nbmilter.policy import Envelope
from nbmilter.scanner import Scanner
from nbmilter.scoring.model import ServedModel

RULES = 1000
_MESSAGES = 200
_ROUNDS = 5
_ENVELOPE = Envelope("sender@example.net", ("user@example.org",), "192.0.2.1")
_CONDITIONS: dict[str, Callable[[str], object]] = {
    "subject": lambda word: f"*{word}*{word[::-1]}*",
    "from": lambda word: f"*@{word}.example",
    "header": lambda word: {"X-Mailer": f"{word}*"},
    "attachment": lambda word: f"*.{word}",
    "link": lambda word: f"*.{word}.example",
}
KINDS = {**{field: [field] for field in _CONDITIONS}, "all five": list(_CONDITIONS)}


def scanner_with(fields: list[str], folder: Path) -> Scanner:
    """With the starter model, whose scan is the quickest."""
    rng, rules = random.Random(1), []
    for number in range(RULES if fields else 0):
        field, word = rng.choice(fields), "".join(rng.choices(string.ascii_lowercase, k=7))
        rules.append({"name": f"r{number}", field: _CONDITIONS[field](word), "then": "quarantine"})
    config = parse_config(yaml.safe_dump({"state_dir": ".", "rules": rules}), folder / "config")
    return Scanner(config, ServedModel(current_snapshot(config)))


def cpu_times(scanners: list[Scanner], raws: list[bytes]) -> list[float]:
    """The mean of each message's best time. Scanners take turns, so that load hits all alike."""
    times = [
        [[_cpu_time(scanner, raw) for raw in raws] for scanner in scanners] for _ in range(_ROUNDS)
    ]
    return list(np.min(times, axis=0).mean(axis=1))


def _cpu_time(scanner: Scanner, raw: bytes) -> float:
    started = time.process_time()
    scanner.scan(raw, _ENVELOPE)
    return time.process_time() - started


@benchmark_command
def main(corpora: list[Corpus]) -> None:
    """Time scans of a sample of each TREC INDEX, without rules and with 1,000 of each kind."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        scanners = [scanner_with(fields, Path(folder)) for fields in ([], *KINDS.values())]
        for corpus in corpora:
            step = max(len(corpus.entries) // _MESSAGES, 1)
            raws = [entry.path.read_bytes() for entry in corpus.entries[::step]]
            plain, *ruled = cpu_times(scanners, raws)
            added = (f"{each / plain - 1:+.0%}" for each in ruled)
            rows.append([corpus.name, f"{plain * 1e6:.0f} µs", *added])
    report.print_hardware()
    report.print_table(f"{RULES:,} rules", ["Corpus", "No rules", *KINDS], rows)


if __name__ == "__main__":
    main()
