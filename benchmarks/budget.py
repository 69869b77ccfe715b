"""`python -m benchmarks.budget`: the CPU time that scanning a monstrous message takes."""

import time

from benchmarks import report
from nbmilter.config.schema import Config
from nbmilter.learning.recipe import starter_snapshot
from nbmilter.mail.editing import replace_verdict
from nbmilter.policy import Envelope, verdict_headers
from nbmilter.scanner import Scanner, ServedModel
from tests.support.padded import MONSTERS


def main() -> None:
    scanner, rows = Scanner(Config(), ServedModel(starter_snapshot())), []
    for name, make in MONSTERS.items():
        raw = make()
        started = time.process_time()
        replace_verdict(raw, verdict_headers(scanner.scan(raw, Envelope()).verdict))
        rows.append([name, f"{len(raw) / 1e6:.1f} MB", f"{time.process_time() - started:.2f} s"])
    report.print_hardware()
    report.print_table("Scanning and adding the headers", ["Message", "Size", "CPU"], rows)


if __name__ == "__main__":
    main()
