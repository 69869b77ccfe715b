"""Who gets a message from real Postfix, and with what envelope: traps, and released mail."""

import re
from types import SimpleNamespace

import pytest

from nbmilter.config.values import TcpAddress
from nbmilter.frontends.release import hand_over
from nbmilter.message.document import Site
from nbmilter.reading.reader import read_message
from nbmilter.store.quarantine import Quarantine
from tests.support.frontends import HAM, SPAM, Frontends
from tests.support.postfix import MODES, Postfix
from tests.support.smtp import Client, Sink, send

USER = "<user@example.org>"
TRAPS = [
    "<Old+x@Example.org> NOTIFY=SUCCESS",
    '<"a b"@dead.example>',
    "<@relay.example:routed@dead.example>",
    "bare@dead.example",
    "<dot@dead.example.>",
    '<"quoted"@dead.example>',
    "<aliased@dead.example>",
    "<aliased@dead.example>",
]


@pytest.fixture(scope="module", params=MODES)
def running_site(request, tmp_path_factory):
    settings = {
        "virtual_alias_maps": "inline:{aliased@dead.example=user@example.org}",
        "relay_domains": "example.org",
    }
    with Sink() as sink, Frontends(tmp_path_factory.mktemp("site"), sink.address) as frontends:
        port = frontends.ports["milter" if request.param == "milter" else "proxy"]
        with Postfix(request.param, port, sink.port, **settings) as postfix:
            yield SimpleNamespace(postfix=postfix, frontends=frontends, sink=sink)


@pytest.fixture
def site(running_site, tmp_path):
    running_site.sink.reset()
    running_site.frontends.reset(tmp_path, running_site.postfix.reinject_address)
    running_site.frontends.configure(learning={"traps": ["old@example.org", "dead.example"]})
    return running_site


def settle(site):
    site.frontends.wait_for_records()
    site.postfix.wait_until_empty()
    assert len(site.frontends.records) == 1


def test_only_the_others_get_a_copy_and_nothing_bounces(site):
    recipients = [*TRAPS, USER, "<postmaster@dead.example>"]
    assert send(site.postfix.port, HAM, "<a@example.net>", recipients).startswith(b"250")
    site.sink.wait_for(1)
    settle(site)
    got = [rcpt.split()[1] for delivery in site.sink.deliveries for rcpt in delivery.rcpts]
    assert sorted(got) == [b"TO:<postmaster@dead.example>", b"TO:<user@example.org>"]


def test_mail_to_traps_alone_ends_here(site):
    site.frontends.configure(thresholds={"reject": 0.99})
    assert send(site.postfix.port, SPAM, "<a@example.net>", TRAPS).startswith(b"250")
    settle(site)
    assert site.sink.deliveries == []


def test_released_mail_keeps_its_origin_and_its_dsn_parameters(site):
    site.frontends.configure(thresholds={"quarantine": 0.99})
    with Client(site.postfix.port) as client:
        client.command("XCLIENT ADDR=192.0.2.7 NAME=out.example.net")
        client.command("EHLO helo.example.net")
        recipients = [f"{USER} NOTIFY=NEVER ORCPT=rfc822;first@example.org", TRAPS[0]]
        assert client.send(SPAM, "<a@example.net>", recipients).startswith(b"250")
    settle(site)
    (held,), _ = Quarantine(site.frontends.config.state_dir).held()
    hand_over(held.read(), held.envelope, TcpAddress("127.0.0.1", site.postfix.reinject_port), 30)

    (delivery,) = site.sink.wait_for(1)
    (rcpt,) = delivery.rcpts
    assert {b"NOTIFY=NEVER", b"ORCPT=rfc822;first@example.org"} <= set(rcpt.split())
    origin = (
        rb"Received: from helo.example.net \(out.example.net \[192.0.2.7\]\)\s+by mx.example.org"
    )
    assert len(re.findall(origin, delivery.data)) == 1
    assert read_message(delivery.data, Site()).document == read_message(SPAM, Site()).document
