"""`policy.leave_outbound` in the milter and the proxy."""

import pytest

from tests.support.frontends import SPAM
from tests.support.milter import MilterClient
from tests.support.smtp import Client

FORWARDED = b"X-Spam-Flag: YES\r\n" + SPAM
RECIPIENTS = ["<customer@example.com>", "<old@example.org>"]
SASL_HOP = b"Received: from pc (pc [192.0.2.9])\r\n\tby mx (Postfix) with ESMTPSA id 4A1\r\n"


@pytest.fixture(autouse=True, params=["scans work", "scans fail"])
def strict_site(frontends, request):
    frontends.scans_fail = request.param == "scans fail"
    frontends.configure(
        policy={"leave_outbound": True, "subject_tag": "[SPAM]"},
        authentication={"own_networks": ["198.51.100.0/24"]},
        learning={"traps": ["old@example.org"]},
    )


@pytest.mark.parametrize(
    ("client", "login", "is_outbound"),
    [("192.0.2.1", "ann", True), ("198.51.100.7", None, True), ("192.0.2.1", None, False)],
)
def test_the_milter_makes_no_edit_but_records(frontends, client, login, is_outbound):
    with MilterClient(frontends.ports["milter"], client) as postfix:
        outcome = postfix.send(FORWARDED, recipients=RECIPIENTS, login=login)
    assert (outcome.final, outcome.edits == []) == (b"c", is_outbound)
    assert len(frontends.records) == 1


@pytest.mark.parametrize(
    ("xforward", "recipients", "is_outbound"),
    [
        ("ADDR=198.51.100.7", RECIPIENTS, True),
        ("ADDR=192.0.2.9 IDENT=4A1", RECIPIENTS[:1], True),
        ("ADDR=192.0.2.9 IDENT=4B2", RECIPIENTS[:1], False),
        ("ADDR=192.0.2.9", RECIPIENTS[:1], False),
    ],
)
def test_the_proxy_changes_no_byte_but_records(frontends, sink, xforward, recipients, is_outbound):
    with Client(frontends.ports["proxy"]) as client:
        client.command(f"XFORWARD {xforward}")
        assert client.send(SASL_HOP + FORWARDED, recipients=recipients).startswith(b"250")
    [delivery] = sink.deliveries
    assert (delivery.data == SASL_HOP + FORWARDED) == is_outbound
    assert (len(delivery.rcpts), len(frontends.records)) == (len(recipients), 1)
