"""Access, limits, idle time and draining, which every front end shares."""

import contextlib
import socket
import struct
import time

import pytest

from nbmilter.frontends import listener
from nbmilter.frontends.milter import MAX_FORGED_FIELDS
from nbmilter.frontends.milter_codec import MAX_PACKET
from nbmilter.frontends.smtp_codec import MAX_COMMAND
from tests.support.daemon import wait_until
from tests.support.frontends import HAM
from tests.support.milter import MilterClient
from tests.support.smtp import Client, connect, dot_stuffed, send

CHECK = b"CHECK SPAMC/1.5\r\nContent-length: %d\r\n\r\n"


@pytest.fixture(autouse=True)
def quick_sweeps(monkeypatch):
    monkeypatch.setattr(listener, "_SWEEP_SECONDS", 0.02)
    monkeypatch.setattr(listener, "_DRAIN_GRACE_SECONDS", 0.05)


def sized(size):
    return HAM + b"." * (size - len(HAM) - 2) + b"\r\n"


def first_words(port, request=b"", source=None):
    with connect(port, source) as connection:
        connection.sendall(request)
        return connection.recv(1000)


def through_milter(port, message, **envelope):
    with MilterClient(port) as mta:
        outcome = mta.send(message, **envelope)
    return outcome.reply or outcome.final


def test_client_outside_allowed_clients_is_turned_away(frontends):
    frontends.configure(allowed_clients=["127.0.0.1"])
    ports, outsider = frontends.ports, "127.0.0.2"
    assert first_words(ports["proxy"], source=outsider).startswith(b"421 4.7.0")
    assert first_words(ports["milter"], source=outsider) == b""
    assert first_words(ports["spamd"], CHECK % 0, outsider).startswith(b"SPAMD/1.1 77")
    assert frontends.error_kinds == ["client_denied"] * 3
    assert send(ports["proxy"], HAM).startswith(b"250")
    frontends.configure(allowed_clients=[outsider])
    assert first_words(ports["proxy"]).startswith(b"421 4.7.0")


def test_ipv4_client_of_an_ipv6_socket_is_known_by_its_ipv4_address(frontends):
    assert listener.is_within("::ffff:127.0.0.1", frontends.config.allowed_clients)
    assert not listener.is_within("::ffff:192.0.2.1", frontends.config.allowed_clients)


def test_connections_are_counted_across_front_ends(frontends):
    frontends.configure(limits={"connections": 2})
    ports = frontends.ports
    with Client(ports["proxy"]), MilterClient(ports["milter"]):
        assert first_words(ports["proxy"]).startswith(b"421 4.3.2")
        assert first_words(ports["milter"]) == b""
        assert first_words(ports["spamd"], CHECK % 0).startswith(b"SPAMD/1.1 75")
    frontends.wait_until_idle()
    assert send(ports["proxy"], HAM).startswith(b"250")


@pytest.mark.parametrize("source", ["127.0.0.1", "127.0.0.2"], ids=["allowed", "denied"])
@pytest.mark.parametrize("resets", [False, True])
def test_clients_that_leave_at_once_are_no_fault(frontends, source, resets):
    frontends.configure(allowed_clients=["127.0.0.1"])
    for port in list(frontends.ports.values()) * 20:
        with connect(port, source) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
    assert send(frontends.ports["proxy"], HAM).startswith(b"250")
    frontends.wait_until_idle()
    assert set(frontends.error_kinds) <= {"client_denied"}


def test_message_size_is_exact_and_its_refusal_temporary(frontends, sink):
    frontends.configure(limits={"message_size": "100K", "memory": "100K"})
    limit, ports = 100 * 1024, frontends.ports
    with Client(ports["proxy"]) as client:
        assert client.command(f"MAIL FROM:<a@x> SIZE={limit + 1}").startswith(b"452 4.3.4")
        assert client.send(sized(limit + 1)).startswith(b"452 4.3.4")
        assert client.send(sized(50 * limit)).startswith(b"452 4.3.4")
        assert client.send(sized(limit)).startswith(b"250")
    assert len(sink.deliveries) == 1
    with MilterClient(ports["milter"]) as mta:
        assert mta.send(sized(50 * limit)).reply.startswith(b"452 4.3.4")
        assert mta.send(sized(limit)).final == b"c"
    assert first_words(ports["spamd"], CHECK % (limit + 1)).startswith(b"SPAMD/1.1 75")
    assert b"EX_OK" in first_words(ports["spamd"], CHECK % limit + sized(limit))
    assert frontends.error_kinds == ["limit"] * 5


def test_queued_mail_may_be_larger_even_if_only_its_received_line_says_so(frontends):
    frontends.configure(limits={"message_size": "10K"})
    received = b"Received: from a (a [192.0.2.1])\r\n\tby mx (Postfix) with ESMTP id 4F2A1\r\n"
    assert send(frontends.ports["proxy"], sized(20_000)).startswith(b"452 4.3.4")
    assert send(frontends.ports["proxy"], received + sized(20_000)).startswith(b"250")


def test_recipients_past_the_limit_are_deferred(frontends, sink):
    frontends.configure(limits={"recipients": 2})
    three = ["<a@x>", "<b@x>", "<c@x>"]
    assert send(frontends.ports["proxy"], HAM, recipients=three).startswith(b"250")
    assert len(sink.deliveries[0].rcpts) == 2
    milter = frontends.ports["milter"]
    assert through_milter(milter, HAM, recipients=three).startswith(b"452 4.5.3")
    assert through_milter(milter, HAM, recipients=three[:2]) == b"c"


def test_memory_is_shared_and_given_back(frontends):
    frontends.configure(limits={"message_size": "100K", "memory": "150K"})
    message, ports = sized(90_000), frontends.ports
    with Client(ports["proxy"]) as hoarder:
        hoarder.begin()
        hoarder.socket.sendall(dot_stuffed(message)[:-3])
        wait_until(lambda: frontends.capacity.bytes_held >= len(message))
        assert send(ports["proxy"], message).startswith(b"452 4.3.1")
        assert through_milter(ports["milter"], message).startswith(b"452 4.3.1")
        assert b" 75 " in first_words(ports["spamd"], CHECK % len(message) + message)
        assert send(ports["proxy"], HAM).startswith(b"250")
        assert hoarder.command(".").startswith(b"250")
        assert send(ports["proxy"], message).startswith(b"250")


def test_overlong_command_is_refused_and_the_session_goes_on(frontends):
    with Client(frontends.ports["proxy"]) as client:
        assert client.command("NOOP " + "x" * (MAX_COMMAND - 10)).startswith(b"250")
        assert client.command("NOOP " + "x" * 2**20) == b"500 Command line too long"
        assert client.send(HAM).startswith(b"250")


def test_overlong_milter_packet_is_refused_on_its_length_alone(frontends):
    assert first_words(frontends.ports["milter"], (MAX_PACKET + 1).to_bytes(4, "big")) == b""
    assert frontends.error_kinds == ["protocol"]


def test_more_forged_fields_than_postfix_can_delete_in_good_time_are_refused(frontends):
    message, port = b"X-Spam: a\r\n" * MAX_FORGED_FIELDS + HAM, frontends.ports["milter"]
    assert through_milter(port, message) == b"c"
    assert through_milter(port, b"X-Spam: b\r\n" + message).startswith(b"452 4.3.4")


def test_silent_clients_are_dropped(frontends):
    with Client(frontends.ports["proxy"]) as client:
        client.begin()
        frontends.configure(limits={"idle_time": "0.1s"})
        assert client.reply().startswith(b"421 4.4.2")
    assert first_words(frontends.ports["milter"]) == first_words(frontends.ports["spamd"]) == b""


def test_idle_time_spares_a_slow_upload_and_a_slow_next_hop(frontends, sink):
    sink.script["END"] = lambda _: time.sleep(0.9)
    with Client(frontends.ports["proxy"]) as client, MilterClient(frontends.ports["milter"]) as mta:
        mta.begin()
        client.begin()
        frontends.configure(limits={"idle_time": "0.7s"})
        for byte in dot_stuffed(HAM):
            client.socket.sendall(bytes([byte]))
            time.sleep(0.02)
        assert client.reply().startswith(b"250")
        assert mta.finish(HAM).final == b"c"


def test_drain_finishes_messages_in_flight_and_takes_no_more(frontends, sink):
    ports = frontends.ports
    with (
        Client(ports["proxy"]) as idle,
        Client(ports["proxy"]) as client,
        MilterClient(ports["milter"]) as mta,
        connect(ports["spamd"]) as spamc,
    ):
        spamc.sendall(CHECK % len(HAM))
        client.begin()
        mta.begin()
        drained = frontends.drain(30)
        assert idle.reply().startswith(b"421")
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", ports["proxy"]))
        spamc.sendall(HAM)
        assert b"EX_OK" in spamc.recv(1000)
        assert mta.finish(HAM).final == b"c"
        client.socket.sendall(dot_stuffed(HAM))
        assert client.reply().startswith(b"250")
        with contextlib.suppress(OSError):
            assert client.send(HAM).startswith(b"421")
        drained.result(10)
    assert len(sink.deliveries) == 1


def test_drain_has_a_deadline(frontends, sink):
    with Client(frontends.ports["proxy"]) as client:
        client.begin()
        frontends.drain(0.1).result(10)
        assert client.reply().startswith(b"421")
    assert sink.deliveries == []
