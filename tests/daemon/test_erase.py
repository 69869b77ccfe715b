"""`erase` on two running servers, with mail through real Postfix and a move in real Dovecot."""

import contextlib

from redis import Redis as RedisClient

from nbmilter.store.correspondents import Correspondents
from tests.support.daemon import Daemon, wait_until
from tests.support.dovecot import Dovecot
from tests.support.letters import AUTHENTICATION, letter
from tests.support.mail import train
from tests.support.postfix import Postfix
from tests.support.redis import Redis
from tests.support.smtp import Client, Sink

ZELDA, BOB = "zelda@example.org", "bob@example.org"


def traces(daemon):
    found = []
    for path in daemon.state_dir.rglob("*"):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            found += [path.name] * (b"zelda" in path.read_bytes().lower())
    return found


def correspondents(daemon):
    with Correspondents(daemon.state_dir) as store:
        return store.count()


def test_a_user_leaves_every_file_of_every_server(tmp_path):
    def send(message, sender, *recipients, login=None):
        with Client(postfix.port) as client:
            if login:
                client.command(f"XCLIENT LOGIN={login}")
                client.command("EHLO pc.example.org")
            assert (
                client.send(message, f"<{sender}>", [f"<{to}>" for to in recipients])[:3] == b"250"
            )

    with contextlib.ExitStack() as stack:
        redis, sink = stack.enter_context(Redis(tmp_path / "redis")), stack.enter_context(Sink())
        settings = {
            "cluster": {"url": redis.url},
            "authentication": AUTHENTICATION,
            "spamd": {"allow_learn": True},
            "thresholds": {"quarantine": 0.9},
            "lookback": {"text": "all"},
        }
        here = stack.enter_context(train(Daemon(tmp_path / "here", **settings)))
        there = stack.enter_context(Daemon(tmp_path / "there", **settings))
        postfix = stack.enter_context(Postfix("milter", here.ports["milter"], sink.port))
        send(letter(BOB), BOB, "pal@far.example", ZELDA, login="bob")
        bobs = wait_until(lambda: correspondents(there))
        send(letter(ZELDA), ZELDA, "friend@away.example", login="zelda")
        send(letter("x@spam.example", is_spammy=True, to=ZELDA), "x@spam.example", ZELDA)
        send(letter("x@spam.example", is_spammy=True), "x@spam.example", "Zelda+a@example.org", BOB)
        with Dovecot(here) as dovecot, dovecot.log_in(ZELDA) as imap:
            imap.append("INBOX", None, None, letter("y@spam.example", is_spammy=True, to=ZELDA))
            imap.select("INBOX")
            imap.uid("MOVE", "1", "Junk")
        wait_until(lambda: there.metric("nbmilter_model_messages") == 121, "her vote")
        wait_until(lambda: correspondents(there) > bobs, "her correspondent")

        assert "--yes" in there.run("erase", "--user", "zelda", check=False).stderr
        assert traces(here) and traces(there)
        assert "1 vote" in there.run("erase", "--user", "zelda", "--yes").stdout
        wait_until(lambda: "erased votes=1 records=4 held=2" in here.log(), "the other server")
        for node in (here, there):
            wait_until(lambda node=node: node.metric("nbmilter_model_messages") == 120)
            wait_until(lambda node=node: not node.metric("nbmilter_cluster_pending_lessons"))
            assert (traces(node), correspondents(node)) == ([], bobs)
            assert " fault " not in node.log()
        assert [each["recipients"] for each in here.json("quarantine", "list")] == [[BOB]]
        with RedisClient.from_url(redis.url) as client:
            assert "zelda" not in str(client.xrange("nbmilter:lessons"))
