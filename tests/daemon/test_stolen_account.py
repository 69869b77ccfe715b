"""`outbound.protect` in a real daemon, behind real Postfix."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from nbmilter.config.loader import load_config
from nbmilter.doctor.machine import check_suspects
from nbmilter.store.accounts import Accounts
from tests.support.daemon import Daemon, wait_until
from tests.support.mail import make_message, train
from tests.support.milter import MilterClient
from tests.support.postfix import Postfix
from tests.support.smtp import Client, Sink

pytestmark = pytest.mark.xdist_group("stolen")
_numbers = itertools.count(1000)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stolen")
    with train(Daemon(folder, workers=2, policy={"skip_authenticated": True})) as daemon:
        yield daemon


def submit(daemon, login, is_spam=True):
    number = next(_numbers)
    with MilterClient(daemon.ports["milter"]) as postfix:
        to = [f"<{number}@elsewhere.test>"]
        return postfix.send(make_message(number, is_spam), recipients=to, login=login)


def suspects(daemon):
    return {each["account"]: each for each in daemon.json("accounts", "list")}


def test_watch_changes_no_mail_and_tells_the_admin(daemon):
    daemon.configure(outbound={"protect": "watch", "exempt": ["Robot"]})
    for login in ["ann", "robot", None] * 8:
        outcome = submit(daemon, login)
        assert outcome.final == b"c" and ("X-Spam-Flag" in outcome.added) == (login is None)
    wait_until(lambda: "warning account_suspect account=ann reason=spam" in daemon.log())
    assert daemon.metric("nbmilter_suspect_accounts") == 1
    [finding] = check_suspects(load_config(daemon.config_path))
    assert "still sending" in finding.message and "accounts resume ann" in finding.fix
    assert "no longer suspect" in daemon.run("accounts", "resume", "ANN@example.org").stdout
    assert daemon.metric("nbmilter_suspect_accounts") == 0
    assert "no alarm on ann" in daemon.run("accounts", "resume", "ann", check=False).stderr


def test_many_connections_gain_nothing_and_a_restart_forgets_nothing(daemon):
    daemon.configure(outbound={"protect": "stop"})
    with ThreadPoolExecutor(10) as pool:
        outcomes = list(pool.map(lambda login: submit(daemon, login), ["bob", "BOB"] * 15))
    assert sum(each.final == b"c" for each in outcomes) <= 4
    daemon.kill()
    daemon.start()
    assert submit(daemon, "bob", is_spam=False).reply.startswith(b"451 4.7.1")
    assert suspects(daemon)["bob"]["messages_since"] == 26
    assert daemon.metric("nbmilter_outbound_deferred_total") == 1


def test_postfix_defers_the_thief_until_resume_and_no_colleague(daemon):
    daemon.configure(outbound={"protect": "stop"})

    def send(login, is_spam):
        with Client(postfix.port) as client:
            client.command(f"XCLIENT LOGIN={login}")
            client.command("EHLO pc.example.org")
            message = make_message(next(_numbers), is_spam)
            return client.send(message, "<di@example.org>", ["<x@elsewhere.test>"])[:3]

    with Sink() as sink, Postfix("milter", daemon.ports["milter"], sink.port) as postfix:
        assert [send("cy", True) for _ in range(7)] == [b"250"] * 4 + [b"451"] * 3
        assert (send("di", False), send("cy", False)) == (b"250", b"451")
        assert "cy may send again" in daemon.run("accounts", "resume", "cy").stdout
        assert send("cy", False) == b"250"
        postfix.wait_until_empty()
        assert [each.mail.split()[1] for each in sink.deliveries] == [b"FROM:<di@example.org>"] * 6


def test_after_the_queue_it_only_watches_and_blames_no_login(daemon):
    daemon.configure(outbound={"protect": "stop"})
    for number in itertools.islice(_numbers, 7):
        hop = b"Received: from pc\r\n\tby mx (Postfix) with ESMTPSA id Q%d\r\n" % number
        with Client(daemon.ports["proxy"]) as client:
            client.command(f"XFORWARD ADDR=192.0.2.9 IDENT=Q{number}")
            assert client.send(hop + make_message(number, True), "<eve@example.org>")[:3] == b"250"
    assert not wait_until(lambda: suspects(daemon).get("<eve@example.org>"))["is_stopped"]
    assert submit(daemon, "eve@example.org", is_spam=False).final == b"c"
    daemon.run("accounts", "resume", "eve@example.org")


def test_after_the_queue_a_reported_login_is_known_behind_any_sender(daemon):
    daemon.configure(outbound={"protect": "stop"})
    for number in itertools.islice(_numbers, 6):
        hop = (
            b"Received: from pc\r\n\t(Authenticated sender: Gil@example.org)\r\n"
            b"\tby mx (Postfix) with ESMTPSA id Q%d\r\n" % number
        )
        with Client(daemon.ports["proxy"]) as client:
            client.command(f"XFORWARD ADDR=192.0.2.9 IDENT=Q{number}")
            reply = client.send(hop + make_message(number, True), f"<{number}@bank.example>")
            assert reply[:3] == b"250"
    assert not wait_until(lambda: suspects(daemon).get("<gil@example.org>"))["is_stopped"]
    found = wait_until(lambda: daemon.run("search", "--from", "gil@example.org", "--json").stdout)
    assert '"login": "gil@example.org"' in found
    daemon.run("accounts", "resume", "gil@example.org")


def test_a_damaged_file_stops_no_mail(daemon):
    daemon.configure(outbound={"protect": "stop"})
    Accounts.delete(daemon.state_dir)
    (daemon.state_dir / "damaged").write_bytes(b"no database" * 100)
    (daemon.state_dir / "damaged").rename(daemon.state_dir / Accounts.FILE_NAME)
    assert submit(daemon, "flo").final == b"c"
    assert daemon.metric("nbmilter_errors_total", kind="store")
    Accounts.delete(daemon.state_dir)
