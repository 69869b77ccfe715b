"""`setup postfix` on private copies of Debian's Postfix, with real mail."""

import os
import signal
import subprocess

import pytest

from tests.support.daemon import free_port, wait_until
from tests.support.frontends import HAM, SPAM, Frontends
from tests.support.postfix import OUTBOUND_SETTINGS
from tests.support.smtp import Client, send


def delivered(site, message, is_wanted=lambda data: True):
    """A server that began before the reload may still take a message or two."""

    def attempt():
        site.sink.deliveries.clear()
        assert send(site.postfix.port, message).startswith(b"250"), site.postfix.log()
        data = site.sink.wait_for(1)[0].data
        assert data.endswith(message)
        return is_wanted(data) and data

    return wait_until(attempt, "the new settings", 10)


def deliver_by_lmtp(site):
    site.postconf(
        "virtual_mailbox_domains=example.org", f"virtual_transport=lmtp:inet:{site.sink.address}"
    )
    port = site.frontends.serve_lmtp(site.sink.address)
    site.edit_config("lmtp:\n  listen: off", f"lmtp:\n  listen: 127.0.0.1:{port}")


@pytest.mark.parametrize("mode", ["milter", "after-queue", "before-queue", "lmtp"])
def test_mail_is_filtered_from_setup_until_undo(site, mode):
    deliver_by_lmtp(site)
    if mode != "milter":
        site.postconf(*(f"{name}={value}" for name, value in OUTBOUND_SETTINGS.items()))
        site.postconf("lmtp_destination_rate_delay=0", "lmtp_transport_rate_delay=0")
    site.postfix.start()
    before = site.files()
    assert b"X-Spam" not in delivered(site, SPAM)

    assert f"uses nbmilter ({mode})" in site.setup("postfix", "--mode", mode)
    delivered(site, SPAM, lambda data: b"X-Spam-Flag: YES" in data)
    assert b"X-Spam-Status: No" in delivered(site, HAM)
    once = site.files()
    assert "Nothing to change" in site.setup("postfix")
    assert site.files() == once

    site.setup("postfix", "--undo")
    assert site.files() == before
    delivered(site, SPAM, lambda data: b"X-Spam" not in data)


def test_it_shows_the_changes_and_asks_first(site):
    before = site.files()
    shown = site.setup("postfix", "--dry-run")
    assert f"+smtpd_milters = {site.milter}" in shown and "stores the text" in shown
    assert "Go ahead?" in site.setup("postfix", input="n\n", status=1)
    assert site.files() == before
    site.setup("postfix", input="y\n")
    assert site.postconf("-h", "smtpd_milters") == site.milter and not site.config.learning.auto
    site.setup("postfix", "--self-teaching")
    assert "auto: on                 # on learns" in site.config_path.read_text()
    site.setup("postfix", "--undo")
    assert site.files() == before


def test_the_sites_milters_stay_first_and_local_mail_stays_theirs(site, tmp_path):
    with Frontends(tmp_path, site.sink.address) as other:
        theirs = f"inet:127.0.0.1:{other.ports['milter']}"
        site.postconf(
            f"smtpd_milters={theirs}",
            "non_smtpd_milters=$smtpd_milters",
            "milter_default_action=accept",
            "milter_protocol=2",
        )
        site.setup("postfix")
        action = site.postconf("-dh", "milter_default_action")
        assert site.postconf("-h", "smtpd_milters", "milter_default_action").splitlines() == [
            f"{theirs}, {{ {site.milter}, protocol=6, default_action={action} }}",
            "accept",
        ]
        site.postfix.start()
        environment = {"MAIL_CONFIG": site.etc, "PATH": "/usr/sbin:/usr/bin"}
        subprocess.run(["sendmail", "a@example.org"], input=SPAM, env=environment, check=True)
        site.sink.wait_for(1)
        assert (len(other.scanned), len(site.frontends.scanned)) == (1, 0)
        delivered(site, HAM)
        assert (len(other.scanned), len(site.frontends.scanned)) == (2, 1)
        site.postfix.stop()


def test_postscreen_own_options_and_a_virus_scanner_are_kept(site):
    site.edit_config(
        f"127.0.0.1:{site.frontends.ports['proxy']}", back := f"127.0.0.1:{free_port()}"
    )
    site.postconf("-MX", f"{site.border}/inet")
    site.postconf(
        "-M",
        "smtp/inet=smtp inet n - y - 1 postscreen",
        "smtpd/pass=smtpd pass - - y - - smtpd -o {smtpd_milters = inet:a:1 inet:b:2} -o biff=yes",
        f"{back}/inet={back} inet n - y - - smtpd -o content_filter=",
    )
    site.postconf("content_filter=smtp:[127.0.0.1]:10024")
    site.setup("postfix")
    options = site.postconf("-Ph", "smtpd/pass").splitlines()
    assert sorted(options) == [f"inet:a:1,inet:b:2,{site.milter}", "yes"]
    assert site.config.proxy.listen == ()


def test_one_mode_replaces_another_and_undo_goes_back_to_the_start(site):
    site.postconf("-P", f"{site.border}/inet/receive_override_options=no_header_body_checks")
    before = site.files()
    for mode in ("milter", "after-queue", "before-queue", "milter"):
        assert site.setup("postfix", "--mode", mode).count("uses nbmilter") == 1
    options = site.postconf("-P", f"{site.border}/inet")
    assert options == f"{site.border}/inet/receive_override_options = no_header_body_checks"
    site.setup("postfix", "--undo")
    assert site.files() == before


def test_undo_keeps_what_was_changed_since(site):
    site.postconf("smtpd_milters=inet:a:1")
    master = site.postconf("-M")
    site.setup("postfix")
    site.postconf(f"smtpd_milters=inet:a:1 {site.milter} inet:b:2", "biff=yes")
    site.postconf("-M", "theirs/unix=theirs unix - - n - - smtp")
    site.edit_config("tag: 0.9\n", "tag: 0.95\n")
    site.setup("postfix", "--undo")
    assert site.postconf("-h", "smtpd_milters", "biff") == "inet:a:1, inet:b:2\nyes"
    assert site.postconf("-M").split() == f"{master} theirs unix - - n - - smtp".split()
    assert site.config.thresholds.tag == 0.95 and "mx.example.org" not in site.config.own_hosts


def test_undo_strands_no_mail_that_waits_for_the_filter(site):
    site.setup("postfix", "--mode", "after-queue")
    site.frontends.configure(proxy={"relay": f"127.0.0.1:{free_port()}"})
    site.postfix.start()
    send(site.postfix.port, HAM)
    wait_until(lambda: site.postfix.queued("deferred"), "the message to be deferred")
    site.setup("postfix", "--undo")
    assert site.sink.wait_for(1)[0].data.endswith(HAM)


@pytest.mark.parametrize(
    ("mode", "setting", "reason"),
    [
        ("before-queue", "smtpd_milters=inet:127.0.0.1:8891", "no longer see the content"),
        ("after-queue", "content_filter=smtp:[127.0.0.1]:10024", "would displace"),
        ("milter", "smtpd_proxy_filter=127.0.0.1:10024", "no milter sees"),
        ("milter", "receive_override_options=no_milters", "no_milters"),
        ("milter", "message_size_limit=0", "any size"),
        ("milter", "master_service_disable=inet", "master_service_disable turns off"),
        ("after-queue", "master_service_disable=nbmilter.unix", "would turn off our service"),
        ("before-queue", "receive_override_options=no_address_mappings", "would apply them"),
        ("before-queue", "smtpd_data_restrictions=check_client_access static:HOLD", "action HOLD"),
        ("after-queue", "header_checks=regexp:{ {/^X-Scan/ FILTER smtp:[::1]} }", "action FILTER"),
        ("after-queue", "body_checks=static:{REDIRECT a@example.net}", "action REDIRECT"),
        ("milter", "inet_protocols=ipv6", "cannot use inet:127.0.0.1"),
        ("after-queue", "inet_protocols=ipv6", "cannot use [127.0.0.1]"),
        ("after-queue", "milter_header_checks=static:{FILTER smtp:[::1]}", "action FILTER"),
        ("after-queue", "smtpd_helo_restrictions=proxy:mysql:/dev/null", "the table proxy:mysql"),
        ("before-queue", "smtpd_helo_restrictions=hash:/no/source", "the table hash:/no/source"),
        ("after-queue", "smtpd_helo_restrictions=check_policy_service inet:a:1", "service inet:a"),
        ("lmtp", "mailbox_command=procmail", "does not deliver by LMTP"),
    ],
)
def test_what_is_unsafe_is_refused_with_the_reason(site, mode, setting, reason):
    site.postconf(setting)
    before = site.files()
    assert reason in site.setup("postfix", "--mode", mode, status=1)
    assert site.files() == before


def test_only_an_action_in_a_table_is_taken_for_one(site):
    table = site.etc / "access"
    table.write_text("# a HOLD\n/spam filter tips/ OK\n/hold/ REJECT we hold no such box\n")
    site.postconf("smtpd_helo_restrictions=check_helo_access regexp:$config_directory/access")
    site.setup("postfix", "--mode", "before-queue", "--dry-run")
    table.write_text(table.read_text() + "/^odd/\n  discard\n")
    assert f"{table} has the action DISCARD" in site.setup(
        "postfix", "--mode=before-queue", status=1
    )


def test_greylisting_is_no_obstacle_to_the_proxy(site):
    restrictions = "reject_rbl_client list.example, check_policy_service { inet:127.0.0.1:10023 }"
    site.postconf(f"smtpd_recipient_restrictions={restrictions}")
    assert "smtpd_proxy_filter" in site.setup("postfix", "--mode", "before-queue", "--dry-run")


def test_a_database_that_may_send_mail_past_us_is_named(site):
    site.postconf("smtpd_milter_maps=static:DISABLE, tcp:127.0.0.1:1")
    preview = site.setup("postfix", "--dry-run")
    assert preview.count("cannot search") == 1 and "smtpd_milter_maps has tcp:" in preview


def test_a_spelling_that_setup_cannot_read_is_refused(site):
    with (site.etc / "master.cf").open("a") as master_cf:
        master_cf.write("odd unix - - n - - smtp -vo syslog_name=odd\n")
    assert "does not understand how odd/unix/syslog_name" in site.setup("postfix", status=1)


def test_one_lmtp_transport_cannot_stand_for_two_that_differ(site):
    deliver_by_lmtp(site)
    site.postconf("-M", "dovecot/unix=dovecot unix - - y - - lmtp flags=O")
    site.postconf(f"mailbox_transport=dovecot:inet:{site.sink.address}")
    assert "different flags" in site.setup("postfix", "--mode", "lmtp", status=1)


@pytest.mark.parametrize("listener", ["closed", "another program's"])
def test_postfix_is_never_pointed_at_a_daemon_that_does_not_answer(site, listener):
    port = free_port() if listener == "closed" else site.sink.port
    site.edit_config(site.milter.removeprefix("inet:"), f"127.0.0.1:{port}")
    before = site.files()
    assert "does not answer" in site.setup("postfix", status=1)
    assert site.files() == before


def test_everything_is_put_back_if_doctor_finds_a_problem(site):
    (site.folder / "state").mkdir()
    (site.folder / "state").chmod(0o777)
    site.postfix.start()
    before = site.files()
    output = site.setup("postfix", status=1)
    assert "[state-permissions]" in output and "Everything was put back" in output
    assert site.files() == before
    delivered(site, SPAM, lambda data: b"X-Spam" not in data)


def test_everything_is_put_back_if_the_terminal_hangs_up(site, monkeypatch):
    monkeypatch.setattr(
        "nbmilter.setup.plan.examine", lambda *_: os.kill(os.getpid(), signal.SIGHUP)
    )
    before = site.files()
    assert "Everything was put back" in site.setup("postfix", status=1)
    assert site.files() == before


def test_tables_that_lead_past_us_are_named_by_their_line(site):
    deliver_by_lmtp(site)
    (site.etc / "milters").write_text("# inet:a:1\n192.0.2.1 DISABLE\n192.0.2.2 inet:a:1\n")
    (site.etc / "transport").write_text("a.example smtp:[b]\nb.example lmtp:inet:[c]:24\n")
    site.postconf(
        "smtpd_milter_maps=cidr:$config_directory/milters",
        "transport_maps=texthash:$config_directory/transport",
    )
    assert "smtpd_milter_maps" in site.setup("postfix", "--mode", "before-queue", status=1)
    assert f"line 3 of {site.etc}/milters" in " ".join(site.setup("postfix").split())
    output = site.setup("postfix", "--mode", "lmtp")
    assert f"line 2 of {site.etc}/transport" in " ".join(output.split())


@pytest.mark.parametrize("mode", ["milter", "after-queue"])
def test_submitted_mail_reaches_the_milter_and_leaves_as_it_came(site, mode):
    port = free_port()
    with (site.etc / "master.cf").open("a") as master_cf:
        master_cf.write(f"127.0.0.1:{port} inet n - n - - smtpd\n")
        master_cf.write("  -o syslog_name=postfix/submission\n  -o smtpd_milters=\n")
    before = site.files()
    assert "--protect stop" in site.setup("postfix", "--mode", mode)
    site.setup("postfix", "--protect", "stop")
    once = site.files()
    assert "Nothing to change" in site.setup("postfix") and site.files() == once
    assert site.config.outbound.protect == "stop" and site.config.policy.leave_outbound
    assert bool(site.postconf("-h", "smtpd_milters")) == (mode == "milter")
    site.frontends.configure(policy={"leave_outbound": True})
    site.postfix.start()
    with Client(port) as client:
        client.command("XCLIENT LOGIN=ann")
        client.command("EHLO pc.example.org")
        assert client.send(SPAM).startswith(b"250")
    assert b"X-Spam" not in site.sink.wait_for(1)[0].data
    assert [record[2].login for record in site.frontends.records] == ["ann"]
    site.setup("postfix", "--undo")
    assert site.files() == before
