"""Each finding, from a healthy set-up with one thing broken, read through the real postconf."""

import dataclasses
import grp
import json
import os
import pwd
import shlex
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from click.testing import CliRunner

from nbmilter.cli import nbmilter
from nbmilter.config.loader import load_config
from nbmilter.doctor.examination import examine
from nbmilter.doctor.postfix import default_of
from tests.support.daemon import Daemon, free_port
from tests.support.dovecot import Dovecot
from tests.support.mail import taught
from tests.support.postfix import INBOUND_SETTINGS, OUTBOUND_SETTINGS
from tests.support.requirements import need_program, need_root
from tests.support.smtp import Sink

_SMALL = {"min_messages": 5}
MAIN_CF = """\
compatibility_level = 3.6
myhostname = mx.example.org
queue_directory = {queue}
mynetworks = 127.0.0.0/8 [::1]/128
"""
MASTER_CF = """\
smtp inet n - y - - smtpd
submission inet n - y - - smtpd
pickup unix n - y 60 1 pickup
scan unix - - n - 10 smtp -o smtp_send_xforward_command=yes -o smtp_line_length_limit=0
127.0.0.1:{relay} inet n - n - - smtpd -o content_filter= -o smtpd_milters=
  -o smtpd_authorized_xforward_hosts=$mynetworks
"""


class Site:
    """Postfix's files and ours, with sockets that stand in for the daemon's listeners."""

    def __init__(self, folder, trained_state, relay_port):
        self.etc, self.queue = folder / "etc", folder / "queue"
        self.etc.mkdir()
        self.queue.mkdir(mode=0o755)
        self.reinjection = f"127.0.0.1:{relay_port}"
        (self.etc / "main.cf").write_text(MAIN_CF.format(queue=self.queue))
        (self.etc / "master.cf").write_text(MASTER_CF.format(relay=relay_port))
        self.filter = Daemon(
            folder,
            state_dir=str(trained_state),
            model=_SMALL,
            own_hosts=["mx.example.org"],
            policy={"leave_outbound": True},
            outbound={"protect": "off"},
            proxy={"relay": self.reinjection},
        )
        self.ports = self.filter.ports
        self.listeners = {
            name: socket.create_server(("127.0.0.1", port))
            for name, port in self.ports.items()
            if name != "proxy"
        }
        # doctor waits for the proxy's greeting.
        self.proxy = Controller(
            object(),
            "127.0.0.1",
            self.ports["proxy"],
            ident="nbmilter",
            server_hostname="localhost",
        )
        self.proxy.start()

    def postconf(self, *arguments):
        subprocess.run([need_program("postconf"), "-c", self.etc, *arguments], check=True)
        self.backdate()

    def backdate(self):
        # postconf waits for a file that has just changed to settle.
        for path in self.etc.iterdir():
            os.utime(path, (0, 0))

    def wire(self, mode):
        proxy, milter = self.ports["proxy"], self.ports["milter"]
        self.postconf(
            *{
                "after-queue": [f"content_filter=scan:[127.0.0.1]:{proxy}"],
                "before-queue": ["-P", f"smtp/inet/smtpd_proxy_filter=localhost:{proxy}"],
                "milter": [f"smtpd_milters=inet:127.0.0.1:8891, inet:127.0.0.1:{milter}"],
            }[mode]
        )

    def listen_on_socket(self, path, mode):
        self.filter.configure(milter={"listen": f"unix:{path}"})
        self.listeners["unix"] = socket.create_server(str(path), family=socket.AF_UNIX)
        path.chmod(mode)

    def findings(self, **changes):
        self.backdate()
        config = dataclasses.replace(load_config(self.filter.config_path), **changes)
        return examine(config, self.etc).findings

    def diagnosis(self, **changes):
        return [f"{finding.severity} {finding.code}" for finding in self.findings(**changes)]

    def run_fix(self, finding):
        program, *arguments = shlex.split(finding.fix)
        assert program == "postconf"
        self.postconf(*arguments)

    def doctor(self, *arguments):
        self.backdate()
        options = ["-c", self.filter.config_path, "--postfix-config", self.etc, *arguments]
        return CliRunner().invoke(nbmilter, ["doctor", *map(str, options)])


@pytest.fixture(scope="module")
def trained_state(tmp_path_factory):
    """Of few lessons, since each examination scores them all."""
    return taught(Daemon(tmp_path_factory.mktemp("trained"), model=_SMALL), 5).state_dir


@pytest.fixture(scope="module")
def relay_port():
    server = Controller(object(), "127.0.0.1", free_port(), server_hostname="localhost")
    server.start()
    yield server.port
    server.stop()


@pytest.fixture
def site(trained_state, relay_port):
    need_program("postconf")
    # pytest's own folders are closed to the user postfix, and too long for a socket's path.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        site = Site(Path(folder), trained_state, relay_port)
        site.backdate()
        yield site
        site.proxy.stop()
        for listener in site.listeners.values():
            listener.close()


@pytest.mark.parametrize("mode", ["after-queue", "before-queue", "milter"])
def test_a_healthy_site_has_no_findings(site, mode):
    site.wire(mode)
    result = site.doctor("--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"], report["findings"]) == (0, True, [])
    assert {"service": "smtp", "mode": mode} in report["routes"]


def test_not_wired_names_what_postfix_has_and_the_fix(site):
    site.postconf("smtpd_milters=inet:127.0.0.1:8891")
    result = site.doctor()
    assert result.exit_code == 1
    assert "PROBLEM [not-wired]" in result.stdout and "inet:127.0.0.1:8891" in result.stdout
    assert f"Fix: Add inet:127.0.0.1:{site.ports['milter']} to smtpd_milters" in result.stdout


@pytest.mark.parametrize("option", ["smtpd_milters=", "receive_override_options=no_milters"])
def test_port_25_alone_is_not_wired(site, option):
    site.wire("milter")
    site.postconf("-P", f"smtp/inet/{option}")
    assert site.diagnosis() == ["problem not-wired"]


def test_the_server_behind_postscreen_counts_as_port_25(site):
    site.wire("milter")
    site.postconf("-M", "smtp/inet=smtp inet n - y - 1 postscreen")
    site.postconf("-M", "smtpd/pass=smtpd pass - - y - - smtpd")
    assert site.diagnosis() == []
    site.postconf("-P", "smtpd/pass/smtpd_milters=")
    assert site.diagnosis() == ["problem not-wired"]


@pytest.mark.parametrize(
    ("patterns", "is_off"),
    [("inet", True), ("smtp.inet", True), ("SMTP/inet", True), ("!smtp/inet, inet", False)],
)
def test_a_disabled_service_takes_no_mail(site, patterns, is_off):
    site.wire("milter")
    site.postconf(f"master_service_disable={patterns}")
    assert ["master_service_disable" in each.fix for each in site.findings()] == [True] * is_off


def test_a_postfix_without_main_cf_is_reported_and_the_rest_is_checked(site, tmp_path, monkeypatch):
    (site.etc / "main.cf").unlink()
    expected = ["problem no-postfix", "problem starter-model"]
    assert site.diagnosis(state_dir=tmp_path) == expected
    monkeypatch.setenv("MAIL_CONFIG", str(site.etc))
    result = CliRunner().invoke(nbmilter, ["doctor", "-c", str(site.filter.config_path)])
    assert f"Postfix has no {site.etc}/main.cf" in result.stdout


def test_a_content_filter_without_its_transport(site):
    site.wire("after-queue")
    site.postconf("-MX", "scan/unix")
    assert site.diagnosis() == ["problem not-wired"]


def test_spamd_alone_may_be_meant_for_procmail(site):
    site.filter.configure(proxy={"listen": "off"}, milter={"listen": "off"})
    assert site.diagnosis() == ["warning not-wired"]
    assert site.doctor().exit_code == 0


def test_a_pipe_to_spamc_is_a_route_and_can_loop(site):
    pipe = "pipe user=nobody argv=/usr/bin/spamc -f -e /usr/sbin/sendmail -oi ${recipient}"
    site.postconf("-M", f"spamassassin/unix=spamassassin unix - n n - - {pipe}")
    site.postconf("-P", "smtp/inet/content_filter=spamassassin")
    assert site.diagnosis() == []
    site.postconf("content_filter=spamassassin")
    assert site.diagnosis() == ["problem loop"]


def test_a_reinjection_loop(site):
    site.wire("after-queue")
    site.postconf("-PX", f"{site.reinjection}/inet/content_filter")
    assert site.diagnosis() == ["problem loop"]


def test_a_release_loop(site):
    site.wire("milter")
    site.filter.configure(thresholds={"quarantine": 0.99})
    assert site.diagnosis() == []
    site.postconf("-PX", f"{site.reinjection}/inet/smtpd_milters")
    assert site.diagnosis() == ["problem loop"]


def test_the_next_hop_is_down(site):
    site.wire("before-queue")
    site.filter.configure(proxy={"relay": f"127.0.0.1:{free_port()}"})
    assert site.diagnosis() == ["problem next-hop-down"]


def test_the_milter_needs_a_next_hop_only_to_release(site):
    site.wire("milter")
    site.filter.configure(proxy={"relay": f"127.0.0.1:{free_port()}"})
    assert site.diagnosis() == []
    site.filter.configure(thresholds={"quarantine": 0.99})
    assert site.diagnosis() == ["problem next-hop-down"]


def test_real_mail_relayed_into_a_maildir(site):
    site.wire("after-queue")
    site.filter.configure(proxy={"relay": "maildir:Maildir"})
    assert site.diagnosis() == ["warning relay-to-maildir"]


@pytest.mark.parametrize(
    "settings",
    [
        {"thresholds": {"reject": 0.99}},
        {"recipients": {"example.org": {"thresholds": {"reject": 0.99}}}},
    ],
)
def test_reject_has_no_effect_after_the_queue(site, settings):
    site.filter.configure(**settings)
    site.wire("before-queue")
    assert site.diagnosis() == []
    site.wire("after-queue")
    assert site.diagnosis() == ["warning reject-after-queue"]


@pytest.mark.parametrize(("limit", "is_fine"), [(2**20, True), (2**20 + 1, False), (0, False)])
def test_a_size_limit_below_postfixs(site, limit, is_fine):
    site.wire("milter")
    site.filter.configure(limits={"message_size": "1M"})
    site.postconf(f"message_size_limit={limit}")
    assert site.diagnosis() == ([] if is_fine else ["problem size-limit"])


def test_a_lower_size_limit_at_reinjection(site):
    site.wire("after-queue")
    site.postconf("-P", f"{site.reinjection}/inet/message_size_limit=100000")
    assert site.diagnosis() == ["problem size-limit"]


@pytest.mark.parametrize("hosts", ["", "192.0.2.0/24", "!127.0.0.1,127.0.0.0/8"])
def test_xforward_is_not_authorised_until_the_fix_is_run(site, hosts):
    site.wire("after-queue")
    site.postconf("-P", f"{site.reinjection}/inet/smtpd_authorized_xforward_hosts={hosts}")
    [finding] = site.findings()
    assert (finding.severity, finding.code) == ("problem", "xforward")
    site.run_fix(finding)
    assert site.diagnosis() == []


def test_the_transport_sends_no_xforward_and_folds_lines_until_the_fixes_are_run(site):
    site.wire("after-queue")
    site.postconf("-M", "scan/unix=scan unix - - n - 10 smtp")
    assert site.diagnosis() == ["problem xforward", "warning folded-lines"]
    for finding in site.findings():
        site.run_fix(finding)
    assert site.diagnosis() == []


def test_each_inherited_setting_is_named_until_its_fix_is_run(site):
    site.wire("after-queue")
    settings = OUTBOUND_SETTINGS | INBOUND_SETTINGS | {"smtp_fallback_relay": "[192.0.2.9]"}
    site.postconf(*(f"{name}={value}" for name, value in settings.items()))
    findings = site.findings()
    named = {finding.message.partition(" = ")[0].split()[-1] for finding in findings}
    assert named == {name.replace("default_", "scan_") for name in settings}
    for finding in findings:
        site.run_fix(finding)
    assert site.diagnosis() == []


@pytest.mark.parametrize(
    ("setting", "is_harmful"),
    [
        ("inet_interfaces=192.0.2.1", True),
        ("inet_interfaces=192.0.2.1, [2001:db8::1]", True),
        ("inet_interfaces=192.0.2.1, 127.0.0.1", False),
        ("inet_interfaces=loopback-only", False),
        ("smtp_enforce_tls=yes", True),
        ("smtp_tls_security_level=may", False),
        ("smtp_data_done_timeout=20m", False),
        ("smtpd_discard_ehlo_keywords=chunking", False),
        ("smtpd_helo_restrictions=permit_mynetworks, reject_unknown_helo_hostname", False),
    ],
)
def test_only_harmful_values_are_findings(site, setting, is_harmful):
    site.wire("after-queue")
    site.postconf(setting)
    assert site.diagnosis() == ["problem inherited-setting"] * is_harmful


def test_only_the_bind_address_of_the_filters_family_matters(site):
    site.wire("after-queue")
    site.postconf("smtp_bind_address6=2001:db8::1")
    assert site.diagnosis() == []
    site.filter.configure(proxy={"listen": f"[::1]:{site.ports['proxy']}"})
    site.postconf(f"content_filter=scan:[::1]:{site.ports['proxy']}")
    assert "problem inherited-setting" in site.diagnosis()


def test_before_the_queue_outbound_settings_do_not_matter(site):
    site.wire("before-queue")
    site.postconf("smtp_bind_address=192.0.2.1", "smtpd_proxy_timeout=30s")
    [finding] = site.findings()
    assert "smtpd_proxy_timeout = 30s" in finding.message


def test_the_milters_release_port_is_checked_once_mail_is_quarantined(site):
    site.wire("milter")
    site.postconf("smtpd_upstream_proxy_protocol=haproxy")
    assert site.diagnosis() == []
    site.filter.configure(thresholds={"quarantine": 0.99})
    assert site.diagnosis() == ["problem inherited-setting"]


def test_addresses_are_mapped_twice_or_never(site):
    site.postconf("always_bcc=archive@example.org")
    site.postconf("-P", f"smtp/inet/content_filter=scan:127.0.0.1:{site.ports['proxy']}")
    assert site.diagnosis() == ["warning address-mappings"]
    site.postconf("receive_override_options=no_address_mappings")
    assert site.diagnosis() == ["problem address-mappings"]
    site.postconf("-P", f"{site.reinjection}/inet/receive_override_options=")
    assert site.diagnosis() == []


def test_the_sites_own_content_filter_is_displaced(site):
    site.wire("before-queue")
    site.postconf("content_filter=amavis:[127.0.0.1]:10024")
    assert site.diagnosis() == ["warning filter-skipped"]
    site.postconf("-PX", f"{site.reinjection}/inet/content_filter")
    assert site.diagnosis() == []


@pytest.mark.parametrize("place", [[], ["-P", "cleanup/unix/"]])
def test_local_mail_is_scored_until_the_fix_is_run_which_keeps_other_milters(site, place):
    site.wire("milter")
    site.postconf("-M", "cleanup/unix=cleanup unix n - y - 0 cleanup")
    site.postconf(*place[:1], "".join(place[1:]) + "non_smtpd_milters=$smtpd_milters")
    assert site.diagnosis() == ["warning local-mail"]
    site.filter.configure(thresholds={"reject": 0.99})
    [finding] = site.findings()
    assert finding.severity == "warning" and finding.fix.endswith("=inet:127.0.0.1:8891")
    site.run_fix(finding)
    assert site.diagnosis() == []


def test_postfix_may_use_any_address_of_a_listener(site):
    site.wire("milter")
    unused = f"127.0.0.1:{free_port()}"
    site.filter.configure(milter={"listen": [unused, f"127.0.0.1:{site.ports['milter']}"]})
    assert site.diagnosis() == []
    site.postconf(f"smtpd_milters=inet:{unused}")
    [finding] = site.findings()
    assert finding.code == "not-running" and unused in finding.message


def test_the_daemon_is_not_running(site):
    site.wire("milter")
    site.listeners["milter"].close()
    assert site.diagnosis() == ["problem not-running"]


def test_another_proxy_is_named_by_its_address(site):
    site.wire("before-queue")
    site.proxy.SMTP_kwargs["ident"] = "spampd"
    [finding] = site.findings()
    address = f"127.0.0.1:{site.ports['proxy']}"
    assert finding.message == f"Another program answers at proxy.listen, {address}."


def test_postfix_is_not_an_allowed_client(site):
    site.wire("milter")
    site.filter.configure(allowed_clients=["192.0.2.0/24"])
    assert site.diagnosis() == ["problem client-denied"]


@pytest.mark.parametrize(
    ("action", "severity"),
    [("reject", "problem"), ("accept", "warning"), ("quarantine", "warning")],
)
def test_the_milters_default_action(site, action, severity):
    site.wire("milter")
    site.postconf(f"milter_default_action={action}")
    assert site.diagnosis() == [f"{severity} milter-default-action"]
    milter = f"inet:127.0.0.1:{site.ports['milter']}"
    best = default_of("milter_default_action")
    site.postconf(f"smtpd_milters={{ {milter}, default_action={best} }}")
    assert site.diagnosis() == []


def test_the_old_filter_is_still_there(site):
    site.postconf(f"smtpd_milters=inet:localhost:11332 inet:localhost:{site.ports['milter']}")
    assert site.diagnosis() == ["warning other-filter"]


def test_mail_is_scored_twice(site):
    site.wire("milter")
    site.postconf("-P", f"smtp/inet/content_filter=scan:127.0.0.1:{site.ports['proxy']}")
    assert site.diagnosis() == ["warning scored-twice"]


def test_myhostname_is_missing_from_own_hosts(site):
    site.wire("milter")
    assert site.diagnosis(own_hosts=("mx",)) == []
    [finding] = site.findings(own_hosts=("other",))
    assert finding.code == "own-hosts" and "[other, mx.example.org]" in finding.fix


def test_a_chrooted_service_cannot_see_a_socket_outside_the_queue(site):
    path = site.queue.parent / "milter.sock"
    site.listen_on_socket(path, 0o666)
    site.postconf(f"smtpd_milters=unix:{path}")
    assert site.diagnosis() == ["problem not-wired", *["problem chroot"] * 2]
    site.postconf("-F", "*/*/chroot=n")
    assert site.diagnosis() == []


def test_socket_permissions(site):
    need_root()
    (folder := site.queue / "nbmilter").mkdir(mode=0o755)
    site.listen_on_socket(folder / "milter.sock", 0o660)
    site.postconf("smtpd_milters=unix:nbmilter/milter.sock")
    [finding] = site.findings()
    group = grp.getgrgid(pwd.getpwnam("postfix").pw_gid)
    assert finding.code == "socket-permissions" and f"socket_group: {group.gr_name}" in finding.fix
    os.chown(folder / "milter.sock", -1, group.gr_gid)
    assert site.diagnosis() == []
    folder.chmod(0o700)
    assert site.diagnosis() == ["problem socket-permissions"]


def test_the_model_is_still_the_starter(site, tmp_path):
    site.wire("milter")
    assert site.diagnosis(state_dir=tmp_path / "new") == ["problem starter-model"]
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("fault", ["stray", "read-only", "public", "not a folder"])
def test_state_permissions(site, tmp_path, fault):
    site.wire("milter")
    (state := tmp_path / "state").mkdir(mode=0o700)
    (state / "quarantine").mkdir(mode=0o700)
    assert "problem state-permissions" not in site.diagnosis(state_dir=state)
    if fault == "stray":
        need_root()
        os.chown(state, pwd.getpwnam("nobody").pw_uid, -1)
    elif fault == "read-only":
        (state / "quarantine").chmod(0o500)
    elif fault == "public":
        state.chmod(0o755)
        (state / "quarantine").chmod(0o755)
    else:
        state = site.etc / "main.cf"
    assert "problem state-permissions" in site.diagnosis(state_dir=state)


def test_an_age_that_could_be_minutes_or_months(site):
    site.wire("milter")
    site.filter.configure(quarantine={"keep": "6m"})
    assert site.diagnosis() == ["problem short-retention"]


def test_a_damaged_journal(site, tmp_path):
    site.wire("milter")
    (tmp_path / "journal.sqlite3").write_bytes(b"not a database" * 100)
    assert site.diagnosis(state_dir=tmp_path) == ["problem model-unreadable"]


def test_a_broken_postfix_configuration_is_an_error_that_names_the_line(site):
    (site.etc / "master.cf").write_text("smtp inet\n")
    result = site.doctor()
    assert result.exit_code == 1 and "master.cf: line 1" in result.stderr


@pytest.mark.parametrize("mode", ["milter", "after-queue"])
def test_users_outbound_mail_is_scored(site, mode):
    site.wire(mode)
    site.filter.configure(policy={"leave_outbound": False})
    [finding] = site.findings()
    assert finding.code == "outbound-scored" and "submission" in finding.message
    site.filter.configure(policy={"skip_authenticated": True})
    assert site.diagnosis() == ([] if mode == "milter" else ["warning outbound-scored"])
    site.filter.configure(policy={"skip_authenticated": False})
    site.postconf("-P", "submission/inet/smtpd_milters=", "submission/inet/content_filter=")
    assert site.diagnosis() == []


@pytest.mark.parametrize(
    ("mode", "unwatched"),
    [("milter", []), ("after-queue", ["stop"]), ("before-queue", ["watch", "stop"])],
)
def test_a_stolen_account_would_go_unnoticed(site, mode, unwatched):
    site.wire(mode)
    for protect in ("watch", "stop"):
        site.filter.configure(outbound={"protect": protect})
        assert site.diagnosis() == ["warning outbound-unwatched"] * (protect in unwatched)


def test_forged_results_must_go_before_the_verifiers_and_we_must_come_after(site):
    site.wire("milter")
    site.filter.configure(authentication={"trusted": ["mx.example.org"]})
    assert site.diagnosis() == ["problem forged-results"]
    table = "regexp:{ {/^Authentication-Results:.*mx/ IGNORE} }"
    site.postconf(f"header_checks={table}")
    assert site.diagnosis() == []
    site.postconf(f"header_checks=static:DUNNO, {table}")
    assert site.diagnosis() == ["problem forged-results"]
    ours = f"inet:127.0.0.1:{site.ports['milter']}"
    site.postconf(f"header_checks={table}", f"smtpd_milters={ours} unix:opendmarc/opendmarc.socket")
    assert site.diagnosis() == ["problem verifier-order"]
    site.postconf(f"smtpd_milters={ours}", "receive_override_options=no_header_body_checks")
    assert site.diagnosis() == ["problem forged-results", "warning verifier-order"]


def test_a_gateways_results_must_get_in(site):
    site.wire("milter")
    site.filter.configure(authentication={"trusted": ["gateway.example.org"]})
    assert site.diagnosis() == ["warning forged-results"]


@pytest.fixture
def delivering(site):
    """Through LMTP alone, to a stand-in for Dovecot."""
    with Sink() as sink:
        site.listeners["lmtp"] = listener = socket.create_server(("127.0.0.1", 0))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        site.filter.configure(lmtp={"listen": address, "relay": sink.address})
        site.postconf("-M", "ours/unix=ours unix - - n - - lmtp -o lmtp_send_xforward_command=yes")
        site.postconf(f"virtual_transport=ours:inet:{address}")
        yield site


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (["biff=no"], []),
        (["-MX", "ours/unix"], ["problem not-wired"]),
        (["-PX", "ours/unix/lmtp_send_xforward_command"], ["problem inherited-setting"]),
        (["lmtp_tls_security_level=encrypt"], ["problem inherited-setting"]),
        (["default_destination_rate_delay=1m"], ["problem inherited-setting"]),
        (["mailbox_transport=ours:unix:private/dovecot-lmtp"], ["warning lmtp-bypassed"]),
        (["recipient_delimiter=-"], ["warning recipient-delimiter"]),
    ],
)
def test_the_way_to_lmtp(delivering, change, expected):
    delivering.postconf(*change)
    assert delivering.diagnosis() == expected


def test_the_way_from_lmtp(delivering):
    delivering.filter.configure(lmtp={"relay": f"127.0.0.1:{free_port()}"})
    assert delivering.diagnosis() == ["problem next-hop-down"]
    delivering.filter.configure(lmtp={"relay": delivering.reinjection})
    assert delivering.diagnosis() == ["problem loop"]


def test_dovecot_must_run_sieve_for_spam_to_be_filed(delivering):
    with Dovecot(delivering.filter) as dovecot:
        delivering.filter.configure(lmtp={"relay": f"unix:{dovecot.folder}/run/lmtp"})
        assert delivering.doctor("--dovecot-config", dovecot.config).stdout.endswith(
            "0 warnings.\n"
        )
        (dovecot.folder / "95-nbmilter.conf").write_text("")
        assert "[spam-not-filed]" in delivering.doctor("--dovecot-config", dovecot.config).stdout
