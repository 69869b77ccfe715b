"""However Postfix is wired, mail that it has accepted is never refused for good."""

import subprocess

import pytest

from nbmilter.store.quarantine import Quarantine
from tests.support.daemon import free_port, wait_until
from tests.support.frontends import HAM, SPAM, Frontends
from tests.support.postfix import Postfix
from tests.support.requirements import need_program
from tests.support.smtp import Sink, send

STRIPS_RECEIVED = "smtp_header_checks=regexp:$config_directory/strip_received"
TRANSPORTS = {
    "with XFORWARD": ["smtp_send_xforward_command=yes"],
    "without XFORWARD": [],
    "without Received": [STRIPS_RECEIVED],
    "without EHLO": ["smtp_never_send_ehlo=yes", STRIPS_RECEIVED],
}
ROUTES = [*TRANSPORTS, "milter behind a filter", "milter for sendmail"]
CAUSES = {
    "threshold": (SPAM, {}),
    "block list": (HAM, {"block": {"senders": ["example.net"]}}),
}


class Site:
    """One Postfix, with a port for each way of wiring it by hand."""

    def __init__(self, frontends, sink):
        self.frontends, self.sink = frontends, sink
        proxy, milter = (frontends.ports[name] for name in ("proxy", "milter"))
        self.postfix = Postfix(None, 0, sink.port, non_smtpd_milters=f"inet:127.0.0.1:{milter}")
        self.ports = {route: free_port() for route in ROUTES}
        (self.postfix.config_dir / "strip_received").write_text("/^Received:/ IGNORE\n")
        services = []
        for number, (route, options) in enumerate(TRANSPORTS.items()):
            services.append(" -o ".join([f"scan{number} unix - - n - - smtp", *options]))
            services.append(self._smtpd(route, f"content_filter=scan{number}:[127.0.0.1]:{proxy}"))
        back = free_port()
        services.append(self._smtpd(ROUTES[-2], f"content_filter=smtp:[127.0.0.1]:{back}"))
        services.append(
            f"127.0.0.1:{back} inet n - n - - smtpd -o smtpd_milters=inet:127.0.0.1:{milter}"
        )
        with (self.postfix.config_dir / "master.cf").open("a") as master_cf:
            master_cf.write("\n".join([*services, ""]))

    def _smtpd(self, route, option):
        return f"127.0.0.1:{self.ports[route]} inet n - n - - smtpd -o {option}"

    def accept(self, route, message):
        if route == "milter for sendmail":
            sendmail = [need_program("sendmail"), "-C", self.postfix.config_dir]
            envelope = ["-f", "sender@example.net", "user@example.org"]
            subprocess.run([*sendmail, *envelope], input=message, check=True)
        else:
            assert send(self.ports[route], message).startswith(b"250")


@pytest.fixture(scope="module")
def running_site(tmp_path_factory):
    with Sink() as sink, Frontends(tmp_path_factory.mktemp("site"), sink.address) as frontends:
        site = Site(frontends, sink)
        with site.postfix:
            yield site


@pytest.fixture
def site(running_site, tmp_path):
    running_site.sink.reset()
    running_site.frontends.reset(tmp_path, running_site.sink.address)
    return running_site


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("cause", CAUSES)
def test_what_would_be_rejected_is_tagged(site, route, cause):
    message, policy = CAUSES[cause]
    site.frontends.configure(thresholds={"reject": 0.99}, policy=policy)
    site.accept(route, message)
    (delivery,) = site.sink.wait_for(1)
    assert delivery.mail.startswith(b"MAIL FROM:<sender@") and b"X-Spam-Flag: YES" in delivery.data


@pytest.mark.parametrize("route", ROUTES)
def test_mail_above_our_size_limit_is_not_deferred_until_it_bounces(site, route):
    site.frontends.configure(limits={"message_size": "1K"})
    site.accept(route, HAM + b"Many more words.\r\n" * 200)
    assert b"X-Spam-Status" in site.sink.wait_for(1)[0].data


def test_or_quarantined_where_that_is_on(site):
    site.frontends.configure(thresholds={"quarantine": 0.95, "reject": 0.99})
    site.accept("with XFORWARD", SPAM)
    assert site.frontends.wait_for_records()[0][1] == "quarantine"
    assert len(Quarantine(site.frontends.config.state_dir).held()[0]) == 1


@pytest.mark.parametrize("route", ["with XFORWARD", "without XFORWARD", "without EHLO"])
@pytest.mark.parametrize("step", ["MAIL", "RCPT", "END"])
def test_a_refusal_by_the_next_hop_keeps_the_message_in_the_queue(site, route, step):
    site.sink.script[step] = b"554 5.7.1 Relay access denied"
    site.accept(route, HAM)
    wait_until(lambda: site.postfix.queued("deferred"), "the message to be deferred")
    assert "Relay access denied" in site.frontends.errors[0][1]
    site.sink.script.clear()
    site.postfix.flush()
    assert site.sink.wait_for(1)[0].data.endswith(b"At noon?\r\n")
    site.postfix.wait_until_empty()
