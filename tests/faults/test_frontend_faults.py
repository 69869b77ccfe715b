"""Short memory, a stuck disk and clients that do not read, against the front ends in-process."""

import asyncio
import contextlib
import gc
import socket
import struct
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from nbmilter.frontends import (
    disk,
    listener,
    milter_codec,
    pipeline,
    smtp_codec,
    spamd,
    spamd_codec,
)
from nbmilter.store.files import deliver_to_maildir
from tests.faults.ledger import RECIPIENTS
from tests.support.daemon import wait_until
from tests.support.frontends import HAM, SPAM, Frontends
from tests.support.milter import MilterClient, packet, strings
from tests.support.smtp import HANG_UP, STALL, Client, Sink, connect, send, send_lmtp

SIZE = 2**21
LARGE = SPAM + (b"x" * 1022 + b"\r\n") * (SIZE // 1024)


@pytest.fixture
def sink():
    with Sink() as sink:
        yield sink


@pytest.fixture
def frontends(tmp_path, sink, monkeypatch):
    monkeypatch.setattr(listener, "_SWEEP_SECONDS", 0.02)
    with Frontends(tmp_path, sink.address) as frontends:
        frontends.serve_lmtp(sink.address)
        yield frontends


def spamd_request(command, message):
    return b"%s\r\nContent-length: %d\r\n\r\n%s" % (command, len(message), message)


def offer(frontends, name, message):
    """True if the front end took the message, and False if the client must try again."""
    port = frontends.ports[name]
    with contextlib.suppress(ConnectionError):
        if name == "proxy":
            reply = send(port, message)
            assert not reply.startswith(b"5")
            return reply.startswith(b"250")
        if name == "lmtp":
            codes = {reply[:1] for reply in send_lmtp(port, message, *RECIPIENTS)}
            assert codes in ({b"2"}, {b"4"})
            return codes == {b"2"}
        if name == "milter":
            with MilterClient(port) as mta:
                outcome = mta.send(message)
            assert not outcome.reply.startswith(b"5")
            return outcome.final in (b"c", b"d")
        with connect(port) as client:
            client.sendall(spamd_request(b"PROCESS SPAMC/1.5", message))
            return b"EX_OK" in client.makefile("rb").read()
    return False


@contextlib.contextmanager
def keeping_no_message(frontends):
    """Without the garbage collector, which a few large messages do not wake."""

    def bytes_kept():
        frontends.scanned.clear()
        ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(False, "*/tests/*")])
        return sum(trace.size for trace in ours.traces)

    gc.disable()
    tracemalloc.start()
    try:
        yield
        frontends.wait_until_idle()
        wait_until(lambda: bytes_kept() < SIZE / 4, "the message to be freed", 3)
    finally:
        tracemalloc.stop()
        gc.enable()


def out_of_memory(*_):
    raise MemoryError


def out_of_memory_near_the_end(feed):
    fed = 0

    def feed_or_fail(reader, chunk):
        nonlocal fed
        fed += len(chunk)
        return out_of_memory() if fed > SIZE * 0.9 else feed(reader, chunk)

    return feed_or_fail


@pytest.mark.parametrize(
    ("name", "owner", "step"),
    [
        ("proxy", smtp_codec.DataReader, "feed"),
        ("proxy", smtp_codec, "with_crlf"),
        ("proxy", pipeline, "replace_verdict"),
        ("lmtp", smtp_codec.DataReader, "feed"),
        ("lmtp", smtp_codec, "with_crlf"),
        ("lmtp", pipeline, "replace_verdict"),
        ("milter", milter_codec.PacketReader, "feed"),
        ("milter", milter_codec, "prepend_field"),
        ("spamd", spamd_codec.RequestReader, "feed"),
        ("spamd", pipeline, "replace_verdict"),
    ],
)
def test_a_message_that_runs_out_of_memory_is_freed(frontends, monkeypatch, name, owner, step):
    fault = out_of_memory_near_the_end(owner.feed) if step == "feed" else out_of_memory
    with monkeypatch.context() as patch, keeping_no_message(frontends):
        patch.setattr(owner, step, fault)
        assert not offer(frontends, name, LARGE)
    assert (frontends.error_kinds, frontends.records) == (["internal"], [])
    assert offer(frontends, name, HAM)


def test_a_fault_while_a_fault_is_reported_is_no_bounce(frontends, monkeypatch):
    monkeypatch.setattr(pipeline, "replace_verdict", out_of_memory)
    monkeypatch.setattr(frontends, "report_error", out_of_memory)
    assert send(frontends.ports["proxy"], HAM).startswith(b"451")


@pytest.mark.parametrize("is_reset", [False, True])
def test_a_message_that_its_client_abandons_is_freed(frontends, is_reset):
    with keeping_no_message(frontends):
        client = Client(frontends.ports["proxy"])
        client.begin()
        client.socket.sendall(LARGE)
        wait_until(lambda: frontends.capacity.bytes_held > SIZE, "the content")
        client.socket.setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", is_reset, 0)
        )
        client.close()


@pytest.mark.parametrize("fault", [HANG_UP, STALL], ids=["hangs up", "stalls"])
@pytest.mark.parametrize("name", ["proxy", "lmtp"])
def test_a_message_that_the_next_hop_drops_is_freed(frontends, sink, name, fault):
    frontends.configure(**{name: {"relay_timeout": "0.3s"}})
    sink.script["END"] = fault
    with keeping_no_message(frontends):
        assert not offer(frontends, name, LARGE)


@pytest.mark.parametrize("name", ["proxy", "milter", "lmtp"])
def test_a_message_that_the_quarantine_refuses_is_freed(frontends, name):
    frontends.configure(thresholds={"quarantine": 0.99})
    (frontends.config.state_dir / "quarantine").touch()
    with keeping_no_message(frontends):
        assert not offer(frontends, name, LARGE)


@pytest.fixture
def stuck_disk(monkeypatch):
    """A list of the writes that have begun, and an event that lets them go on."""
    writers, recovery, deliver = [], threading.Event(), deliver_to_maildir

    def deliver_late(folder, content):
        writers.append(threading.current_thread())
        recovery.wait(60)
        return deliver(folder, content)

    for module in ("store.quarantine", "frontends.relay"):
        monkeypatch.setattr(f"nbmilter.{module}.deliver_to_maildir", deliver_late)
    yield writers, recovery
    recovery.set()


@pytest.mark.parametrize(
    ("name", "folder"),
    [("proxy", "state/quarantine"), ("milter", "state/quarantine"), ("proxy", "relayed")],
)
def test_a_stuck_disk_defers_its_own_mail_and_leaves_no_copy(frontends, stuck_disk, name, folder):
    writers, recovery = stuck_disk
    if folder == "relayed":
        frontends.configure(proxy={"relay": "maildir:relayed"})
    else:
        frontends.configure(thresholds={"quarantine": 0.99})
    frontends.configure(proxy={"relay_timeout": "0.5s"})
    with ThreadPoolExecutor(12) as pool:
        assert not any(pool.map(lambda _: offer(frontends, name, SPAM), range(12)))
    frontends.configure(proxy={"relay_timeout": "80s"})
    assert not offer(frontends, name, SPAM)
    assert (len(writers), frontends.records) == (disk.MAX_WRITERS, [])
    assert offer(frontends, "milter", HAM)

    recovery.set()
    for writer in writers:
        writer.join()
    assert offer(frontends, name, SPAM)
    assert len(list((frontends.folder / folder / "new").iterdir())) == 1


def test_a_lesson_that_is_never_stored_frees_its_connection(frontends, monkeypatch):
    async def never(*_):
        await asyncio.Event().wait()

    monkeypatch.setattr(spamd, "_LESSON_SECONDS", 0.05)
    monkeypatch.setattr(frontends, "teach", never)
    frontends.configure(spamd={"allow_learn": True})
    with connect(frontends.ports["spamd"]) as client:
        client.sendall(spamd_request(b"TELL SPAMC/1.5\r\nSet: local\r\nMessage-class: ham", HAM))
        assert client.makefile("rb").read().startswith(b"SPAMD/1.1 75")


@pytest.mark.parametrize(
    ("name", "requests"),
    [
        ("proxy", b"EHLO x\r\n" * 200_000),
        ("lmtp", b"LHLO x\r\n" * 200_000),
        ("milter", (packet(b"L", strings("X-Spam-" + "a" * 50_000, "b")) + packet(b"E")) * 400),
        ("spamd", spamd_request(b"PROCESS SPAMC/1.5", LARGE * 8)),
    ],
    ids=["proxy", "lmtp", "milter", "spamd"],
)
def test_a_client_that_does_not_read_is_dropped(frontends, name, requests):
    frontends.configure(limits={"idle_time": "2s"})
    with connect(frontends.ports[name]) as client:
        wait_until(lambda: frontends.capacity.connections, "the client")
        with contextlib.suppress(ConnectionError):
            client.sendall(requests)
        assert offer(frontends, name, HAM)
        frontends.wait_until_idle()
    assert len(frontends.scanned) < 300
