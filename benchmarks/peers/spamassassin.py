"""SpamAssassin's Bayes classifier, local only, in one long-lived Perl process."""

import subprocess
from pathlib import Path

from benchmarks.corpus import Entry
from benchmarks.machine import output_of, program, scratch

_DRIVER = Path(__file__).with_name("spamassassin_online.pl")


def version() -> str:
    return output_of(program("spamassassin"), "-V").split()[2]


def online_scores(entries: list[Entry]) -> list[float]:
    with scratch(in_memory=True) as folder:
        result = subprocess.run(
            [program("perl"), _DRIVER, folder],
            input="".join(f"{entry.label} {entry.path}\n" for entry in entries),
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
    return [float(line) for line in result.stdout.splitlines()]
