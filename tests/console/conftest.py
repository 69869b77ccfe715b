"""One real site for the console's tests: Postfix, the milter, and Dovecot for mail and logins."""

import contextlib
import email
import email.policy
import itertools
import re

import httpx
import pytest

from nbmilter.config.loader import load_config
from nbmilter.learning import undo
from nbmilter.learning.builder import open_builder
from nbmilter.operations import messages
from nbmilter.store.message_log import Query
from tests.support.daemon import Daemon, free_port, wait_until
from tests.support.dovecot import Dovecot
from tests.support.letters import AUTHENTICATION
from tests.support.mail import train
from tests.support.postfix import Postfix
from tests.support.site import ADMIN
from tests.support.smtp import send

PASSWORD = "correct horse"
_numbers = itertools.count()


class Visitor(httpx.Client):
    """A browser without scripts."""

    def sign_in(self, name, password):
        return self.post("/sign-in", data={"name": name, "password": password})

    @property
    def form_token(self):
        return re.search(r'name="form_token" value="(.*?)"', self.get("/senders").text)[1]

    def press(self, path, **fields):
        return self.post(path, data={"form_token": self.form_token, "back": "/senders"} | fields)


class Site:
    def __init__(self, folder, stack):
        self._stack = stack
        self.url = f"http://127.0.0.1:{free_port()}"
        self.daemon = daemon = Daemon(
            folder,
            authentication=AUTHENTICATION,
            thresholds={"quarantine": 0.9},
            lookback={"text": "all"},
            # Only the tests send notices, whatever the time of day.
            quarantine={"notices": "weekly"},
            rules=[{"name": "programs", "attachment": "*.exe", "then": "quarantine"}],
        )
        self.dovecot = stack.enter_context(Dovecot(daemon))
        postfix = Postfix(
            "milter",
            daemon.ports["milter"],
            free_port(),
            virtual_mailbox_domains="example.org",
            virtual_transport=f"lmtp:inet:127.0.0.1:{self.dovecot.lmtp_port}",
            virtual_alias_maps="inline:{ {team@example.org = one@example.org, two@example.org} }",
        )
        self.postfix = stack.enter_context(postfix)
        daemon.configure(
            proxy={"relay": postfix.reinject_address},
            console={
                "listen": self.url.removeprefix("http://"),
                "url": self.url,
                "imap": f"127.0.0.1:{self.dovecot.imap_port}",
            },
        )
        daemon.run("console", "password", stdin=PASSWORD.encode())
        stack.enter_context(train(daemon))
        self._clean_version = 1
        self.admin = self.visitor("admin", PASSWORD)

    @property
    def config(self):
        return load_config(self.daemon.config_path)

    def visitor(self, name=None, password="secret"):
        """Each comes from an address of its own, as a reverse proxy would say."""
        headers = {"X-Forwarded-For": f"2001:db8::{next(_numbers):x}"}
        visitor = Visitor(
            base_url=self.url, headers=headers, follow_redirects=True, trust_env=False, timeout=60
        )
        self._stack.enter_context(visitor)
        assert not name or visitor.sign_in(name, password).status_code == 200
        return visitor

    def receive(self, message, *recipients, sender="<sender@example.net>"):
        """Returns its record."""
        reply = send(self.postfix.port, message, sender, [f"<{each}>" for each in recipients])
        assert reply.startswith(b"250")
        query = Query(id=reply.split()[-1].decode())
        return wait_until(lambda: list(messages.search(self.config, query)), "its record")[0]

    def hold(self, message, *recipients, **envelope):
        """Returns its id in the quarantine."""
        held_id = self.receive(message, *recipients, **envelope).copies[0].held_as
        assert held_id
        return held_id

    def inbox(self, user):
        self.postfix.wait_until_empty()
        folder = self.dovecot.folder / "home" / user.partition("@")[0] / "Maildir"
        return [
            email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
            for path in sorted(
                folder.glob("[nc][eu][wr]/*"), key=lambda each: each.stat().st_ctime_ns
            )
        ]

    def notice_for(self, user):
        """Sends the notices. Returns this user's latest, and its link."""
        self.daemon.run("quarantine", "notify", "--all")
        notice = [each for each in self.inbox(user) if each["Auto-Submitted"]][-1]
        return notice, re.search(r"http\S+/notice/\S+", notice.get_body("plain").get_content())[0]

    def forget_the_tests_votes(self):
        """Made-up spam is so alike that a few releases would let all of it through."""
        with open_builder(self.config) as builder:
            if (version := builder.journal.head().version) != self._clean_version:
                _, made = undo.roll_back(builder, 1, ADMIN)
                self._clean_version = version = made.number
        wait_until(lambda: self.daemon.metric("nbmilter_model_version") == version, "the model")

    def votes(self, record):
        found = messages.votes_on(self.config, record, None)
        return [(each.teacher, each.user, each.is_spam) for each in found]


@pytest.fixture(scope="package")
def running_site(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Site(tmp_path_factory.mktemp("console"), stack)


@pytest.fixture
def site(running_site):
    running_site.forget_the_tests_votes()
    return running_site


@pytest.fixture
def ann():
    """A user who has had no mail yet."""
    return f"ann{next(_numbers)}@example.org"


@pytest.fixture
def bob():
    return f"bob{next(_numbers)}@example.org"
