"""Every fault: a function that breaks a rig under load, and returns once the cause is removed.

Nothing here repairs the daemon, except to start it again when all of it was stopped, as systemd
would. Each function checks that its fault took effect.
"""

import contextlib
import functools
import itertools
import os
import resource
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from nbmilter.daemon.monitoring import MOST_CLIENTS
from nbmilter.store.journal import Journal
from nbmilter.store.records import PEOPLE
from nbmilter.store.snapshot import SNAPSHOT_NAME, SnapshotError, SnapshotFile
from tests.faults import disk
from tests.faults.ledger import RECIPIENTS
from tests.faults.next_hop import Misbehaviour
from tests.faults.rig import QUARANTINED_DOMAIN, ROUTES, WORKERS
from tests.support import smtp
from tests.support.daemon import NBMILTER, wait_until
from tests.support.mail import make_message, write_messages
from tests.support.milter import MilterClient, packet

_GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
_BATCH = 50
_batch_starts = itertools.count(2_000_000, _BATCH)


@dataclass(frozen=True)
class Fault:
    inject: Callable
    may_duplicate: bool = False
    """The proxy may be cut off between the next hop's 250 and its own."""
    ends_processes: bool = False
    is_unnoticed: bool = False
    """No sender may be deferred or lose a connection."""
    needs_own_disk: bool = False


FAULTS = {}


def fault(**qualities):
    def register(inject):
        FAULTS[inject.__name__] = Fault(inject, **qualities)
        return inject

    return register


def let_mail_flow(rig, messages=20):
    goal = len(rig.ledger.letters) + messages
    wait_until(lambda: len(rig.ledger.letters) >= goal, "mail to flow", seconds=60)


def _is_dead(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _wait_until_replaced(rig, victims, role="worker", count=WORKERS):
    def is_replaced():
        living = [child for child in rig.daemon.children(role) if child not in victims]
        return len(living) == count and all(map(_is_dead, victims))

    wait_until(is_replaced, f"a new {role}", seconds=90)


# Processes


@fault(may_duplicate=True, ends_processes=True)
def one_worker_killed(rig):
    victim = rig.daemon.children()[0]
    victim.kill()
    _wait_until_replaced(rig, [victim])


@fault(may_duplicate=True, ends_processes=True)
def all_workers_killed(rig):
    victims = rig.daemon.children()
    for victim in victims:
        victim.kill()
    _wait_until_replaced(rig, victims)


@fault(may_duplicate=True, ends_processes=True)
def worker_hangs(rig):
    victim = rig.daemon.children()[0]
    victim.suspend()
    _wait_until_replaced(rig, [victim])


@fault(ends_processes=True, is_unnoticed=True)
def trainer_killed(rig):
    (victim,) = rig.daemon.children("trainer")
    victim.kill()
    _wait_until_replaced(rig, [victim], "trainer", count=1)


@fault(may_duplicate=True, ends_processes=True)
def daemon_killed(rig):
    family = psutil.Process(rig.daemon.process.pid).children()
    rig.daemon.kill()
    wait_until(lambda: all(map(_is_dead, family)), "the daemon to die")
    rig.daemon.start()


@fault(may_duplicate=True, ends_processes=True)
def supervisor_killed(rig):
    orphans = psutil.Process(rig.daemon.process.pid).children()
    rig.daemon.process.kill()
    rig.daemon.process.wait()
    wait_until(lambda: all(map(_is_dead, orphans)), "the orphans to exit", seconds=60)
    rig.daemon.start()


@fault(ends_processes=True)
def daemon_restarted(rig):
    rig.daemon.stop()
    assert rig.daemon.process.returncode == 0
    rig.daemon.start()


# The next hop


def _let_senders_suffer(rig):
    """Until those who wait on the proxy's own replies have been deferred or refused."""
    goal = rig.setbacks() + 4
    wait_until(lambda: rig.setbacks() >= goal, "the fault to reach the senders")


@fault(may_duplicate=True)
def next_hop_down(rig):
    with rig.exposed_to_next_hop():
        let_mail_flow(rig)
        rig.next_hop.stop()
        try:
            _let_senders_suffer(rig)
        finally:
            rig.next_hop.start()


def _misbehave(rig, misbehaviour):
    relay_timeout = "1s" if misbehaviour.reply is smtp.STALL else "80s"
    # The timeout comes first, or those who met the stall before it would wait out the long one.
    with rig.exposed_to_next_hop(relay_timeout), rig.next_hop.misbehaving(misbehaviour):
        _let_senders_suffer(rig)


_MISBEHAVIOURS = {
    "greets_with_5xx": Misbehaviour("CONNECT", b"554 5.3.2 No service"),
    "stalls_at_mail": Misbehaviour("MAIL", smtp.STALL),
    "stalls_at_the_end": Misbehaviour("END", smtp.STALL),
    "answers_421": Misbehaviour("DATA", b"421 4.3.2 Shutting down"),
    "answers_4xx": Misbehaviour("END", b"452 4.3.1 Out of space"),
    "answers_5xx": Misbehaviour("END", b"554 5.6.0 Content refused"),
    "defers_a_recipient": Misbehaviour("RCPT", b"450 4.2.0 Busy", RECIPIENTS[0]),
    "refuses_a_recipient": Misbehaviour("RCPT", b"550 5.1.1 Unknown", RECIPIENTS[1]),
    "dies_mid_data": Misbehaviour("BODY", smtp.HANG_UP),
    "dies_before_its_250": Misbehaviour("STORED", smtp.HANG_UP),
}
FAULTS |= {
    f"next_hop_{name}": Fault(
        functools.partial(_misbehave, misbehaviour=misbehaviour),
        may_duplicate=misbehaviour.stage == "STORED",
    )
    for name, misbehaviour in _MISBEHAVIOURS.items()
}


# Clients and reloads


@fault(is_unnoticed=True)
def clients_vanish(rig):
    """Their sender is in no ledger, so any part that is delivered shows as a stray."""
    unfinished = make_message(0, is_spam=False)
    for ends_with_reset in (False, True):
        clients = [smtp.Client(rig.port(route)) for route in ROUTES]
        for client in clients:
            assert client.begin().startswith(b"354")
            client.socket.sendall(unfinished)
        postfix = MilterClient(rig.daemon.ports["milter"])
        assert postfix.begin() is None
        postfix.socket.sendall(packet(b"B", unfinished)[:-10])
        let_mail_flow(rig)
        for client in (*clients, postfix):
            linger = struct.pack("ii", ends_with_reset, 0)
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            client.close()


@fault(is_unnoticed=True)
def reloads(rig):
    daemon = rig.daemon
    daemon.configure(thresholds={"tag": 0.95})
    for _ in range(5):
        daemon.process.send_signal(signal.SIGHUP)
        let_mail_flow(rig, messages=5)
    failures = daemon.reloads("config", "error")
    daemon.config_path.write_text("thresholds: {tag: [")
    wait_until(lambda: daemon.reloads("config", "error") > failures, "the bad config's refusal")
    let_mail_flow(rig)
    daemon.configure(thresholds={"tag": 0.9})


@fault(is_unnoticed=True)
def metrics_clients_idle(rig):
    daemon, supervisor = rig.daemon, psutil.Process(rig.daemon.process.pid)
    before = supervisor.num_fds()
    with contextlib.ExitStack() as idle:
        for _ in range(5 * MOST_CLIENTS):
            idle.enter_context(smtp.connect(daemon.ports["metrics"]))
        assert daemon.healthy()
        assert supervisor.num_fds() < before + 2 * MOST_CLIENTS


@fault(may_duplicate=True)
def worker_out_of_descriptors(rig):
    """Idle clients take them all, and the worker still gets a new config."""
    daemon, victim = rig.daemon, rig.daemon.children()[0]
    limits, most = victim.rlimit(resource.RLIMIT_NOFILE), victim.num_fds() + 2
    victim.rlimit(resource.RLIMIT_NOFILE, (most, limits[1]))
    try:
        with contextlib.ExitStack() as idle:
            for _ in range(900):
                idle.enter_context(smtp.connect(daemon.ports["milter"]))
                if victim.num_fds() >= most:
                    break
            assert victim.num_fds() >= most - 2
            daemon.configure(thresholds={"tag": 0.96})
    finally:
        victim.rlimit(resource.RLIMIT_NOFILE, limits)
    daemon.configure(thresholds={"tag": 0.9})


# The state folder


def _quarantine_replies(rig):
    """The first digit of the proxy's and the milter's replies to mail that must be quarantined."""
    message = make_message(0, is_spam=True, body=_GTUBE)
    recipients = [f"<user@{QUARANTINED_DOMAIN}>"]
    routes = ("direct", "milter")
    return {smtp.send(rig.port(route), message, recipients=recipients)[:1] for route in routes}


def _check_that_writing_fails_safely(rig):
    assert _quarantine_replies(rig) == {b"4"}
    let_mail_flow(rig)


@fault(needs_own_disk=True, is_unnoticed=True)
def disk_full(rig):
    with disk.full(rig.daemon.state_dir):
        wait_until(lambda: not rig.teacher.teach_one(), "a lesson to be refused")
        _check_that_writing_fails_safely(rig)
        learning = rig.daemon.run("learn", *_new_batch(rig), check=False)
        assert learning.returncode != 0 and "Traceback" not in learning.stderr, learning.stderr
    assert _quarantine_replies(rig) == {b"2"}


@fault(needs_own_disk=True, is_unnoticed=True)
def disk_turns_read_only(rig):
    with disk.read_only_for_new_files(rig.daemon.state_dir):
        rig.teacher.teach_one()
        _check_that_writing_fails_safely(rig)
    assert _quarantine_replies(rig) == {b"2"}


@fault(needs_own_disk=True, ends_processes=True)
def disk_read_only_at_start(rig):
    rig.daemon.stop()
    with disk.read_only(rig.daemon.state_dir):
        rig.daemon.start()
        assert rig.daemon.metric("nbmilter_model_starter") == 0
        assert not rig.teacher.teach_one()
        _check_that_writing_fails_safely(rig)


def _truncate(file):
    file.truncate(file.seek(0, os.SEEK_END) // 2)


def _flip_a_bit(file):
    middle = file.seek(0, os.SEEK_END) // 2
    byte = os.pread(file.fileno(), 1, middle)[0]
    os.pwrite(file.fileno(), bytes([byte ^ 0x10]), middle)


def _is_sound(snapshot_path):
    try:
        return bool(SnapshotFile(snapshot_path).refresh())
    except SnapshotError:
        return False


def _damage_snapshot(rig, damage, while_running):
    """With no lesson or command to prompt it, the daemon must rebuild the file."""
    path = rig.daemon.state_dir / SNAPSHOT_NAME
    with rig.teacher.paused():
        rig.daemon.wait_for_model()
        if not while_running:
            rig.daemon.stop()
        with path.open("r+b") as file:
            damage(file)
        if not while_running:
            rig.daemon.start()
        let_mail_flow(rig)
        wait_until(lambda: _is_sound(path), "a sound snapshot", seconds=120)
        wait_until(lambda: rig.daemon.metric("nbmilter_model_starter") == 0, "the site's model")


FAULTS |= {
    f"snapshot_{name}{'' if while_running else '_at_start'}": Fault(
        functools.partial(_damage_snapshot, damage=damage, while_running=while_running),
        ends_processes=not while_running,
        is_unnoticed=while_running,
    )
    for name, damage in (("truncated", _truncate), ("bit_flipped", _flip_a_bit))
    for while_running in (True, False)
}


# Learning


def _new_batch(rig):
    """The arguments of a `learn` of 2 * _BATCH new messages."""
    start = next(_batch_starts)
    numbers, folder = range(start, start + _BATCH), rig.daemon.folder / f"batch-{start}"
    spam = write_messages(folder / "spam", numbers, is_spam=True)
    return ["--spam", spam, "--ham", write_messages(folder / "ham", numbers, is_spam=False)]


def _start_learning(rig, batch):
    command = [*NBMILTER, "learn", *batch, "-c", rig.daemon.config_path]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def _lessons(rig):
    """People's, since the filter may be teaching itself all the while."""
    with Journal(rig.daemon.state_dir) as journal:
        return sum(journal.counts(PEOPLE))


def _has_opened(process, name_part):
    with contextlib.suppress(psutil.Error):
        return any(name_part in file.path for file in psutil.Process(process.pid).open_files())


@fault(is_unnoticed=True)
def learn_killed(rig):
    """Once while it reads, once while it writes the model. A batch counts whole or not at all."""
    with rig.teacher.paused():
        before, batch = _lessons(rig), _new_batch(rig)
        for working_file in ("bulk.lock", f".{SNAPSHOT_NAME}."):
            with _start_learning(rig, batch) as process:
                while not _has_opened(process, working_file):
                    assert process.poll() is None, f"learn ended before it opened {working_file}"
                    time.sleep(0.001)
                process.kill()
            assert _lessons(rig) in (before, before + 2 * _BATCH)
        rig.daemon.run("learn", *batch)
        assert _lessons(rig) == before + 2 * _BATCH


@fault(is_unnoticed=True)
def two_learns_at_once(rig):
    with rig.teacher.paused():
        before, batches = _lessons(rig), [_new_batch(rig), _new_batch(rig)]
        runs = [_start_learning(rig, batch) for batch in batches]
        assert [run.wait() for run in runs] == [0, 0]
        assert _lessons(rig) == before + 4 * _BATCH
