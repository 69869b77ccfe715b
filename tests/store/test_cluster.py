"""Replication step by step, so that each race is certain to happen."""

import contextlib
import json
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import redis
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmilter.config.schema import ClusterSettings, ModelSettings, RetentionSettings
from nbmilter.errors import UserError
from nbmilter.learning import undo
from nbmilter.learning.ageing import apply_retention
from nbmilter.learning.cluster import ClusterError, Replicator
from nbmilter.store.clock import Clock
from tests.support.clock import Machine
from tests.support.redis import PASSWORD, Redis
from tests.support.requirements import PROJECT, need_program
from tests.support.site import ADMIN, LocalSite, both_classes, lessons

STREAM = ClusterSettings().stream


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as running:
        yield running


@pytest.fixture
def client(server):
    with redis.Redis.from_url(server.url) as connection:
        connection.flushall()
        yield connection


class Node(LocalSite):
    def __init__(self, folder, url):
        super().__init__(folder, model=ModelSettings(min_messages=2))
        self.complaints = []
        self.replicator = Replicator(self.journal, ClusterSettings(url), self.complaints.append)

    def exchange(self):
        while self.replicator.receive():
            pass
        self.builder.update()
        return self.replicator.send()


def converge(*nodes):
    for _ in range(10):
        sent = [node.exchange() for node in nodes]
        if not any(sent):
            assert [node.replicator.unshared() for node in nodes] == [0] * len(nodes)
            expected = nodes[0].labels(), nodes[0].scores()
            assert all((node.labels(), node.scores()) == expected for node in nodes[1:])
            return
    pytest.fail("the nodes never fall silent")


@pytest.fixture
def pair(tmp_path, server, client):
    first, second = Node(tmp_path / "a", server.url), Node(tmp_path / "b", server.url)
    first.learn(both_classes(range(15)))
    converge(first, second)
    return first, second


def test_the_later_word_on_a_message_wins(pair):
    first, second = pair
    first.learn(lessons([1], True, label=False) + lessons([50], True))
    second.forget(lessons([1], True))
    second.learn(lessons([50], True, label=False))
    converge(first, second)
    assert first.journal.counts() == (14, 16)


def test_users_who_vote_on_different_servers_all_count(pair):
    first, second = pair
    first.vote("ann", 50, True)
    second.vote("bob", 50, False)
    converge(first, second)
    assert first.journal.counts() == (15, 15)
    undo.undo_votes(second.builder, ADMIN, user="ann")
    converge(first, second)
    assert first.journal.counts() == (15, 16)


def test_a_server_that_joins_with_old_lessons_leaves_todays_history(
    pair, server, tmp_path, monkeypatch
):
    first, _ = pair
    with monkeypatch.context() as past:
        past.setattr(time, "time", lambda now=time.time: now() - 40 * 86400)
        joiner = Node(tmp_path / "c", server.url)
        joiner.learn(lessons([60], True))
    converge(joiner, first)
    apply_retention(first.builder)
    undo.roll_back(first.builder, 0, ADMIN)
    assert first.journal.counts() == (0, 0)


def test_a_server_whose_clock_is_400_days_fast_expires_nothing(pair, monkeypatch):
    first, second = pair
    retention = RetentionSettings(max_age=365 * 86400)
    with monkeypatch.context() as future:
        future.setattr(time, "time", lambda now=time.time: now() + 400 * 86400)
        apply_retention(
            LocalSite(
                second.config.state_dir, retention=retention, model=second.config.model
            ).builder
        )
    converge(second, first)
    assert first.journal.counts() == (15, 15)


def test_the_documented_rights_are_enough_for_any_database(server, client, tmp_path):
    manual = (PROJECT / "docs/cluster.md").read_text().partition("Redis user needs")[2]
    rights = [f"+{name}" for name in re.findall(r"`([A-Z]+)`", manual.partition(" on the key")[0])]
    client.execute_command("ACL", "SETUSER", "filter", "on", ">pass", f"~{STREAM}", *rights)
    url = f"redis://filter:pass@127.0.0.1:{server.port}/3"
    first, second = Node(tmp_path / "a", url), Node(tmp_path / "b", url)
    first.learn(lessons([1], True))
    converge(first, second)
    first.replicator.compact(Clock.read(first.config.state_dir), 86400)
    assert second.journal.counts() == (1, 0)


def test_an_idle_server_reads_only_a_small_event(pair, client):
    ((_, last),) = client.xrevrange(STREAM, count=1)
    assert len(last[b"event"]) < 300


def released_event(origin, lessons):
    """As release 0.1.0 sends lessons."""
    version = {
        "id": lessons[0]["batch"],
        "time": 1e9,
        "kind": "learn",
        "origin": origin,
        "host": "old",
    }
    event = {"version": version | {"user": None, "restores": None}, "entries": lessons}
    return {"format": 1, "event": json.dumps(event)}


def test_a_mixed_cluster_loses_nothing(tmp_path, server, client):
    released = Path(__file__).parent / "released" / "1"
    old = list(map(json.loads, (released / "backup.jsonl").read_text().splitlines()[1:-1]))
    new = Node(tmp_path / "new", server.url)
    client.xadd(STREAM, released_event("cli", old[:10]))
    new.vote("ann", 70, True)
    converge(new)
    assert sum(new.journal.counts()) == 11
    # A server of 0.1.0 stops at the first new event. It sends the rest once it is upgraded.
    shutil.copytree(released, tmp_path / "upgraded")
    upgraded = Node(tmp_path / "upgraded", server.url)
    converge(upgraded, new)
    assert new.journal.counts() == (13, 12)

    forgotten = old[0] | {"is_spam": None, "text": None, "stamp": upgraded.journal.new_stamp()}
    client.xadd(STREAM, released_event("spamd", [forgotten | {"user": "bob@example.org"}]))
    converge(upgraded, new)
    assert sum(new.journal.counts()) == 24


def test_a_reweighting_does_not_revive_a_lesson_forgotten_meanwhile(pair):
    first, second = pair
    second.forget(lessons([1], True))
    first.builder.reweigh()
    converge(first, second)
    assert first.journal.counts() == (14, 15)


def test_a_batch_can_be_rolled_back_from_another_node(pair):
    first, second = pair
    before = first.scores()
    first.learn(both_classes(range(100, 250)))
    converge(first, second)
    undo.roll_back(second.builder, None, ADMIN)
    converge(first, second)
    assert first.scores() == before


def test_weights_sent_just_as_the_stream_is_lost_still_bring_their_text(pair, client, server):
    first, second = pair
    first.builder.reweigh()
    client.flushall()
    first.replicator.send()
    newcomer = Node(first.config.state_dir.with_name("c"), server.url)
    converge(newcomer, first, second)
    assert newcomer.journal.counts() == (15, 15)


def test_a_stream_that_lost_its_end_is_filled_in(pair, client):
    first, second = pair
    first.learn(lessons([50], True))
    first.exchange()
    first.exchange()
    client.xdel(STREAM, client.xrevrange(STREAM, count=1)[0][0])
    converge(second, first)
    assert second.journal.counts() == (16, 15)


def test_a_copied_state_folder_is_a_node_of_its_own(pair, server, tmp_path):
    first, second = pair
    shutil.copytree(first.config.state_dir, tmp_path / "clone")
    clone = Node(tmp_path / "clone", server.url)
    clone.learn(lessons([50], True))
    first.learn(lessons([51], True))
    converge(first, second, clone)
    assert second.journal.counts() == (17, 15)


def test_only_an_old_stream_is_compacted(pair, client, monkeypatch):
    (first, second), machine = pair, Machine(monkeypatch)

    def compact():
        return first.replicator.compact(Clock.read(first.config.state_dir), max_age=86400)

    assert not compact()
    machine.move_clock(60)
    assert not compact() and client.xlen(STREAM)
    machine.run_for(2)
    assert compact()
    assert not client.exists(STREAM)
    converge(first, second)
    assert client.xlen(STREAM)


def test_a_malformed_event_is_skipped_but_a_newer_one_is_waited_for(pair, client):
    first, _ = pair
    client.xadd(STREAM, {"format": 1, "event": "{"})
    first.exchange()
    assert len(first.complaints) == 1
    client.xadd(STREAM, {"format": 4, "event": "{}"})
    for _ in range(2):
        with pytest.raises(ClusterError, match="newer"):
            first.exchange()


def test_a_wrong_password_is_reported_but_not_shown(server, tmp_path):
    with pytest.raises(ClusterError) as refusal:
        Node(tmp_path, server.url.replace(PASSWORD, "hunter2")).exchange()
    assert "hunter2" not in str(refusal.value)


def test_tls(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [need_program("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    options = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    with Redis(tmp_path, *options, scheme="rediss", query=f"?ssl_ca_certs={certificate}") as secure:
        first, second = Node(tmp_path / "a", secure.url), Node(tmp_path / "b", secure.url)
        first.learn(lessons([1], True))
        converge(first, second)
    assert second.journal.counts() == (1, 0)


ACTIONS = st.sampled_from(
    ["spam", "ham", "ann", "bob", "cy", "forget", "rollback", "reweigh", "exchange", "flush"]
)


@settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(0, 2), ACTIONS, st.integers(0, 4)), min_size=6, max_size=12))
def test_three_nodes_converge_after_any_sequence(server, steps):
    with tempfile.TemporaryDirectory() as folder, redis.Redis.from_url(server.url) as client:
        client.flushall()
        nodes = [Node(Path(folder, name), server.url) for name in "abc"]
        nodes[0].learn(lessons([0, 1], True) + lessons([2, 3], True, label=False))
        converge(*nodes)
        for index, action, number in steps:
            node = nodes[index]
            if action in ("spam", "ham"):
                node.learn(lessons([number], True, label=action == "spam"))
            elif action in ("ann", "bob", "cy"):
                node.vote(action, 4 + number % 2, index + number != 3)
            elif action == "forget":
                node.forget(lessons([number], True))
            elif action == "rollback":
                with contextlib.suppress(UserError):  # There may be nothing left to undo.
                    undo.roll_back(node.builder, None, ADMIN)
            elif action == "reweigh":
                node.builder.reweigh()
            elif action == "exchange":
                node.exchange()
            else:
                client.flushall()
        converge(*nodes)
