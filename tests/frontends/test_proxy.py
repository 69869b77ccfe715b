"""The proxy between a raw client and a scripted next hop."""

import asyncio
import logging
import socket
import threading

import pytest

from nbmilter.frontends import relay, smtp_codec
from nbmilter.policy import Envelope
from nbmilter.store.quarantine import Quarantine
from tests.support.daemon import wait_until
from tests.support.frontends import HAM, SPAM, Frontends, without_our_headers
from tests.support.smtp import HANG_UP, STALL, Client, dot_stuffed, send


@pytest.fixture
def client(frontends):
    with Client(frontends.ports["proxy"]) as client:
        yield client


def test_message_is_relayed_under_our_headers_with_the_next_hops_reply(frontends, client, sink):
    assert client.send(SPAM) == b"250 2.0.0 Ok: queued as SINK0"
    (delivery,) = sink.deliveries
    assert delivery.data.startswith(b"X-Spam-Flag: YES\r\nX-Spam-Status: Yes, score=")
    assert without_our_headers(delivery.data) == SPAM
    envelope = Envelope("sender@example.net", ("user@example.org",))
    assert frontends.records == [("proxy", "tag", envelope, "SINK0")]


@pytest.mark.parametrize(
    "message",
    [
        pytest.param(HAM + b"x" * 450_000 + b"\r\n", id="long line"),
        pytest.param(b".a: b\r\n\r\n.\r\n..\r\n.c\r\n", id="leading dots"),
        pytest.param(HAM + bytes(range(14, 256)) + b"\0\r\n", id="8-bit and NUL"),
        pytest.param(b"Subject: a\rX-Spam-Flag: NO\r\n\r\nb\r.\rc\r\r\n", id="bare CR"),
        pytest.param(b"Subject: no body\r\n", id="no body"),
        pytest.param(b"\r\nno header\r\n", id="no header"),
        pytest.param(b"", id="empty"),
    ],
)
def test_message_leaves_byte_for_byte(client, sink, message):
    assert client.send(message).startswith(b"250")
    assert without_our_headers(sink.deliveries[0].data) == message


def test_leading_white_space_is_kept_out_of_our_last_header(client, sink):
    client.send(b" ******\r\n" + HAM)
    assert without_our_headers(sink.deliveries[0].data) == b"\r\n ******\r\n" + HAM


@pytest.mark.parametrize("fake_end", [b"\n.\n", b"\n.\r\n", b"\r\n.\n", b"\r.\r", b"\r.\r\n"])
def test_no_second_message_is_smuggled(client, sink, fake_end):
    second = b"MAIL FROM:<ceo@example.org>\r\nRCPT TO:<x@example.org>\r\nDATA\r\n\r\nPay\r\n"
    client.begin()
    client.socket.sendall(HAM + b"end" + fake_end + second + b".\r\n")
    assert client.reply().startswith(b"250")
    assert client.command("NOOP") == b"250 2.0.0 Ok"
    (delivery,) = sink.deliveries
    assert delivery.data.endswith(second)
    assert delivery.data.count(b"\n") == delivery.data.count(b"\r\n")


def test_forged_verdict_behind_a_bare_lf_is_removed(client, sink):
    client.send(b"Subject: a\nX-Spam-Flag: YES\r\n\r\nb\r\n")
    assert without_our_headers(sink.deliveries[0].data) == b"Subject: a\r\n\r\nb\r\n"


def test_failed_scan_still_delivers_without_forged_headers(frontends, client, sink):
    frontends.scans_fail = True
    assert client.send(b"X-Spam-Flag: YES\r\n" + HAM).startswith(b"250")
    assert b"verdict=error" in sink.deliveries[0].data
    assert b"X-Spam-Flag" not in sink.deliveries[0].data


def test_extensions_that_postfix_needs_are_offered_and_no_size(client):
    offered = {line[4:] for line in client.features.split(b"\r\n")}
    assert offered >= {b"DSN", b"PIPELINING", b"8BITMIME", b"SMTPUTF8", b"SIZE"}
    assert b"XFORWARD NAME ADDR PORT PROTO HELO IDENT SOURCE" in offered


@pytest.mark.parametrize(
    ("sender", "recipient", "addresses"),
    [
        (
            "<> RET=HDRS ENVID=a+2Bb AUTH=<> BODY=8BITMIME size=10",
            "<u@x> NOTIFY=SUCCESS,DELAY ORCPT=rfc822;U@x",
            ("", "u@x"),
        ),
        ('<"a..b"@x>', '<"c> d"@x>', ('"a..b"@x', '"c> d"@x')),
        ("<jörg@bücher.example> SMTPUTF8", "<用户@例子.x>", ("jörg@bücher.example", "用户@例子.x")),
        (" a@x", "<@relay.example:Postmaster>", ("a@x", "Postmaster")),
        ("<a@x>", f"<u@x> ORCPT=rfc822;{'+2B' * 2000}@x", ("a@x", "u@x")),
    ],
    ids=["DSN", "quoted", "UTF-8", "loose", "long"],
)
def test_envelope_is_relayed_as_typed(frontends, client, sink, sender, recipient, addresses):
    assert client.send(HAM, sender, [recipient]).startswith(b"250")
    assert sink.deliveries[0].mail == f"MAIL FROM:{sender}".encode()
    assert sink.deliveries[0].rcpts == [f"RCPT TO:{recipient}".encode()]
    assert frontends.scanned[0][1] == Envelope(addresses[0], addresses[1:])


def test_dsn_parameters_are_kept_from_a_next_hop_without_dsn(client, sink):
    sink.extensions = (b"8BITMIME",)
    client.command("XFORWARD ADDR=192.0.2.1")
    client.send(HAM, '<"a RET=b"@x> RET=FULL BODY=7BIT', ["<u@x> NOTIFY=NEVER ORCPT=rfc822;u@x"])
    assert sink.commands[1:3] == [b'MAIL FROM:<"a RET=b"@x> BODY=7BIT', b"RCPT TO:<u@x>"]


def test_next_hop_that_knows_only_helo(client, sink):
    sink.script["EHLO"] = b"502 What?"
    assert client.send(HAM).startswith(b"250")


def test_xforward_comes_in_two_commands_and_lasts_one_message(frontends, client, sink):
    client.command("XFORWARD NAME=[UNAVAILABLE] ADDR=IPv6:2001:db8::1 PORT=1234")
    client.command("XFORWARD PROTO=ESMTP HELO=a+20b IDENT=4AbC SOURCE=REMOTE")
    client.send(HAM)
    client.send(HAM)
    assert [delivery.xforwards for delivery in sink.deliveries] == [
        [
            b"XFORWARD NAME=[UNAVAILABLE] ADDR=IPv6:2001:db8::1 PORT=1234 "
            b"PROTO=ESMTP HELO=a+20b IDENT=4AbC SOURCE=REMOTE"
        ],
        [],
    ]
    origins = [(envelope.client, envelope.queue_id) for _, envelope in frontends.scanned]
    assert origins == [("2001:db8::1", "4AbC"), (None, None)]


def test_refused_xforward_does_not_stop_the_message(client, sink):
    sink.script["XFORWARD"] = b"550 5.7.0 Insufficient authorization"
    client.command("XFORWARD ADDR=192.0.2.1")
    assert client.send(HAM).startswith(b"250")


def test_pipelined_messages_are_answered_in_order(client, sink):
    envelope = b"MAIL FROM:<a@x>\r\nRCPT TO:<u@x>\r\nDATA\r\n"
    client.socket.sendall(envelope)
    assert [client.reply()[:3] for _ in range(3)] == [b"250", b"250", b"354"]
    client.socket.sendall(dot_stuffed(HAM) + envelope)
    assert [client.reply()[:3] for _ in range(4)] == [b"250", b"250", b"250", b"354"]
    client.socket.sendall(dot_stuffed(SPAM) + b"QUIT\r\n")
    assert [client.reply()[:3] for _ in range(2)] == [b"250", b"221"]
    assert [without_our_headers(delivery.data) for delivery in sink.deliveries] == [HAM, SPAM]


def test_refused_recipient_gets_the_next_hops_reply_and_no_say(frontends, client, sink):
    refusal = b"550-5.1.1 No such\r\n550 5.1.1 user"
    sink.script["RCPT"] = lambda line: refusal if b"gone" in line else None
    client.command("MAIL FROM:<a@x>")
    assert client.command("RCPT TO:<gone@x>") == refusal
    assert client.command("RCPT TO:<u@x>").startswith(b"250")
    client.command("DATA")
    assert client.command(HAM + b".").startswith(b"250")
    assert frontends.scanned[0][1].recipients == ("u@x",)


@pytest.mark.parametrize("step", ["MAIL", "RCPT", "DATA", "END"])
@pytest.mark.parametrize("reply", [b"452 4.3.1 Full", b"554 5.7.1 No"])
def test_next_hops_refusal_is_passed_back(frontends, client, sink, step, reply):
    sink.script[step] = reply
    assert client.send(HAM) == reply
    assert frontends.records == []


def test_250_waits_for_the_next_hops(client, sink):
    has_arrived, may_answer = threading.Event(), threading.Event()
    sink.script["END"] = lambda _: (has_arrived.set(), may_answer.wait(10), None)[-1]
    client.begin()
    client.socket.sendall(dot_stuffed(HAM))
    assert has_arrived.wait(10)
    client.socket.setblocking(False)
    with pytest.raises(BlockingIOError):
        client.socket.recv(1)
    client.socket.settimeout(10)
    may_answer.set()
    assert client.reply().startswith(b"250")


@pytest.mark.parametrize("step", ["CONNECT", "EHLO", "MAIL", "RCPT", "DATA", "END"])
@pytest.mark.parametrize(
    "fault",
    [HANG_UP, STALL, b"421 4.3.2 Stopping", b"HTTP/1.1 400 Bad Request"],
    ids=["hangs up", "stalls", "421", "garbage"],
)
def test_failing_next_hop_gives_451_and_the_retry_works(frontends, client, sink, step, fault):
    if fault is STALL:
        frontends.configure(proxy={"relay_timeout": "0.1s"})
    sink.script[step] = fault
    assert client.send(HAM).startswith(b"451 4.4.1")
    assert (frontends.error_kinds, frontends.records) == (["relay"], [])
    sink.script.clear()
    frontends.configure(proxy={"relay_timeout": "30s"})
    assert client.send(HAM).startswith(b"250")
    assert len(sink.deliveries) == 1


@pytest.mark.parametrize(
    "script",
    [
        {"CONNECT": b"554 5.7.1 Go away"},
        {"EHLO": b"550 No", "HELO": b"550 No"},
        {"DATA": b"250 Ok"},
        {"DATA": b"354 Go on\r\n250 Ok", "END": STALL},
        {"END": b"354 More"},
    ],
    ids=["greeting", "hello", "250 to DATA", "early 250", "354 to the dot"],
)
def test_next_hop_out_of_turn_is_neither_success_nor_a_bounce(client, sink, script):
    sink.script = script
    assert client.send(HAM).startswith(b"451")


def test_dead_next_hop_is_reported_at_mail_and_nothing_pipelined_gets_5xx(client, sink):
    sink.stop()
    client.socket.sendall(
        b"XFORWARD ADDR=192.0.2.1\r\nMAIL FROM:<a@x>\r\nRCPT TO:<u@x>\r\nDATA\r\n"
    )
    assert [client.reply()[:3] for _ in range(4)] == [b"250", b"451", b"451", b"451"]


def test_next_hop_lost_between_recipients_fails_the_whole_message(client, sink):
    sink.script["RCPT"] = lambda line: HANG_UP if b"second" in line else None
    commands = ["MAIL FROM:<a@x>", "RCPT TO:<u@x>", "RCPT TO:<second@x>", "RCPT TO:<v@x>", "DATA"]
    assert [client.command(line)[:3] for line in commands] == [b"250"] * 2 + [b"451"] * 3


def test_relay_connection_is_kept_between_clients_and_then_closed(frontends, sink, monkeypatch):
    for _ in range(3):
        send(frontends.ports["proxy"], HAM)
    monkeypatch.setattr(relay, "_KEEP_OPEN_SECONDS", 0.01)
    send(frontends.ports["proxy"], HAM)
    wait_until(lambda: sink.commands[-1] == b"QUIT")
    assert (sink.connection_count, len(sink.deliveries)) == (1, 4)


@pytest.mark.parametrize("how", ["closed", "timed out", HANG_UP, b"421 Bye", b"550 Too many"])
def test_stale_relay_connection_neither_fails_nor_duplicates(frontends, client, sink, how):
    client.send(HAM)
    if how in ("closed", "timed out"):
        sink.drop_connections(b"421 4.4.2 Timeout\r\n" if how == "timed out" else b"")
    else:
        sink.script["MAIL"] = lambda _: how if sink.connection_count == 1 else None
    client.command("XFORWARD IDENT=4AbC")
    assert client.send(SPAM).startswith(b"250")
    assert [delivery.xforwards for delivery in sink.deliveries] == [[], [b"XFORWARD IDENT=4AbC"]]
    assert frontends.errors == []


def test_relay_connection_is_not_reused_after_a_cancelled_transaction(client, sink):
    for line in ("MAIL FROM:<a@x>", "RCPT TO:<cancelled@x>", "RSET"):
        client.command(line)
    client.send(HAM)
    assert sink.deliveries[0].rcpts == [b"RCPT TO:<user@example.org>"]
    assert sink.connection_count == 2


def test_new_next_hop_applies_to_the_next_message(frontends, client, sink, tmp_path):
    client.send(HAM)
    frontends.configure(proxy={"relay": "maildir:Maildir"})
    assert client.send(SPAM).startswith(b"250")
    (path,) = (tmp_path / "Maildir/new").iterdir()
    assert without_our_headers(path.read_bytes()) == SPAM
    assert len(sink.deliveries) == 1


def test_unwritable_maildir_gives_451(frontends, client, tmp_path):
    (tmp_path / "Maildir").touch()
    frontends.configure(proxy={"relay": "maildir:Maildir"})
    assert client.send(HAM).startswith(b"451")


def test_client_that_vanishes_in_data_delivers_nothing(frontends, client, sink):
    client.begin()
    client.socket.sendall(HAM)
    client.close()
    frontends.wait_until_idle()
    wait_until(lambda: not sink.sockets)
    assert b"DATA" not in sink.commands


def test_reject_has_the_configured_text_and_relays_nothing(frontends, client, sink):
    frontends.configure(thresholds={"reject": 0.99}, policy={"reject_text": "100% spam"})
    assert client.send(SPAM) == b"550 5.7.1 100% spam"
    assert client.send(HAM).startswith(b"250")
    assert [without_our_headers(delivery.data) for delivery in sink.deliveries] == [HAM]


def test_quarantine_holds_message_and_envelope_when_we_answer(frontends, client, sink):
    frontends.configure(thresholds={"quarantine": 0.99}, policy={"subject_tag": "[SPAM]"})
    assert client.send(SPAM, "<a@x> BODY=8BITMIME", ["<u@x>", "<v@x>"]).startswith(b"250")
    (held,), _ = Quarantine(frontends.config.state_dir).held()
    assert without_our_headers(held.read()) == SPAM
    assert held.envelope.recipients == ("u@x", "v@x")
    assert held.envelope.mail_options == ("BODY=8BITMIME",)
    assert b"DATA" not in sink.commands


def test_failed_quarantine_gives_451(frontends, client):
    frontends.configure(thresholds={"quarantine": 0.99})
    frontends.config.state_dir.touch()
    assert client.send(SPAM).startswith(b"451")
    assert (frontends.error_kinds, frontends.records) == (["quarantine"], [])


def raise_secret(*_):
    raise RuntimeError("secret detail")


def test_our_own_fault_gives_a_fixed_451(frontends, client, sink):
    frontends.scan = raise_secret
    reply = client.send(HAM)
    assert reply.startswith(b"451 4.3.0") and b"secret" not in reply
    assert "secret detail" in frontends.errors[0][1]
    del frontends.scan
    assert client.send(HAM).startswith(b"250")


def test_fault_inside_data_closes_so_that_content_is_never_a_command(client, sink, monkeypatch):
    monkeypatch.setattr(smtp_codec.DataReader, "feed", raise_secret)
    assert client.send(HAM).startswith(b"451")
    with pytest.raises(OSError):
        client.command("NOOP")


@pytest.mark.parametrize(
    "line", ["RCPT TO:<u@x>", "DATA", "MAIL", "MAIL <a@x>", "AUTH PLAIN", "STARTTLS", "X\r250_ok"]
)
def test_wrong_command_gets_one_plain_line_and_the_session_goes_on(client, line):
    reply = client.command(line)
    assert reply.startswith(b"50") and b"\r" not in reply
    assert client.send(HAM).startswith(b"250")


def test_session_costs_no_dns_lookup_and_no_log_line(frontends, monkeypatch, caplog):
    monkeypatch.setattr(socket, "getfqdn", raise_secret)
    with caplog.at_level(logging.INFO):
        assert send(frontends.ports["proxy"], HAM).startswith(b"250")
    assert caplog.records == []


def test_nagle_is_off_on_stock_asyncio_too(tmp_path, sink):
    with (
        Frontends(tmp_path, sink.address, asyncio.new_event_loop) as frontends,
        Client(frontends.ports["proxy"]) as client,
    ):
        assert client.send(HAM).startswith(b"250")
        (connection,) = frontends.listeners[0].connections
        accepted = connection.transport.get_extra_info("socket")
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
