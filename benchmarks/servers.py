"""What a running filter spends on each message, behind Postfix or as a proxy."""

import contextlib
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.costs import cpu_so_far
from tests.faults.ledger import RECIPIENTS, Ledger
from tests.faults.next_hop import NextHop
from tests.faults.senders import Load, Sender
from tests.support.daemon import Daemon
from tests.support.postfix import Postfix

MILTER_SENDERS = 4
WARM_UP = 50
_MESSAGES_PER_TURN = 250
_SECONDS_FOR_DEFERRED_WORK = 0.4
_SECONDS_FOR_THE_TRAINER = 2.5
_UNSCORED_CLIENT = "192.0.2.1"
_SCORED_CLIENT = "198.51.100.1"


@dataclass(frozen=True)
class ProxyCost:
    cpu: float
    p50: float
    p99: float


class Milter(NamedTuple):
    port: int
    pids: list[int]
    prepare: Callable[[bytes], bytes] = bytes
    """What an earlier milter would have done to the message."""
    learns: bool = False
    """Its trainer works on after its turn, so all its time counts, from first turn to last."""


def milter_cpu(milters: list[Milter], mail: list[bytes]) -> list[float]:
    """Each one's CPU time per message, behind its own Postfix, with a connection per message.

    They get the same mail in turns, so that a slow spell of the machine hits all alike. The
    first fifth is not timed: in it they load the tables and code that only some mail needs.
    """
    ledger, spent, warm_up = Ledger(), [0.0] * len(milters), len(mail) // 5

    def send(number: int, messages: list[bytes]) -> None:
        postfix, messages = postfixes[number], list(map(milters[number].prepare, messages))
        senders = [("milter", Sender(postfix.port)) for _ in range(MILTER_SENDERS)]
        with Load(ledger, messages, senders, RECIPIENTS[:1]) as load:
            load.wait()
        postfix.wait_until_empty(seconds=300)
        time.sleep(_SECONDS_FOR_DEFERRED_WORK)

    with NextHop(ledger) as next_hop, contextlib.ExitStack() as stack:
        postfixes = [
            stack.enter_context(Postfix("milter", milter.port, next_hop.port)) for milter in milters
        ]
        for number in range(len(milters)):
            send(number, mail[:warm_up])
        time.sleep(_SECONDS_FOR_THE_TRAINER)
        at_first = [cpu_so_far(milter.pids) for milter in milters]
        for start in range(warm_up, len(mail), _MESSAGES_PER_TURN):
            for number, milter in enumerate(milters):
                before = cpu_so_far(milter.pids)
                send(number, mail[start : start + _MESSAGES_PER_TURN])
                spent[number] += cpu_so_far(milter.pids) - before
        time.sleep(_SECONDS_FOR_THE_TRAINER)
        for number, milter in enumerate(milters):
            if milter.learns:
                spent[number] = cpu_so_far(milter.pids) - at_first[number]
    _check_all_arrived(ledger)
    return [seconds / len(mail[warm_up:]) for seconds in spent]


def proxy_cost(daemon: Daemon, mail: list[bytes], *, scoring: bool) -> ProxyCost:
    """One message at a time on a kept-open connection. Latency runs from XFORWARD to the 250."""
    ledger, latencies = Ledger(), []
    client = _SCORED_CLIENT if scoring else _UNSCORED_CLIENT
    sender = Sender(daemon.ports["proxy"], keep_open=True, preamble=f"XFORWARD ADDR={client}")
    with NextHop(ledger) as next_hop, contextlib.closing(sender):
        daemon.configure(
            proxy={"relay": next_hop.address}, policy={"allow": {"clients": [_UNSCORED_CLIENT]}}
        )
        scored_before = scored_messages(daemon)
        for message in mail[:WARM_UP]:
            sender.deliver(ledger.open("proxy", message, RECIPIENTS[:1]))
        before = cpu_so_far([daemon.process.pid])
        for message in mail[WARM_UP:]:
            letter = ledger.open("proxy", message, RECIPIENTS[:1])
            started = time.perf_counter()
            sender.deliver(letter)
            latencies.append(time.perf_counter() - started)
        spent = cpu_so_far([daemon.process.pid]) - before
    _check_all_arrived(ledger)
    check_scored("nbmilter", scored_messages(daemon) - scored_before, len(mail) if scoring else 0)
    percentiles = statistics.quantiles(latencies, n=100)
    return ProxyCost(spent / len(latencies), percentiles[49], percentiles[98])


def scored_messages(daemon: Daemon) -> int:
    verdicts = ("ham", "unsure", "spam")
    return int(sum(daemon.metric("nbmilter_messages_total", verdict=each) for each in verdicts))


def check_scored(name: str, scored: int, expected: int) -> None:
    if scored != expected:
        raise RuntimeError(f"{name} scored {scored} messages, not {expected}; the timing is void")


def _check_all_arrived(ledger: Ledger) -> None:
    if failed := [letter for letter in ledger.letters if letter.deferrals or not letter.arrivals]:
        raise RuntimeError(f"{len(failed)} messages failed, so the timing is void: {failed[:3]}")
