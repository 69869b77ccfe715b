"""The front ends in a real daemon: one score by every route, and the limits under a memory cap."""

import contextlib
import json
import re
import resource
import subprocess

import psutil
import pytest

from nbmilter.policy import points
from tests.support.daemon import Daemon, wait_until
from tests.support.mail import HAM_WORDS, SPAM_WORDS, make_message, train
from tests.support.milter import MilterClient
from tests.support.postfix import MODES, postfix_for
from tests.support.requirements import PROJECT, need_program
from tests.support.smtp import Client, Sink, connect, send, to_crlf

MB = 2**20


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    limits = {"message_size": "21M", "memory": "21M"}
    with train(Daemon(tmp_path_factory.mktemp("daemon"), limits=limits)) as daemon:
        yield daemon


@pytest.fixture
def capped_worker(daemon):
    """It may grow by five times limits.memory, the headroom that docs/reliability.md asks for."""
    daemon.configure(proxy={"relay": f"maildir:{daemon.maildir}"})
    send(daemon.ports["proxy"], make_message(0, False))
    (worker,) = daemon.children()
    cap = worker.memory_info().data + 5 * 21 * MB
    worker.rlimit(psutil.RLIMIT_DATA, (cap, resource.RLIM_INFINITY))
    yield worker
    assert worker.is_running()
    for kind in ("internal", "scan", "relay"):
        assert daemon.metric("nbmilter_errors_total", kind=kind) == 0, daemon.log()[-2000:]
    worker.rlimit(psutil.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)


def spamc_for(daemon):
    return [need_program("spamc"), "-d", "127.0.0.1", "-p", str(daemon.ports["spamd"])]


def score_in(message):
    return float(re.search(rb"(?m)^X-Spam-Score: (\S+)", message)[1])


@pytest.mark.parametrize("mode", MODES)
def test_postfix_spamc_and_scan_agree_within_half_a_point(daemon, tmp_path, mode):
    messages = [
        to_crlf(path.read_bytes()) for path in (PROJECT / "tests/reading/cases").glob("*.eml")
    ]
    messages += [make_message(1000, True), make_message(1001, False)]
    messages += [make_message(1002, True, f"{HAM_WORDS} {SPAM_WORDS}")]
    mailbox = tmp_path / "mailbox"
    mailbox.mkdir()
    with Sink() as sink, postfix_for(daemon, mode, sink) as postfix:
        for number, message in enumerate(messages):
            send(postfix.port, message, recipients=[f"<{number:02}@example.org>"])
        deliveries = sorted(sink.wait_for(len(messages)), key=lambda delivery: delivery.rcpts)
    by_spamc = []
    for number, delivery in enumerate(deliveries):
        delivered = b"Return-Path: <a@x>\nDelivered-To: u@x\n" + delivery.data.replace(b"\r", b"")
        (mailbox / f"{number:02}.eml").write_bytes(delivered)
        by_spamc.append(score_in(subprocess.check_output(spamc_for(daemon), input=delivered)))
    lines = daemon.run("scan", "--json", mailbox).stdout.splitlines()
    by_scan = [points(json.loads(line)["log_odds"]) for line in lines]
    on_the_wire = [score_in(delivery.data) for delivery in deliveries]
    assert max(on_the_wire) > 5 and min(on_the_wire) < 0
    assert by_spamc == pytest.approx(on_the_wire, abs=0.5)
    assert by_scan == pytest.approx(on_the_wire, abs=0.5)


def test_lesson_from_spamc_is_in_the_journal_when_it_is_acknowledged(daemon):
    daemon.configure(spamd={"allow_learn": True})
    before = daemon.json("status")["spam_messages"]
    subprocess.run([*spamc_for(daemon), "-L", "spam"], input=make_message(2000, True), check=True)
    assert daemon.json("status")["spam_messages"] == before + 1


def nested(levels):
    part = b"Content-Type: multipart/mixed; boundary=%d\r\n\r\n--%d\r\n"
    return b"".join(part % (level, level) for level in range(levels)) + b"\r\ndeep\r\n"


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(lambda: nested(3000), id="3,000 levels"),
        pytest.param(lambda: nested(1) + b"--0\r\n\r\npart\r\n" * 100_000, id="100,000 parts"),
        pytest.param(lambda: b"A: b\r\n" * 200_000 + b"\r\nd\r\n", id="200,000 fields"),
        pytest.param(
            lambda: b"Content-Type: text/html\r\n\r\n" + b"<div>" * 200_000 + b"\r\n",
            id="200,000 tags",
        ),
        pytest.param(lambda: b"A: b\r\n\r\n" + b"x" * 20 * MB + b"\r\n", id="20 MB line"),
    ],
)
def test_extreme_message_below_the_limits_is_scored_and_delivered(daemon, capped_worker, build):
    message = build()
    reply = send(daemon.ports["proxy"], message)
    assert reply.startswith(b"250")
    path = daemon.maildir / "new" / reply.split()[-1].decode()
    assert path.read_bytes().endswith(message)
    path.unlink()
    with MilterClient(daemon.ports["milter"]) as mta:
        assert "verdict=error" not in mta.send(message).added["X-Spam-Status"]


def test_flood_larger_than_memory_is_deferred_and_the_worker_lives(daemon, capped_worker):
    content = b"A: b\r\n\r\n" + (b".." + b"x" * 1020 + b"\r\n") * 20 * 1024
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(daemon.ports["proxy"])) for _ in range(8)]
        for client in clients:
            client.begin()
            client.socket.sendall(content)
        replies = [client.command(".")[:9] for client in clients]
    assert set(replies) == {b"250 2.0.0", b"452 4.3.1"}
    for path in (daemon.maildir / "new").iterdir():
        path.unlink()


def test_500_idle_or_slow_clients_do_not_hold_up_the_rest(daemon, capped_worker):
    message, ports = make_message(1003, False), daemon.ports
    with contextlib.ExitStack() as stack:
        slow = [stack.enter_context(Client(ports["proxy"])) for _ in range(200)]
        for client in slow:
            client.begin()
            client.socket.sendall(message[:50])
        for name, start in [("proxy", b"EH"), ("milter", b"\0\0"), ("spamd", b"CHECK SP")] * 100:
            stack.enter_context(connect(ports[name])).sendall(start)
        wait_until(lambda: capped_worker.num_fds() > 500, "every client to be accepted")

        assert send(ports["proxy"], message).startswith(b"250")
        with MilterClient(ports["milter"]) as mta:
            assert mta.send(message).final == b"c"
        for client in slow:
            client.socket.sendall(message[50:] + b".\r\n")
        assert all(client.reply().startswith(b"250") for client in slow)
    wait_until(lambda: capped_worker.num_fds() < 50, "the descriptors to be given back")
