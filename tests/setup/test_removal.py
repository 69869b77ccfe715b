"""`setup remove`, which the package's prerm runs, and `--undo` without its record."""

import shutil
import smtplib

import pytest

from nbmilter.setup import unwiring
from tests.setup.test_postfix import deliver_by_lmtp, delivered
from tests.support.daemon import free_port, wait_until
from tests.support.frontends import HAM, SPAM
from tests.support.requirements import PROJECT
from tests.support.smtp import Sink, send

MODES = ["milter", "after-queue", "before-queue", "lmtp"]


def remove(site, status=0):
    """Never of this machine's own Dovecot."""
    (file := site.folder / "dc/dovecot.conf").parent.mkdir(exist_ok=True)
    file.touch()
    return site.setup("remove", "--dovecot-config", file, status=status)


def lose_the_records(site):
    shutil.rmtree(site.config_path.with_name("setup-undo"))


def settings(site):
    return site.postconf("-n"), site.postconf("-M")


def stall_the_proxy(site):
    site.setup("postfix", "--mode", "after-queue")
    site.frontends.configure(proxy={"relay": f"127.0.0.1:{free_port()}"})
    site.postfix.start()


def test_every_part_is_undone_at_once(site):
    deliver_by_lmtp(site)
    before = site.files()
    site.setup("postfix")
    site.setup("monitoring")
    site.setup("postfix", "--mode", "lmtp")
    remove(site)
    assert site.files() == before
    assert "Nothing to undo" in remove(site)


@pytest.mark.parametrize("mode", MODES)
def test_undo_without_its_record_still_lets_mail_flow(site, mode):
    deliver_by_lmtp(site)
    site.postfix.start()
    before = settings(site)
    site.setup("postfix", "--mode", mode)
    lose_the_records(site)
    assert "no record" in site.setup("postfix", "--undo")
    assert settings(site) == before
    delivered(site, SPAM, lambda data: b"X-Spam" not in data)
    assert "Nothing to undo" in site.setup("postfix", "--undo")


def test_our_transport_is_known_by_its_name_when_the_config_is_gone_too(site):
    before = settings(site)
    site.setup("postfix", "--mode", "after-queue")
    shutil.rmtree(site.config_path.parent)
    site.setup("postfix", "--undo")
    assert settings(site) == before


def test_later_edits_stay_and_later_wiring_goes_despite_a_mistake_in_the_config(site):
    site.postconf("smtpd_milters=inet:a:1")
    site.setup("postfix")
    site.postconf("biff=yes", f"non_smtpd_milters={{ {site.milter}, protocol=6 }}, inet:b:2")
    site.postconf("-P", f"{site.border}/inet/smtpd_milters={site.milter}")
    site.edit_config("tag: 0.9\n", "tag: high\n")
    remove(site)
    found = site.postconf("-h", "smtpd_milters", "non_smtpd_milters", "biff")
    assert found.split() == ["inet:a:1", "inet:b:2", "yes"]
    assert site.postconf("-P", f"{site.border}/inet") == f"{site.border}/inet/smtpd_milters ="


def test_what_setup_spelled_out_stays_in_a_list_that_was_edited_since(site):
    site.postconf(
        "smtpd_milters=inet:127.0.0.1:8891",
        "non_smtpd_milters=$smtpd_milters",
        "header_checks=static:DUNNO",
    )
    site.setup("postfix")
    for name, item in {"non_smtpd_milters": "inet:b:2", "mime_header_checks": "static:OK"}.items():
        site.postconf(f"{name}={site.postconf('-h', name)}, {item}")
    site.setup("postfix", "--undo")
    assert site.postconf("-h", "non_smtpd_milters") == "inet:127.0.0.1:8891, inet:b:2"
    assert site.postconf("-h", "mime_header_checks") == "static:DUNNO, static:OK"


def test_another_filter_at_the_proxys_default_port_is_not_taken_for_us(site):
    with Sink() as scanner:
        site.edit_config(f"127.0.0.1:{site.frontends.ports['proxy']}", scanner.address)
        site.postconf(f"content_filter=smtp:[127.0.0.1]:{scanner.port}")
        before = site.files()
        assert "Nothing to undo" in remove(site)
        site.setup("postfix")
        assert site.postconf("-h", "smtpd_milters") == site.milter and not site.config.proxy.listen
        remove(site)
        assert site.files() == before


def test_a_virus_scanner_behind_the_proxy_outlasts_a_change_to_the_milter(site):
    site.setup("postfix", "--mode", "after-queue")
    site.postconf("-P", f"{site.postfix.reinject_address}/inet/content_filter=smtp:[::1]:10024")
    site.setup("postfix", "--mode", "milter")
    assert site.postconf("-P", f"{site.border}/inet").endswith("/content_filter = smtp:[::1]:10024")


def test_nothing_of_ours_stays_in_files_that_were_edited_since(site):
    site.postconf("biff=yes")
    before = {name: (site.etc / name).read_text() for name in ("main.cf", "master.cf")}
    site.setup("postfix", "--mode", "after-queue")
    for name in before:
        (site.etc / name).write_text("# Mine.\n" + (site.etc / name).read_text())
    site.postfix.backdate()
    site.setup("postfix", "--undo")
    assert all((site.etc / name).read_text() == "# Mine.\n" + was for name, was in before.items())


def test_other_filters_and_a_daemon_elsewhere_are_left_alone(site):
    site.postconf("smtpd_milters=inet:127.0.0.1:10027", "content_filter=nbmilter:[192.0.2.1]:10025")
    site.postconf("-M", "nbmilter/unix=nbmilter unix - - n - 10 smtp")
    before = site.files()
    assert "Nothing to undo" in remove(site)
    assert site.files() == before


@pytest.mark.parametrize("has_record", [True, False])
def test_a_virus_scanner_behind_the_proxy_takes_its_place(site, has_record):
    site.setup("postfix", "--mode", "after-queue")
    site.postconf("-P", f"{site.postfix.reinject_address}/inet/content_filter=smtp:[::1]:10024")
    if not has_record:
        lose_the_records(site)
    remove(site)
    assert site.postconf("-P", f"{site.border}/inet").endswith("/content_filter = smtp:[::1]:10024")
    assert "no_address_mappings" not in site.postconf("-M")


def test_a_table_that_leads_to_us_stops_the_removal(site):
    site.setup("postfix")
    (table := site.etc / "milters").write_text(f"# {site.milter}\n192.0.2.0/24 {site.milter}\n")
    site.postconf(f"smtpd_milter_maps=cidr:$config_directory/{table.name}")
    before = site.files()
    assert f"line 2 of {table}" in remove(site, status=1)
    assert site.files() == before


def test_mail_on_hold_stays_there_and_is_delivered_once_released(site):
    before = settings(site)
    stall_the_proxy(site)
    send(site.postfix.port, HAM)
    wait_until(lambda: site.postfix.queued("deferred"), "the message to be deferred")
    site.postfix.run("postsuper", "-h", "ALL")
    assert "on hold" in remove(site)
    assert len(site.postfix.queued("hold")) == 1
    site.postfix.run("postsuper", "-H", "ALL")
    site.postfix.flush()
    assert site.sink.wait_for(1)[0].data.endswith(HAM)
    site.postfix.wait_until_empty()
    remove(site)
    assert settings(site) == before


def test_an_open_session_cannot_queue_mail_for_a_filter_that_is_gone(site, monkeypatch):
    monkeypatch.setattr(unwiring, "_SESSION_SECONDS", 0.5)
    stall_the_proxy(site)
    with smtplib.SMTP("127.0.0.1", site.postfix.port, "localhost") as client:
        client.ehlo()
        remove(site)
        with pytest.raises(smtplib.SMTPServerDisconnected):
            client.sendmail("a@example.net", "b@example.org", HAM)
    delivered(site, HAM)


def test_a_file_of_ours_that_was_edited_is_set_aside(site):
    site.setup("monitoring")
    alerts = site.config_path.parent / "monitoring/nbmilter-alerts.yml"
    alerts.write_text("mine\n")
    assert f"{alerts}.before-undo" in site.setup("monitoring", "--undo")
    assert [path.read_text() for path in alerts.parent.iterdir()] == ["mine\n"]


@pytest.fixture
def dovecot(site):
    """Installed by hand, in a config that doveconf refuses, as after an upgrade of Dovecot."""
    (folder := site.folder / "dc").mkdir()
    (folder / "dovecot.conf").write_text("nonsense = 1\n")
    shutil.copytree(PROJECT / "conf/dovecot/sieve", folder / "nbmilter")
    return folder


def test_dovecots_file_goes_and_the_sites_later_rules_close_the_gap(site, dovecot):
    ours = "plugin {\n  sieve_before = a\n  imapsieve_mailbox1_name = Junk\n}\n"
    (dovecot / "nbmilter/95-nbmilter.conf").write_text(ours)
    (dovecot / "dovecot.conf").write_text(
        f"a = 1\n\n!include {dovecot}/nbmilter/95-nbmilter.conf\n"
    )
    (dovecot / "local.conf").write_text("  sieve_before2 = b\n  imapsieve_mailbox2_name = Old\n")
    site.setup("dovecot", "--undo", "--dovecot-config", dovecot / "dovecot.conf")
    assert (dovecot / "dovecot.conf").read_text() == "a = 1\n\n"
    assert (dovecot / "nbmilter/95-nbmilter.conf.before-undo").read_text() == ours
    theirs = (dovecot / "local.conf").read_text()
    assert theirs == "  sieve_before = b\n  imapsieve_mailbox1_name = Old\n"


def test_scripts_that_the_sites_own_config_calls_go_on_succeeding(site, dovecot):
    (dovecot / "local.conf").write_text(f"sieve_pipe_bin_dir = {dovecot}/nbmilter\n")
    remove(site)
    assert "spamc" not in (dovecot / "nbmilter/nbmilter-teach").read_text()
    assert "Nothing to undo" in remove(site)
