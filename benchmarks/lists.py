"""`python -m benchmarks.lists`: how CPU time grows with lists, policies and the quarantine."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from click.testing import CliRunner

from benchmarks import report
from nbmilter import policy
from nbmilter.cli import nbmilter
from nbmilter.config.loader import parse_config
from nbmilter.daemon.config_watcher import ConfigWatcher
from nbmilter.frontends.listener import is_within
from nbmilter.store.quarantine import Quarantine, StoredEnvelope

SIZES = (1_000, 10_000)
Work = Callable[[], object]


def addresses(count: int, domain: str) -> list[str]:
    return [f"user{number}@{domain}" for number in range(count)]


def recipients_against_lists(count: int, folder: Path) -> Work:
    allowed, blocked, traps = (addresses(count, f"{name}.example") for name in "abt")
    config = parse_config(
        f"policy: {{allow: {{recipients: {allowed}}}, block: {{recipients: {blocked}}}}}\n"
        f"learning: {{traps: {traps}}}\n",
        folder,
    )
    envelope = policy.Envelope(recipients=tuple(addresses(count, "example.org")))
    return lambda: (policy.exemption(config, envelope), policy.decide(config, envelope, 0.0, "1"))


def clients_against_networks(count: int, folder: Path) -> Work:
    networks = [f"10.{number // 256}.{number % 256}.0/{24 + number % 9}" for number in range(count)]
    config = parse_config(
        f"allowed_clients: {networks}\npolicy: {{block: {{clients: {networks}}}}}\n", folder
    )

    def admit_and_decide() -> None:
        for number in range(100):
            client = f"192.0.2.{number}"
            is_within(client, config.allowed_clients)
            policy.decide(config, policy.Envelope(client=client), 0.0, "1")

    return admit_and_decide


def reloading_policies(count: int, folder: Path) -> Work:
    path = folder / "nbmilter.yaml"
    lines = (
        f"  {each}:\n    thresholds: {{tag: 0.95}}\n" for each in addresses(count, "a.example")
    )
    path.write_text("recipients:\n" + "".join(lines))
    return lambda: ConfigWatcher(path).read(is_requested=True)


def releasing(count: int, folder: Path) -> Work:
    path, quarantine = folder / "nbmilter.yaml", Quarantine(folder)
    path.write_text("state_dir: .\nproxy: {relay: 'maildir:released'}\n")
    for number in range(count):
        envelope = StoredEnvelope("a@example.net", ("b@example.org",), None, f"Q{number}", 1.0)
        quarantine.store(b"Subject: offer\r\n\r\nText\r\n", envelope)
    command = ["quarantine", "release", "-c", str(path), *(f"Q{number}" for number in range(20))]

    def release() -> None:
        result = CliRunner().invoke(nbmilter, command)
        assert result.exit_code == 0, result.output

    return release


CASES = {
    "A message to N recipients, against three lists of N": recipients_against_lists,
    "100 clients, against two lists of N networks": clients_against_networks,
    "Reading N recipient policies for a reload": reloading_policies,
    "Releasing 20 of N messages, by queue id": releasing,
}


def cpu_time(prepare: Callable[[int, Path], Work], count: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        work = prepare(count, Path(folder))
        started = time.process_time()
        work()
        return f"{time.process_time() - started:.3f} s"


def main() -> None:
    rows = [[name, *(cpu_time(case, size) for size in SIZES)] for name, case in CASES.items()]
    report.print_hardware()
    report.print_table("Long lists", ["CPU time", *(f"N = {size:,}" for size in SIZES)], rows)


if __name__ == "__main__":
    main()
