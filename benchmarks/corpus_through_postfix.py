"""Send a corpus through real Postfix in each mode, and account for every message. Needs root.

    python -m benchmarks.corpus_through_postfix INDEX

Postfix changes some mail by itself: it turns a bare CR into a space, for one. So a control run
without the filter comes first, and each mode must deliver what the control delivered.
"""

import re
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.corpus import read_index
from benchmarks.report import print_table, progress
from tests.support.daemon import Daemon
from tests.support.postfix import MODES, Postfix, postfix_for
from tests.support.smtp import Client, Sink, to_crlf

_CLIENTS = 4
_QUEUE_SECONDS = 1800
_OWN_HOPS = re.compile(
    rb"(?m)^Received: from (?:client\.example\.net|localhost) .*\n"
    rb"\tby mx\.example\.org .*\n(?:\t.*\n)*"
)
_VERDICTS = re.compile(rb"(?im)^x-spam(?:-\S*)?:.*\n(?:[ \t].*\n)*")

Copies = dict[int, list[bytes]]
"""What arrived, by the message's place in the corpus."""


def deliver_all(postfix: Postfix, sink: Sink, messages: list[bytes]) -> Copies:
    def send_share(first: int) -> None:
        with Client(postfix.port) as client:
            for number in range(first, len(messages), _CLIENTS):
                client.send(messages[number], recipients=[f"<{number}@example.org>"])

    sink.reset()
    with postfix, ThreadPoolExecutor(_CLIENTS) as clients:
        list(clients.map(send_share, range(_CLIENTS)))
        postfix.wait_until_empty(_QUEUE_SECONDS)
    copies: Copies = defaultdict(list)
    for delivery in sink.deliveries:
        # A bounce has no number, and leaves its message missing.
        if number := re.match(rb"RCPT TO:<(\d+)@", delivery.rcpts[0]):
            copies[int(number[1])].append(delivery.data)
    return copies


def header_of(message: bytes) -> bytes:
    return message.partition(b"\r\n\r\n")[0] + b"\r\n"


def body_of(message: bytes) -> bytes:
    return message.partition(b"\r\n\r\n")[2]


def original_fields(message: bytes) -> bytes:
    return _VERDICTS.sub(b"", _OWN_HOPS.sub(b"", header_of(message)))


def lacks_only_forged_fields(ours: bytes, theirs: bytes) -> bool:
    """Postfix moves the end of a broken header into the body. Before the queue, we see it first."""
    moved, empty_line, rest = body_of(theirs).partition(b"\r\n\r\n")
    cleaned = _VERDICTS.sub(b"", moved + empty_line)
    return body_of(theirs) != body_of(ours) == cleaned + rest


class Tally(NamedTuple):
    arrived_once: int
    scored: int
    header_as_control: int
    body_as_control: int
    or_less_forged_fields: int
    body_as_sent: int

    def accounts_for(self, total: int) -> bool:
        bodies = self.body_as_control + self.or_less_forged_fields
        return self.arrived_once == self.scored == self.header_as_control == bodies == total


def tally(copies: Copies, control: Copies, messages: list[bytes]) -> Tally:
    once = {number: arrived[0] for number, arrived in copies.items() if len(arrived) == 1}
    pairs = [(ours, control[number][0]) for number, ours in once.items() if control[number]]
    return Tally(
        len(once),
        sum(bool(re.search(rb"verdict=(ham|unsure|spam) ", header_of(m))) for m in once.values()),
        sum(original_fields(ours) == original_fields(theirs) for ours, theirs in pairs),
        sum(body_of(ours) == body_of(theirs) for ours, theirs in pairs),
        sum(lacks_only_forged_fields(ours, theirs) for ours, theirs in pairs),
        sum(body_of(ours) == body_of(messages[number]) for number, ours in once.items()),
    )


def main(index: Path) -> int:
    corpus = read_index(index)
    messages = [to_crlf(entry.path.read_bytes()) for entry in corpus.entries]
    with tempfile.TemporaryDirectory() as folder, Sink() as sink:
        progress("Postfix alone")
        control = deliver_all(Postfix(None, 0, sink.port), sink, messages)
        rows = {"Postfix alone": tally(control, control, messages)}
        with Daemon(folder, workers=2) as daemon:
            for mode in MODES:
                progress(mode)
                copies = deliver_all(postfix_for(daemon, mode, sink), sink, messages)
                rows[mode] = tally(copies, control, messages)
    print_table(
        f"{corpus.name}: {len(messages):,} messages",
        ["", *(name.replace("_", " ").capitalize() for name in Tally._fields)],
        [[name, *(f"{count:,}" for count in counts)] for name, counts in rows.items()],
    )
    return 0 if all(rows[mode].accounts_for(len(messages)) for mode in MODES) else 1


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1])))
