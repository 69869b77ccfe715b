"""Rules in each front end of a running daemon, behind real Postfix."""

import socket

import pytest
import yaml

from tests.policy.test_live_policy import Site
from tests.policy.test_rules import EXE, PARCELS, PROGRAMS, mail
from tests.support.daemon import Daemon, free_port, wait_until
from tests.support.postfix import MODES, postfix_for
from tests.support.smtp import Sink, send_lmtp


def wire(message):
    return message.replace("\n", "\r\n").encode()


@pytest.fixture(scope="module")
def dovecot():
    with Sink() as sink:
        yield sink


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, dovecot):
    port = free_port()
    lmtp = {"listen": f"127.0.0.1:{port}", "relay": dovecot.address}
    with Daemon(tmp_path_factory.mktemp("rules"), lmtp=lmtp) as daemon:
        daemon.ports["lmtp"] = port
        daemon.configure(rules=[PROGRAMS, PARCELS])
        yield daemon


@pytest.mark.parametrize("mode", MODES)
def test_a_rule_rejects_at_the_door_and_holds_behind_it(daemon, mode):
    def held():
        return len(daemon.json("quarantine", "list"))

    before, is_queued = held(), mode == "after-queue"
    with Sink() as sink, postfix_for(daemon, mode, sink) as postfix:
        site = Site(daemon, postfix, sink)
        assert "rule=" not in site.deliver(wire(mail(subject=mode)))["X-Spam-Status"]
        assert site.send(wire(mail(EXE, subject=mode))).startswith(b"250")
        reply = site.send(wire(mail("\nhttp://a.top/", subject=mode)))
        assert reply.startswith(b"250" if is_queued else b"550 5.7.1")
        postfix.wait_until_empty()
        assert (len(sink.deliveries), held()) == (1, before + 1 + is_queued)
    assert "rule=programs" in daemon.log() and "rule=parcels" in daemon.log()


def test_spamd_and_explain_name_the_rule(daemon):
    message = wire(mail(EXE))
    with socket.create_connection(("127.0.0.1", daemon.ports["spamd"])) as client:
        client.sendall(
            b"SYMBOLS SPAMC/1.5\r\nContent-length: %d\r\n\r\n%b" % (len(message), message)
        )
        assert b"NBMILTER_SPAM,NBMILTER_PROGRAMS" in client.makefile("rb").read()
    assert "programs: attachment matches *.exe" in daemon.run("explain", "-", stdin=message).stdout


def test_lmtp_gives_each_mailbox_its_own_rules_and_replay_agrees(daemon, dovecot, tmp_path):
    own = {"name": "desk", "recipient": "it@example.org", "then": "ham"}
    daemon.configure(recipients={"it@example.org": {"rules": [own]}})
    message = wire(mail("\nhttp://a.top/", subject="For two"))
    replies = send_lmtp(daemon.ports["lmtp"], message, "it@example.org", "ann@example.org")
    assert [each[:3] for each in replies] == [b"250", b"250"]
    (delivery,) = dovecot.deliveries
    assert b"it@" in delivery.rcpts[0] and b"rule=desk" in delivery.data

    edited = tmp_path / "edited.yaml"
    edited.write_text(yaml.safe_dump(daemon.settings | {"recipients": {}}))
    (change,) = wait_until(lambda: daemon.json("replay", edited)["changes"], "the log")
    (copy,) = change["recipients"]
    assert (copy["recipient"], copy["after"]["action"]) == ("it@example.org", "quarantine")
    same = daemon.json("replay", daemon.config_path)
    assert (same["changed"], same["unjudged"]) == (0, [])
