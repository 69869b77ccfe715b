"""Faults that need a daemon which was started in a bad way. All of them meet an unread log."""

import contextlib
import json
import os
import resource
import socket
from pathlib import Path

import psutil
import pytest

from tests.support.daemon import Daemon, wait_until
from tests.support.mail import make_message
from tests.support.smtp import Client, dot_stuffed, send

SABOTAGED = os.environ | {"PYTHONPATH": str(Path(__file__).parent / "sabotage")}
DROPPED = "nbmilter_log_lines_dropped_total"


def fill_log(daemon):
    with Client(daemon.ports["proxy"]) as client:
        for number in range(2000):
            message = b"Message-ID: <%s>\r\n\r\n%d\r\n" % (b"x" * 900, number)
            assert client.send(message).startswith(b"250")
            if number % 50 == 0 and daemon.metric(DROPPED):
                return
    pytest.fail("no line was dropped")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    unread, inlet = os.pipe()
    daemon = Daemon(tmp_path_factory.mktemp("sabotaged")).start(stderr=inlet, env=SABOTAGED)
    try:
        fill_log(daemon)
        yield daemon
        assert os.get_blocking(inlet)
        daemon.process.terminate()
        assert daemon.process.wait(30) == 0
    finally:
        daemon.kill()
        os.close(unread)
        os.close(inlet)


def sabotaging(effect, number):
    return f"X-Sabotage: {effect}\r\n".encode() + make_message(number, False)


def delivered(daemon, message):
    """The message as it was delivered, or None if the connection was lost."""
    with contextlib.suppress(OSError):
        if (reply := send(daemon.ports["proxy"], message)).startswith(b"250"):
            return (daemon.maildir / "new" / reply.split()[-1].decode()).read_bytes()
    return None


def health(daemon):
    return json.loads(daemon.get("/healthz"))


@contextlib.contextmanager
def out_of_descriptors(process):
    limits = process.rlimit(resource.RLIMIT_NOFILE)
    process.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        yield
    finally:
        process.rlimit(resource.RLIMIT_NOFILE, limits)


def test_output_that_is_no_log_line_does_not_block_either(daemon):
    assert delivered(daemon, sabotaging("shout", 1))


@pytest.mark.parametrize(("effect", "deaths"), [("exit", 1), ("hang", 1), ("kill", 2)])
def test_a_message_that_ends_a_worker_is_then_delivered_unscored(daemon, effect, deaths):
    before = daemon.metric("nbmilter_errors_total", kind="worker")
    message = sabotaging(effect, 2) + f"{effect}\r\n".encode()
    retries = [
        b"Received: by mx; attempt %d\r\n" % number + message for number in range(deaths + 1)
    ]
    *failures, result = [delivered(daemon, retry) for retry in retries]
    assert failures == [None] * deaths
    assert b"verdict=error" in result and result.endswith(retries[-1])
    assert daemon.metric("nbmilter_errors_total", kind="worker") == before + deaths
    assert b"verdict=error" not in delivered(daemon, make_message(2, False))


def test_a_message_that_ends_a_worker_is_remembered_across_a_restart(tmp_path):
    daemon, message = Daemon(tmp_path), sabotaging("exit", 6)
    try:
        assert delivered(daemon.start(env=SABOTAGED), message) is None
        wait_until(lambda: daemon.metric("nbmilter_errors_total", kind="worker"))
        daemon.stop()
        assert b"verdict=error" in delivered(daemon.start(env=SABOTAGED), message)
    finally:
        daemon.kill()


def test_a_log_file_that_takes_no_writes_holds_up_no_mail(tmp_path):
    daemon = Daemon(tmp_path).start(env=SABOTAGED | {"HUNG_DISK": "1"})
    try:
        fill_log(daemon)
        assert delivered(daemon, make_message(7, False)) and daemon.log() == ""
    finally:
        daemon.kill()


def test_a_worker_with_many_slow_messages_at_once_is_left_to_finish(daemon):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(daemon.ports["proxy"])) for _ in range(8)]
        for client in clients:
            client.begin()
        for number, client in enumerate(clients):
            client.socket.sendall(dot_stuffed(sabotaging("slow", number)))
        assert [client.reply()[:3] for client in clients] == [b"250"] * 8


def test_a_config_that_a_worker_cannot_take_is_owned_up_to_and_arrives_later(daemon):
    before = daemon.reloads("config")
    with out_of_descriptors(daemon.children()[0]):
        daemon.write_config(thresholds={"tag": 0.99})
        wait_until(lambda: health(daemon)["status"] == "degraded")
        assert health(daemon)["problems"] == ["the latest config has not reached 1 of the workers"]
        assert daemon.metric("nbmilter_last_reload_successful", what="config") == 0
        assert daemon.reloads("config") == before
    wait_until(lambda: daemon.reloads("config") == before + 1 and health(daemon)["status"] == "ok")
    assert b"required=10.5" in delivered(daemon, make_message(3, False))


def test_a_config_that_the_supervisor_could_not_open_is_tried_again(daemon):
    before = daemon.reloads("config")
    with Client(daemon.ports["proxy"]) as client:
        with out_of_descriptors(psutil.Process(daemon.process.pid)):
            daemon.write_config(thresholds={"tag": 0.999})
            assert client.send(sabotaging("slow", 4)).startswith(b"250")
            assert client.send(sabotaging("slow", 5)).startswith(b"250")
        wait_until(lambda: daemon.reloads("config") > before)
    assert b"required=15.7" in delivered(daemon, make_message(3, False))


def test_a_log_socket_that_is_read_again_gets_whole_lines(tmp_path):
    journald, inlet = socket.socketpair()
    with journald, inlet, journald.makefile("rb") as lines:
        journald.settimeout(30)
        daemon = Daemon(tmp_path, log={"format": "json"}).start(stderr=inlet)
        try:
            fill_log(daemon)
            sent, dropped = daemon.metric("nbmilter_messages_total"), daemon.metric(DROPPED)
            events = [json.loads(next(lines))["event"] for _ in range(int(1 + sent - dropped))]
            assert events == ["started"] + ["message"] * int(sent - dropped)
            daemon.process.terminate()
            assert json.loads(next(lines))["event"] == "stopped"
        finally:
            daemon.kill()
