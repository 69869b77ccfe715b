"""`python -m benchmarks.budget`: the CPU time that scanning a monstrous message takes."""

import time
from collections.abc import Callable

from benchmarks import report
from nbmilter.config.schema import Config
from nbmilter.learning.recipe import starter_snapshot
from nbmilter.message.editing import replace_verdict
from nbmilter.policy import Envelope, verdict_headers
from nbmilter.scanner import Scanner
from nbmilter.scoring.model import ServedModel
from tests.support.costly import COSTLY, GIANTS
from tests.support.padded import MONSTERS

# A process loads each library once, with the first message that needs it.
_FIRST_USES = [b"\ncaf\xe9", "\npаy".encode(), b"Content-Type: text/html\n\n<font color=red>"]


def _cpu_time(function: Callable[..., object], *arguments: object) -> str:
    started = time.process_time()
    function(*arguments)
    return f"{time.process_time() - started:.2f} s"


def main() -> None:
    scanner, rows = Scanner(Config(), ServedModel(starter_snapshot())), []
    for raw in _FIRST_USES:
        fields = verdict_headers(scanner.scan(raw, Envelope()).verdict)
    for name, make in (MONSTERS | COSTLY | GIANTS).items():
        raw = make()
        times = _cpu_time(scanner.scan, raw, Envelope()), _cpu_time(replace_verdict, raw, fields)
        rows.append([name, f"{len(raw) / 1e6:.1f} MB", *times])
    report.print_hardware()
    report.print_table("CPU time", ["Message", "Size", "Read and score", "Add the headers"], rows)


if __name__ == "__main__":
    main()
