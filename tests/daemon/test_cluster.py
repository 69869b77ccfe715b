"""Three real daemons, and a real Redis that is killed under them."""

import contextlib
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

from redis import Redis as RedisClient

from nbmilter.learning import cluster
from tests.support.daemon import Daemon, wait_until
from tests.support.mail import make_message, train
from tests.support.redis import PASSWORD, Redis
from tests.support.requirements import need_program
from tests.support.smtp import send


def spamc(daemon, message, *options):
    command = [need_program("spamc"), "-x", "-d", "127.0.0.1", "-p", str(daemon.ports["spamd"])]
    return subprocess.run([*command, *options], input=message, capture_output=True, timeout=60)


def teach(daemon, number, label):
    assert b"un/learned" in spamc(daemon, make_message(number, True), "-L", label).stdout


def live_state(daemon):
    counts = [daemon.metric("nbmilter_model_messages", label=label) for label in ("spam", "ham")]
    return counts, [spamc(daemon, make_message(9000, kind), "-c").stdout for kind in (True, False)]


def converge(nodes, spam=None):
    def agree():
        if any(node.metric("nbmilter_cluster_pending_lessons") for node in nodes):
            return False
        states = [live_state(node) for node in nodes]
        if any(state != states[0] for state in states) or spam not in (None, states[0][0][0]):
            return False
        probe = make_message(9002, True)
        return len({node.json("scan", "-", stdin=probe)["log_odds"] for node in nodes}) == 1

    wait_until(agree, "the nodes to converge", seconds=60)


def test_a_cluster_converges_through_races_outages_and_absences(tmp_path):
    with contextlib.ExitStack() as running:
        redis = running.enter_context(Redis(tmp_path / "redis"))
        settings = {"cluster": {"url": redis.url}, "spamd": {"allow_learn": True}}
        nodes = a, b, c = [Daemon(tmp_path / name, **settings) for name in "abc"]
        running.enter_context(a)
        running.enter_context(b)
        train(a)
        converge([a, b], spam=60)

        running.enter_context(c)
        converge(nodes, spam=60)

        with ThreadPoolExecutor(3) as together:
            for number in (1, 2, 200):
                list(together.map(teach, nodes, [number] * 3, ["spam", "ham", "forget"]))
        converge(nodes)
        spam = a.json("status")["spam_messages"]

        for number in range(100, 112):
            if number == 106:
                redis.kill()
            teach(nodes[number % 3], number, "spam")
        wait_until(lambda: not a.metric("nbmilter_cluster_connected"), "the outage to show")
        wait_until(lambda: a.metric("nbmilter_cluster_pending_lessons") >= 2, "lessons to queue")
        wait_until(lambda: a.metric("nbmilter_cluster_lag_seconds") > 1, "the lag to grow")
        assert send(a.ports["proxy"], make_message(1000, False)).startswith(b"250")

        c.kill()
        redis.start()
        teach(b, 112, "spam")
        c.start()
        converge(nodes, spam=spam + 13)
        assert a.metric("nbmilter_cluster_connected") == 1
    assert all(PASSWORD not in node.log() for node in nodes)


def test_a_lesson_goes_live_while_redis_stalls_in_the_middle_of_a_backlog(tmp_path):
    with Redis(tmp_path / "redis") as server, RedisClient.from_url(server.url) as client:
        with client.pipeline() as backlog:
            for _ in range(20_000):
                event = {"format": 2, "event": json.dumps(cluster.empty_event())}
                backlog.xadd("nbmilter:lessons", event)
            backlog.execute()
        settings = {"cluster": {"url": server.url}, "spamd": {"allow_learn": True}}
        with train(Daemon(tmp_path / "a", **settings)) as node:
            wait_until(lambda: "cmdstat_xrange" in client.info("commandstats"), "the first read")
            client.client_pause(30_000)
            teach(node, 100, "spam")
            wait_until(lambda: node.metric("nbmilter_model_messages") == 121, "the lesson")
            assert not node.metric("nbmilter_cluster_connected")
            assert "fault" not in node.log()  # The read has not timed out: it is still under way.
