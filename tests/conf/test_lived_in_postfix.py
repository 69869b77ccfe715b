"""The shipped snippets in a real Postfix whose main.cf is full of a site's own settings."""

import os
import subprocess
import sys

import pytest

from nbmilter.config.values import TcpAddress
from nbmilter.doctor.examination import examine
from nbmilter.frontends.release import hand_over
from nbmilter.store.quarantine import Quarantine
from tests.support.daemon import free_port, wait_until
from tests.support.frontends import SPAM, Frontends
from tests.support.postfix import INBOUND_SETTINGS, OUTBOUND_SETTINGS, Postfix
from tests.support.requirements import missing, need_program
from tests.support.smtp import Sink, send

MESSAGE = (
    b"Received: from origin.example by relay.example\r\nFrom: a@example.net\r\n"
    b"MIME-Version: 1.0\r\nContent-Type: message/rfc822\r\n\r\nSubject: inner\r\n\r\ncaf\xe9\r\n"
)
# Only ever set inside a network namespace of the test's own.
PUBLIC_ADDRESS = os.environ.get("NBMILTER_TEST_PUBLIC_ADDRESS")


@pytest.fixture
def sink():
    with Sink() as sink:
        sink.script["LHLO"] = lambda _: b"250-sink\r\n250-8BITMIME\r\n250 DSN"
        yield sink


@pytest.fixture
def frontends(tmp_path, sink):
    with Frontends(tmp_path, sink.address) as frontends:
        frontends.configure(allowed_clients=["127.0.0.1"])
        yield frontends


def lived_in(mode, frontends, sink, **settings):
    """It delivers by LMTP, which the outbound settings leave alone, and its port 25 is plain."""
    settings = OUTBOUND_SETTINGS | INBOUND_SETTINGS | settings
    settings |= {
        "smtp_fallback_relay": f"[127.0.0.1]:{sink.port}",
        "smtp_sasl_auth_enable": "yes",
        "smtpd_sasl_auth_enable": "yes",
        "smtpd_sasl_type": "dovecot",
        "default_transport": f"lmtp:inet:{sink.address}",
        "lmtp_destination_rate_delay": 0,
        "lmtp_transport_rate_delay": 0,
    }
    if PUBLIC_ADDRESS:
        settings |= {"inet_interfaces": PUBLIC_ADDRESS, "smtp_bind_address": ""}
    port = frontends.ports["milter" if mode == "milter" else "proxy"]
    postfix = Postfix(mode, port, sink.port, **settings)
    defaults = postfix.run("postconf", "-dx", *INBOUND_SETTINGS, "smtpd_sasl_auth_enable")
    plain = (line.replace(" ", "") for line in defaults.splitlines() if "exceptions" not in line)
    options = [*plain, "smtpd_relay_restrictions=permit_mynetworks,reject"]
    postfix.run("postconf", "-P", *(f"127.0.0.1:{postfix.port}/inet/{each}" for each in options))
    frontends.configure(proxy={"listen": f"127.0.0.1:{frontends.ports['proxy']}"})
    frontends.configure(proxy={"relay": postfix.reinject_address})
    return postfix


@pytest.mark.parametrize("mode", ["after-queue", "before-queue"])
def test_mail_arrives_at_once_scored_and_unaltered(frontends, sink, mode):
    recipients = ["<a@example.org> NOTIFY=NEVER", '<"b c"@example.org> NOTIFY=NEVER']
    with lived_in(mode, frontends, sink) as postfix:
        for _ in range(2):
            reply = send(postfix.port, MESSAGE, "<s@example.net>", recipients, source="127.0.0.9")
            assert reply.startswith(b"250"), postfix.log()
        for delivery in sink.wait_for(4):
            assert delivery.data.endswith(MESSAGE) and b"X-Spam-Status: No" in delivery.data
            assert b"<s@example.net>" in delivery.mail and b"NOTIFY=NEVER" in delivery.rcpts[0]
        assert [envelope.client for _, envelope in frontends.scanned] == ["127.0.0.9"] * 2
        codes = {finding.code for finding in examine(frontends.config, postfix.config_dir).findings}
        assert codes <= {"own-hosts", "starter-model"}
        assert "unused parameter" not in postfix.log()


def test_so_it_does_with_one_public_interface():
    set_up = f"{need_program('ip')} link set lo up && {need_program('ip')} addr add $0 dev lo"
    inside = [need_program("unshare"), "--net", "sh", "-c"]
    if subprocess.run([*inside, set_up, "192.0.2.1"]).returncode != 0:
        missing("needs the right to make a network namespace")
    test = f"{__file__}::{test_mail_arrives_at_once_scored_and_unaltered.__name__}[after-queue]"
    result = subprocess.run(
        [*inside, f'{set_up} && exec "$@"', "192.0.2.1", sys.executable, "-m", "pytest", test],
        env=os.environ | {"NBMILTER_TEST_PUBLIC_ADDRESS": "192.0.2.1"},
        capture_output=True,
        text=True,
    )
    assert "1 passed" in result.stdout, result.stdout


def test_while_the_filter_fails_mail_neither_bounces_nor_takes_the_fallback(frontends, sink):
    with lived_in("after-queue", frontends, sink) as postfix:
        frontends.configure(proxy={"relay": f"127.0.0.1:{free_port()}"})
        send(postfix.port, MESSAGE)
        wait_until(lambda: postfix.queued("deferred"), "the message to be deferred")
        assert sink.connection_count == 0


def test_mail_released_from_the_milter_is_not_rewritten_as_local(frontends, sink):
    frontends.configure(thresholds={"quarantine": 0.99})
    message = b"From: bare\r\n\r\njackpot\r\n"
    local = {"local_header_rewrite_clients": "permit_inet_interfaces"}
    with lived_in("milter", frontends, sink, **local) as postfix:
        send(postfix.port, message, source="127.0.0.9")
        frontends.wait_for_records()
        (held,), _ = Quarantine(frontends.config.state_dir).held()
        hand_over(held.read(), held.envelope, TcpAddress("127.0.0.1", postfix.reinject_port), 30)
        assert sink.wait_for(1)[0].data.endswith(message)


@pytest.mark.parametrize("mode", ["after-queue", "milter"])
def test_an_alias_makes_postfix_accept_a_trap_and_gets_nothing(frontends, sink, mode):
    frontends.configure(learning={"traps": ["old@example.org", "other@example.org"]})
    settings = {
        "relay_domains": "example.org",
        "relay_recipient_maps": "inline:{postmaster@example.org=ok}",
        "virtual_alias_maps": "inline:{old@example.org=postmaster@example.org}",
    }
    with lived_in(mode, frontends, sink, **settings) as postfix:
        assert send(postfix.port, SPAM, recipients=["<other@example.org>"]).startswith(b"550")
        assert send(postfix.port, SPAM, recipients=["<old@example.org>"]).startswith(b"250")
        frontends.wait_for_records()
        postfix.wait_until_empty()
        assert sink.connection_count == 0
