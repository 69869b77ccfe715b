"""What a second worker adds, and how long ordinary mail waits behind large mail and lessons.

Postfix would take most of a small machine for itself. So these senders speak the milter protocol,
from bytes that are made beforehand, with a connection for each message.
"""

import base64
import itertools
import random
import re
import socket
import statistics
import struct
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from benchmarks.corpus import Entry
from benchmarks.servers import check_scored, scored_messages
from tests.support.daemon import Daemon
from tests.support.milter import packet, strings

_SENDERS = 8
_TURNS = 3
_SECONDS_PER_TURN = 2.0
_SECONDS_OF_LATENCY = 8.0
_LARGE_BYTES = 25 * 10**6
_PAUSES = {"ordinary": 0.005, "large": 0.5, "lesson": 0.1}
_BODY_PACKET = 65535

_OFFER = packet(b"O", struct.pack("!III", 6, 0x1FF, 0x1FFFFF))
_ENVELOPE = (
    packet(b"C", strings("client.example.net") + b"4\x30\x39" + strings("192.0.2.1"))
    + packet(b"M", strings("<sender@example.net>"))
    + packet(b"R", strings("<user@example.org>"))
    + packet(b"T")
)
_CONTINUE = packet(b"c")


class Throughput(NamedTuple):
    per_second: float
    senders_cores: float


class Latency(NamedTuple):
    p50: float
    p99: float
    large_messages: int
    lessons: int


def throughputs(daemons: list[Daemon], mail: list[bytes]) -> list[Throughput]:
    """The daemons take turns, so that a slow spell of the machine hits all alike."""
    contents = list(map(_packets, mail))
    rounds = [[_flood(daemon, contents) for daemon in daemons] for _ in range(1 + _TURNS)]
    return [sorted(turns)[_TURNS // 2] for turns in zip(*rounds[1:], strict=True)]


def latency(daemon: Daemon, mail: list[bytes], lessons: list[Entry]) -> Latency:
    """From connecting to the verdict, for one ordinary message at a time."""
    send = partial(_send, daemon.ports["milter"])
    work = {
        "ordinary": (send, itertools.cycle(list(map(_packets, mail)))),
        "large": (send, itertools.repeat(_packets(_large_message()))),
        "lesson": (partial(_teach, daemon.ports["spamd"]), lessons),
    }
    with ThreadPoolExecutor(len(work)) as threads:
        jobs = [
            threads.submit(_timed, *work[kind], _SECONDS_OF_LATENCY, _PAUSES[kind]) for kind in work
        ]
    ordinary, *others = (job.result() for job in jobs)
    percentiles = statistics.quantiles(ordinary, n=100, method="inclusive")
    return Latency(percentiles[49], percentiles[98], *map(len, others))


def _flood(daemon: Daemon, contents: list[bytes]) -> Throughput:
    port, mail, scored = daemon.ports["milter"], itertools.cycle(contents), scored_messages(daemon)
    started, cpu_before = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(_SENDERS) as threads:
        jobs = [
            threads.submit(_timed, partial(_send, port), mail, _SECONDS_PER_TURN)
            for _ in range(_SENDERS)
        ]
    elapsed, cpu = time.perf_counter() - started, time.process_time() - cpu_before
    sent = sum(len(job.result()) for job in jobs)
    check_scored("nbmilter", scored_messages(daemon) - scored, sent)
    return Throughput(sent / elapsed, cpu / elapsed)


def _timed(
    action: Callable[[Any], None], items: Iterable[Any], seconds: float, pause: float = 0
) -> list[float]:
    """How long the action took on each item, for as many as there is time for."""
    deadline, times = time.perf_counter() + seconds, []
    for item in items:
        if (started := time.perf_counter()) > deadline:
            break
        action(item)
        times.append(time.perf_counter() - started)
        if pause:
            time.sleep(pause)
    return times


def _packets(message: bytes) -> bytes:
    header, _, body = message.partition(b"\r\n\r\n")
    fields = (field.partition(b":") for field in re.split(rb"\r\n(?![ \t])", header))
    return b"".join(
        [
            *(packet(b"L", strings(name, value.replace(b"\r", b""))) for name, _, value in fields),
            *(
                packet(b"B", body[at : at + _BODY_PACKET])
                for at in range(0, len(body), _BODY_PACKET)
            ),
            packet(b"E"),
        ]
    )


def _send(port: int, content: bytes) -> None:
    with socket.socket() as client:
        client.connect(("127.0.0.1", port))
        client.sendall(_OFFER + _ENVELOPE)
        _read_to_continue(client)
        client.sendall(content)
        _read_to_continue(client)


def _read_to_continue(client: socket.socket) -> None:
    answer = b""
    while not answer.endswith(_CONTINUE):
        answer += (more := client.recv(65536))
        if not more or answer[4:5] == b"y":
            raise RuntimeError(f"the milter answered {answer!r}, so the timing is void")


def _teach(port: int, lesson: Entry) -> None:
    raw = lesson.path.read_bytes()
    request = f"TELL SPAMC/1.5\r\nMessage-class: {lesson.label}\r\nSet: local\r\n"
    with socket.create_connection(("127.0.0.1", port)) as client, client.makefile("rb") as answer:
        client.sendall(f"{request}Content-length: {len(raw)}\r\n\r\n".encode() + raw)
        if b"EX_OK" not in (status := answer.readline()):
            raise RuntimeError(f"a lesson got {status!r}, so the timing is void")


def _large_message() -> bytes:
    attachment = base64.encodebytes(random.Random(0).randbytes(_LARGE_BYTES * 57 // 78))
    return (
        b"From: sender@example.net\nSubject: Photos\nMIME-Version: 1.0\n"
        b"Content-Type: multipart/mixed; boundary=b\n\n--b\n\nHere they are.\n--b\n"
        b"Content-Type: application/zip\nContent-Transfer-Encoding: base64\n\n%b--b--\n"
        % attachment
    ).replace(b"\n", b"\r\n")
