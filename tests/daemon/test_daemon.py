import contextlib
import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from nbmilter.config.schema import ListenerSettings
from nbmilter.config.values import TcpAddress
from nbmilter.daemon.supervisor import listening
from nbmilter.errors import UserError
from nbmilter.store.files import locked
from nbmilter.store.snapshot import SNAPSHOT_NAME, Patch, SnapshotFile
from tests.support.daemon import NBMILTER, Daemon, free_port, wait_until
from tests.support.mail import make_message, train
from tests.support.milter import MilterClient
from tests.support.smtp import Client, Sink, dot_stuffed, send


@pytest.fixture(scope="module")
def sink():
    with Sink() as running:
        yield running


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, sink):
    relay = {"relay": sink.address}
    folder = tmp_path_factory.mktemp("daemon")
    milter = {"listen": [f"127.0.0.1:{free_port()}", f"unix:{folder}/milter"]}
    daemon = Daemon(folder, workers=2, proxy=relay, milter=milter, thresholds={"tag": 0.9})
    with train(daemon) as running:
        yield running


def proxy(daemon):
    return daemon.ports["proxy"]


def holds_lookback(process):
    with contextlib.suppress(FileNotFoundError):
        files = [each.readlink() for each in Path(f"/proc/{process.pid}/fd").iterdir()]
        return any("lookback" in file.name for file in files)
    return True


def status_of(daemon, sink, message):
    sink.reset()
    assert send(proxy(daemon), message).startswith(b"250")
    return re.search(rb"X-Spam-Status: (.*)\r", sink.wait_for()[0].data)[1].decode()


def test_a_new_config_and_model_reach_connections_that_stay_open(daemon, sink):
    clients = [Client(proxy(daemon)) for _ in range(8)]
    workers = {worker.pid for worker in daemon.children()}
    daemon.configure(thresholds={"tag": 0.99})
    daemon.run("learn", "--ham", "-", stdin=make_message(500, False))
    daemon.wait_for_model()
    sink.reset()
    for client in clients:
        with client:
            assert client.send(make_message(1000, False)).startswith(b"250")
    expected = b"required=10.5", f"model={daemon.json('status')['model']}".encode()
    assert all(part in each.data for each in sink.wait_for(8) for part in expected)
    assert {worker.pid for worker in daemon.children()} == workers
    daemon.configure(thresholds={"tag": 0.9})


def test_metrics_are_summed_over_workers_and_outlive_them(daemon, sink):
    before = daemon.metric("nbmilter_messages_total", frontend="proxy", verdict="ham")
    for number in range(10):
        status_of(daemon, sink, make_message(1000 + number, False))
    wait_until(lambda: daemon.metric("nbmilter_messages_total", verdict="ham") == before + 10)
    for worker in daemon.children():
        worker.kill()
    wait_until(lambda: daemon.metric("nbmilter_errors_total", kind="worker") == 2)
    wait_until(lambda: daemon.metric("nbmilter_workers") == 2)
    assert daemon.metric("nbmilter_messages_total", verdict="ham") == before + 10


def test_a_listener_answers_on_each_of_its_addresses(daemon):
    tcp, unix = daemon.settings["milter"]["listen"]
    for address in (int(tcp.split(":")[1]), Path(unix.removeprefix("unix:"))):
        with MilterClient(address) as postfix:
            assert "X-Spam-Status" in postfix.send(make_message(1000, False)).added
    assert f" milter={tcp},{unix} " in daemon.log()


def test_patches_are_all_counted_and_seldom_logged(daemon):
    daemon.wait_for_model()
    before, lines = daemon.reloads("model"), daemon.log().count("reloaded what=model")
    file = SnapshotFile(daemon.state_dir / SNAPSHOT_NAME)
    for number in range(1, 5):
        with locked(daemon.state_dir / "model.lock"):
            file.append(Patch(file.refresh().info, {}, {}))
        wait_until(lambda wanted=before + number: daemon.reloads("model") >= wanted)
    assert daemon.log().count("reloaded what=model") <= lines + 2


def test_health_fails_while_no_worker_responds(daemon):
    workers = daemon.children()
    try:
        for worker in workers:
            worker.suspend()
        wait_until(lambda: not daemon.healthy(), "the health check to fail")
    finally:
        for worker in workers:
            worker.resume()
    wait_until(lambda: daemon.metric("nbmilter_workers") == 2)
    assert json.loads(daemon.get("/healthz"))["status"] == "ok"


@pytest.mark.parametrize("text", ["thresholds: {tag: 2}\n", "", "workers: 2"])
def test_a_broken_empty_or_half_written_config_changes_nothing(daemon, sink, text):
    daemon.configure(thresholds={"tag": 0.99})
    failures = daemon.reloads("config", "error")
    daemon.config_path.write_text(text)
    wait_until(lambda: daemon.reloads("config", "error") > failures, "the refusal")
    assert "required=10.5" in status_of(daemon, sink, make_message(1000, False))
    assert daemon.metric("nbmilter_last_reload_successful", what="config") == 0
    assert f'reload_failed what=config detail="{daemon.config_path}' in daemon.log()
    daemon.configure(thresholds={"tag": 0.9})
    assert daemon.metric("nbmilter_last_reload_successful", what="config") == 1


def test_a_key_that_needs_a_restart_says_so_and_the_rest_applies(daemon, sink):
    daemon.configure(workers=3, thresholds={"tag": 0.999})
    wait_until(lambda: "restart_needed keys=workers" in daemon.log())
    assert daemon.metric("nbmilter_restart_needed") == 1
    assert "required=15.7" in status_of(daemon, sink, make_message(1000, False))
    daemon.configure(workers=2, thresholds={"tag": 0.9})


def test_sighup_reloads_both(daemon):
    before = daemon.reloads("config"), daemon.reloads("model")
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: daemon.reloads("config") > before[0] and daemon.reloads("model") > before[1])
    assert daemon.running


def test_a_snapshot_cut_short_in_place_harms_nothing_and_is_rebuilt(daemon, sink):
    before = status_of(daemon, sink, make_message(1000, True))
    failures, successes = daemon.reloads("model", "error"), daemon.reloads("model")
    with locked(daemon.state_dir / "bulk.lock"):  # Or upkeep may mend it before anyone has looked.
        os.truncate(daemon.state_dir / SNAPSHOT_NAME, 5000)
        assert status_of(daemon, sink, make_message(1000, True)) == before
        wait_until(lambda: daemon.reloads("model", "error") > failures, "the damage to be reported")
    wait_until(lambda: daemon.reloads("model") > successes, "the repair")
    assert status_of(daemon, sink, make_message(1000, True)) == before


def test_explain_shows_a_verdict_as_it_was_at_delivery(daemon, sink):
    message = make_message(1234, True)
    with Client(proxy(daemon)) as client:
        client.command(b"XFORWARD IDENT=4F1A2B3C")
        client.send(message)
    then = daemon.json("explain", "-", stdin=message)
    daemon.run("learn", "--ham", "-", stdin=message)
    for identifier in ("4F1A2B3C", "<spam-1234@example.net>", "spam-1234@example.net"):
        past = daemon.json("explain", identifier)
        assert (past["log_odds"], past["model"]) == (then["log_odds"], then["model"])
        assert past["evidence"][0]["feature"] == then["evidence"][0]["feature"]
    wait_until(lambda: "queue_id=4F1A2B3C" in daemon.log())
    daemon.run("forget", "-", stdin=message)
    assert (
        b"".join(path.read_bytes() for path in daemon.state_dir.glob("lookback*")).count(
            message.splitlines()[-1]
        )
        == 0
    )
    daemon.configure(lookback={"messages": "off"})
    wait_until(lambda: not list(daemon.state_dir.glob("lookback*")), "the store to be deleted")
    workers = daemon.children()
    wait_until(lambda: not any(map(holds_lookback, workers)), "the store to be closed")
    assert "lookback is off" in daemon.run("explain", "4F1A2B3C", check=False).stderr


def test_json_logs_keep_message_text_as_text(daemon, sink):
    daemon.configure(log={"format": "json"})
    status_of(daemon, sink, b'Message-ID: <a"\x1b[2J\xff b@c>\r\n\r\nhello\r\n')
    wait_until(lambda: '"event": "message"' in daemon.log())
    line = next(line for line in daemon.log().splitlines() if '"event": "message"' in line)
    assert line.isascii() and line.isprintable()
    assert json.loads(line)["action"] == "pass"
    daemon.configure(log={"format": "text"})


def test_the_shadow_model_is_counted_but_not_acted_on(daemon, sink):
    daemon.wait_for_model()
    before = status_of(daemon, sink, make_message(1000, True))
    daemon.configure(shadow={"classifier": "multinomial", "sample": "100%"})
    wait_until(lambda: "what=shadow" in daemon.log(), "the shadow model")
    assert status_of(daemon, sink, make_message(1000, True)) == before
    wait_until(lambda: daemon.metric("nbmilter_shadow_messages_total", shadow_verdict="spam") == 1)


def test_sigterm_finishes_a_message_in_flight_and_tells_systemd(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        name = f"nbmilter-test-{os.getpid()}"
        systemd.bind(f"\0{name}")
        systemd.settimeout(30)
        daemon = Daemon(tmp_path).start(env=os.environ | {"NOTIFY_SOCKET": f"@{name}"})
        try:
            assert systemd.recv(99) == b"READY=1"
            with Client(proxy(daemon)) as client:
                client.begin()
                daemon.process.terminate()
                wait_until(lambda: not daemon.healthy(), "the shutdown to begin")
                client.socket.sendall(dot_stuffed(make_message(1, False)))
                assert client.reply().startswith(b"250")
            assert daemon.process.wait(30) == 0
        finally:
            daemon.kill()
    (delivered,) = (daemon.maildir / "new").iterdir()
    assert b"model=starter" in delivered.read_bytes()
    assert "model=starter" in daemon.log()


def test_an_address_that_the_machine_lacks_is_a_clear_error():
    absent = TcpAddress("2001:db8::1", free_port())
    with (
        pytest.raises(UserError, match=r"spamd.listen: .*2001:db8::1.*this machine has no"),
        listening("spamd", ListenerSettings((absent,)), absent),
    ):
        pass


def test_a_port_in_use_is_a_clear_error(tmp_path):
    port = free_port()
    daemon = Daemon(tmp_path, milter={"listen": f"127.0.0.1:{port}"})
    with socket.create_server(("127.0.0.1", port)):
        command = [*NBMILTER, "serve", "-c", daemon.config_path]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert f"milter.listen: cannot listen on 127.0.0.1:{port}" in result.stderr
