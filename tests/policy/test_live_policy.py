"""Policy behind real Postfix, changed only by editing the config file of a running daemon."""

import copy
import email
import itertools

import pytest

from nbmilter.reading.reader import GTUBE
from tests.support.daemon import Daemon, wait_until
from tests.support.mail import make_message, train
from tests.support.postfix import MODES, postfix_for
from tests.support.smtp import Client, Sink

NOTHING_LISTED = {"clients": [], "senders": [], "recipients": []}
DEFAULTS = {
    "thresholds": {"unsure": 0.5, "tag": 0.6, "quarantine": "off", "reject": "off"},
    "recipients": {
        "Strict.example": {"thresholds": {"reject": 0.6}},
        "careful.example": {"thresholds": {"quarantine": 0.6}},
    },
    "policy": {
        "dry_run": False,
        "subject_tag": "off",
        "skip_authenticated": False,
        "allow": NOTHING_LISTED,
        "block": NOTHING_LISTED,
    },
}
_numbers = itertools.count(1000)


def spam():
    return make_message(next(_numbers), is_spam=True)


def ham(body=None):
    return make_message(next(_numbers), is_spam=False, body=body)


class Site:
    def __init__(self, daemon, postfix, sink):
        self.daemon, self.postfix, self.sink = daemon, postfix, sink

    def send(self, message, *recipients, sender="a@example.net", xclient=None):
        with Client(self.postfix.port) as client:
            if xclient:
                client.command(f"XCLIENT {xclient}")
                client.command("EHLO client.example.net")
            addresses = [f"<{each}>" for each in recipients or ["user@example.org"]]
            return client.send(message, f"<{sender}>", addresses)

    def deliver(self, *arguments, **options):
        """The message as it arrives."""
        self.sink.deliveries.clear()
        assert self.send(*arguments, **options).startswith(b"250")
        self.postfix.wait_until_empty()
        return email.message_from_bytes(self.sink.wait_for(1)[0].data)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with train(Daemon(tmp_path_factory.mktemp("policy"), **DEFAULTS)) as daemon:
        yield daemon


@pytest.fixture(scope="module", params=MODES)
def running_site(request, daemon):
    domains = "example.org strict.example careful.example"
    with Sink() as sink, postfix_for(daemon, request.param, sink, relay_domains=domains) as postfix:
        yield Site(daemon, postfix, sink)


@pytest.fixture
def site(running_site):
    running_site.daemon.configure(**copy.deepcopy(DEFAULTS))
    running_site.sink.deliveries.clear()
    return running_site


def test_a_message_is_rejected_only_if_every_recipient_says_so(site):
    if site.postfix.mode != "after-queue":
        assert site.send(spam(), "a@STRICT.example", "b@strict.example").startswith(b"550 5.7.1")
    assert site.deliver(spam(), "a@strict.example", "b@example.org")["X-Spam-Flag"] == "YES"
    assert site.deliver(spam(), "Postmaster@strict.example")["X-Spam-Flag"] == "YES"


def test_quarantine_and_release(site):
    message, recipients = spam(), ["a@careful.example", "b@strict.example"]
    if site.postfix.mode == "after-queue":  # There strict.example, with no quarantine, only tags.
        assert site.deliver(spam(), *recipients)["X-Spam-Flag"] == "YES"
        site.sink.deliveries.clear()
        recipients[1] = "b@careful.example"
    assert site.send(message, *recipients, xclient="ADDR=192.0.2.9").startswith(b"250")
    site.postfix.wait_until_empty()
    [held] = site.daemon.json("quarantine", "list")
    assert (held["recipients"], held["client"]) == (recipients, "192.0.2.9")
    assert site.sink.deliveries == []

    site.daemon.run("quarantine", "release", held["id"])
    site.postfix.wait_until_empty()
    deliveries = site.sink.wait_for(1)
    assert sum(len(delivery.rcpts) for delivery in deliveries) == 2
    assert deliveries[0].data.endswith(message)
    assert site.daemon.json("quarantine", "list") == []


def test_lists_and_the_subject_tag(site):
    policy = {
        "subject_tag": "[SPAM]",
        "allow": {"clients": ["192.0.2.0/24"], "senders": ["Friend@example.net"]},
        "block": {"senders": ["foe.example"]},
    }
    site.daemon.configure(policy=policy)
    for allowed in ({"xclient": "ADDR=192.0.2.9"}, {"sender": "friend@EXAMPLE.net"}):
        delivered = site.deliver(spam(), "a@strict.example", **allowed)
        assert "rule=allowed" in delivered["X-Spam-Status"] and "X-Spam-Flag" not in delivered
    blocked = site.deliver(ham(), sender="a@foe.example")
    assert "rule=blocked" in blocked["X-Spam-Status"] and blocked["Subject"].startswith("[SPAM] ")
    assert site.deliver(ham(GTUBE), sender="friend@example.net")["X-Spam-Flag"] == "YES"


def test_a_dry_run_delivers_logs_and_counts(site):
    site.daemon.configure(policy={"dry_run": True})
    is_queued = site.postfix.mode == "after-queue"
    action, to = (
        ("quarantine", "a@careful.example") if is_queued else ("reject", "a@strict.example")
    )

    def counted():
        return site.daemon.metric("nbmilter_dry_run_total", action=action)

    before = counted()
    assert f"dry_run={action}" in site.deliver(spam(), to)["X-Spam-Status"]
    wait_until(lambda: counted() == before + 1, "the count")
    wait_until(lambda: f"dry_run={action}" in site.daemon.log(), "the log line")


def test_only_the_milter_can_skip_authenticated_senders(site):
    site.daemon.configure(policy={"skip_authenticated": True})
    delivered = site.deliver(spam(), xclient="LOGIN=alice")
    assert ("rule=authenticated" in delivered["X-Spam-Status"]) == (site.postfix.mode == "milter")


def test_doctor_finds_in_the_shipped_snippets_only_rejecting_after_queue(site):
    site.daemon.configure(own_hosts=["mx.example.org"])
    result = site.daemon.run("doctor", "--postfix-config", site.postfix.config_dir, check=False)
    is_after_queue = site.postfix.mode == "after-queue"
    assert ("[reject-after-queue]" in result.stdout) == is_after_queue
    assert f"0 problems, {int(is_after_queue)} warn" in result.stdout and result.returncode == 0
