"""The quarantine through its commands, with a scripted next hop."""

import dataclasses
import json
import os
import pwd
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from nbmilter.cli import nbmilter
from nbmilter.config.loader import load_config
from nbmilter.operations.quarantine import NeedsAdmin, find_held, held_mail, release
from nbmilter.store.journal import Author
from nbmilter.store.message_log import Query
from nbmilter.store.quarantine import NotHeld, Quarantine, StoredEnvelope
from tests.support.clock import Machine
from tests.support.daemon import Daemon, free_port
from tests.support.frontends import SPAM, Frontends, without_our_headers
from tests.support.milter import MilterClient
from tests.support.requirements import need_root
from tests.support.smtp import HANG_UP, Sink, send_lmtp

DAY = 86400
AS_SENT = b"Subject: =?utf-8?q?Gr=C3=BC=C3=9Fe?=\r\n\r\n.\r\n\xff\rend\r\n"
MESSAGE = b"X-Spam-Flag: YES\r\n" + AS_SENT
ENVELOPE = StoredEnvelope(
    '"a..b"@example.net',
    ("one@example.org", "zwölf@example.com"),
    "2001:db8::1",
    "4XYZ",
    0.995,
    ("SIZE=9", "BODY=8BITMIME", "SMTPUTF8"),
)


class Site:
    def __init__(self, folder, sink):
        self.daemon = Daemon(folder, proxy={"relay": sink.address})
        self.quarantine = Quarantine(self.daemon.state_dir)

    def hold(self, message=MESSAGE, days_ago=0, **changes):
        name = self.quarantine.store(message, dataclasses.replace(ENVELOPE, **changes))
        os.utime(self.quarantine.find(name).path, (time.time() - days_ago * DAY,) * 2)
        return name

    def run(self, *arguments):
        command = ["quarantine", *arguments, "-c", str(self.daemon.config_path)]
        return CliRunner().invoke(nbmilter, command, catch_exceptions=False)

    def ids(self, *arguments):
        return [row["id"] for row in json.loads(self.run("list", "--json", *arguments).stdout)]


@pytest.fixture
def site(tmp_path, sink):
    return Site(tmp_path, sink)


def test_an_empty_quarantine_is_listed_and_purged_without_being_created(site):
    assert "No messages" in site.run("list").stdout
    assert site.run("purge").stdout == "Deleted 0 messages.\n"
    assert not site.daemon.state_dir.exists()


def test_list_shows_the_envelope_and_the_decoded_subject(site):
    first, second = site.hold(), site.hold(sender="", recipients=("Two@example.org",))
    _, row, other_row = site.run("list").stdout.splitlines()
    assert row.split()[3:] == ["0.9950", ENVELOPE.sender, "one@example.org", "+1", "Grüße"]
    assert other_row.startswith(second) and "<>" in other_row
    assert site.ids() == site.ids("--recipient", "EXAMPLE.org") == [first, second]
    assert site.ids("--recipient", "two@example.org") == [second]


def test_show_is_exact_when_raw_and_otherwise_cannot_steer_the_terminal(site):
    message = b"Subject: a\x1b[2Jb\r\n\r\n\x1b]0;title\x07\r\n"
    name = site.hold(message, sender="\x1b[H\udcff@example.net")
    assert site.run("show", "--raw", name).stdout_bytes == message
    for output in (site.run("show", name).stdout, site.run("list").stdout):
        assert "\\x1b[H" in output and output.replace("\n", "").isprintable()


def test_release_sends_the_same_bytes_unflagged_and_then_deletes(site, sink):
    site.hold()
    assert site.run("release", "4XYZ").exit_code == 0
    [delivery] = sink.deliveries
    assert delivery.data.startswith(b"X-Spam-Status: No, ") and b"X-Spam-Flag" not in delivery.data
    assert without_our_headers(delivery.data) == AS_SENT
    assert delivery.mail == b'MAIL FROM:<"a..b"@example.net> BODY=8BITMIME SMTPUTF8'
    assert delivery.rcpts == [f"RCPT TO:<{each}>".encode() for each in ENVELOPE.recipients]
    assert delivery.xforwards == [b"XFORWARD ADDR=IPv6:2001:db8::1 SOURCE=REMOTE"]
    assert site.ids() == []


def test_a_dot_between_bare_line_feeds_does_not_end_a_released_message(site, sink):
    site.run("release", site.hold(b"Subject: a\r\n\r\none\n.\nMAIL FROM:<x@y>\r\n", sender=""))
    [delivery] = sink.deliveries
    assert (
        without_our_headers(delivery.data) == b"Subject: a\r\n\r\none\r\n.\r\nMAIL FROM:<x@y>\r\n"
    )
    assert delivery.mail.startswith(b"MAIL FROM:<> ")


@pytest.mark.parametrize(
    "script",
    [
        {"CONNECT": b"421 4.3.2 Busy"},
        {"MAIL": b"550 5.7.1 No"},
        {"RCPT": b"550 5.1.1 Unknown"},
        {"DATA": b"451 4.3.0 Later"},
        {"END": b"452 4.3.1 Full"},
        {"END": HANG_UP},
    ],
)
def test_a_message_stays_unless_it_is_accepted(site, sink, script):
    name, sink.script = site.hold(), script
    result = site.run("release", name)
    assert result.exit_code == 1 and f"{name} stays in the quarantine" in result.stderr
    assert (site.ids(), sink.deliveries) == ([name], [])


def test_a_next_hop_that_hangs_up_after_accepting_has_the_message(site, sink):
    sink.script = {"QUIT": HANG_UP}
    assert site.run("release", site.hold()).exit_code == 0
    assert (site.ids(), len(sink.deliveries)) == ([], 1)


def test_release_as_ham_teaches_those_that_exist(site, sink):
    result = site.run("release", "--ham", "no-such-id", site.hold())
    assert result.exit_code == 1 and "Learned 1 ham" in result.stdout
    assert site.daemon.json("status")["ham_messages"] == len(sink.deliveries) == 1


def test_what_is_not_mail_is_released_but_not_learned(site, sink):
    name = site.hold(b"X-Spam-Flag: YES\r\n\r\nNo header of its own.\r\n")
    result = site.run("release", "--ham", name)
    assert f"{name}: nothing was learned, because this is not mail" in result.stderr
    assert (site.daemon.json("status")["ham_messages"], len(sink.deliveries)) == (0, 1)


def test_released_mail_is_not_judged_again_unless_it_is_changed_or_readdressed(site, sink):
    site.run("release", site.hold(SPAM, recipients=("one@example.org",)))
    released = sink.deliveries.pop().data
    with Frontends(site.daemon.folder, sink.address) as frontends:
        port = frontends.serve_lmtp(sink.address)
        for message, to, is_spam in [
            (released, "<one@example.org>", False),
            (released, "<two@example.org>", True),
            (released + b"More\r\n", "<one@example.org>", True),
        ]:
            with MilterClient(frontends.ports["milter"]) as postfix:
                assert ("X-Spam-Flag" in postfix.send(message, recipients=[to]).added) == is_spam
        for message in (released, released + b"More\r\n"):
            send_lmtp(port, message, "behind-an-alias@example.org")
    assert [b"X-Spam-Flag" in each.data for each in sink.deliveries] == [False, True]


def test_what_lmtp_held_goes_straight_to_dovecot(site, sink):
    with Sink() as dovecot:
        site.daemon.configure(lmtp={"relay": dovecot.address})
        name = site.hold(recipients=("one@example.org",), is_for_mailbox=True)
        dovecot.script["END"] = b"452 4.2.2 Mailbox is full"
        assert "Mailbox is full" in site.run("release", name).stderr
        dovecot.script = {}
        assert site.run("release", name).exit_code == 0
    assert [without_our_headers(each.data) for each in dovecot.deliveries] == [AS_SENT]
    assert sink.deliveries == site.ids() == []


def test_a_dead_next_hop_is_named(site):
    address = f"127.0.0.1:{free_port()}"
    site.daemon.configure(quarantine={"release_to": address})
    name = site.hold()
    assert f"cannot send to {address}" in site.run("release", name).stderr
    assert site.ids() == [name]


def test_a_copy_goes_to_one_address_and_the_message_stays(site, sink):
    name = site.hold()
    assert site.run("release", name, "--to", "admin@example.org").exit_code == 0
    assert (sink.deliveries[0].rcpts, site.ids()) == ([b"RCPT TO:<admin@example.org>"], [name])


def test_a_wrong_id_fails_the_command_but_not_the_other_messages(site, sink):
    result = site.run("release", "../../nbmilter.yaml", site.hold())
    assert result.exit_code == 1 and "../../nbmilter.yaml is not in" in result.stderr
    assert len(sink.deliveries) == 1


def test_a_queue_id_that_was_used_twice_is_refused(site):
    names = [site.hold(), site.hold()]
    assert ", ".join(names) in site.run("purge", "4XYZ").stderr
    assert site.ids() == names


def test_of_several_releases_at_once_one_delivers(site, sink):
    config = load_config(site.daemon.config_path)
    held = site.quarantine.find(site.hold())

    def fates(_):
        return [each.fate for each in release(config, held, Author("cli"), to=["one@example.org"])]

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(fates, range(4))) == [["already"]] * 3 + [["released"]]
    assert len(sink.deliveries) == 1


def test_each_recipient_is_sent_it_once(site, sink):
    name = site.hold(days_ago=3)
    assert site.run("release", name, "--to", "ONE@example.org").exit_code == 0
    assert "already" in site.run("release", name, "--to", "one@example.org").stdout
    assert (site.ids("--to", "one@"), site.ids("--until", "2d")) == ([], [name])
    assert site.run("release", name).exit_code == 0
    assert [each.rcpts for each in sink.deliveries] == [
        [f"RCPT TO:<{each}>".encode()] for each in ENVELOPE.recipients
    ]
    assert site.ids() == []


def test_it_stays_only_for_a_recipient_who_is_refused(site, sink):
    sink.script = {"RCPT": lambda command: b"550 5.1.1 No" if b"example.com" in command else None}
    name = site.hold()
    result = site.run("release", name)
    assert result.exit_code == 1 and "stays in the quarantine for zwölf" in result.stderr
    assert [each.rcpts for each in sink.deliveries] == [[b"RCPT TO:<one@example.org>"]]
    assert site.quarantine.find(name).envelope.recipients == ("zwölf@example.com",)


def test_a_release_that_was_never_answered_is_repeated_only_on_request(site, sink):
    name, sink.script = site.hold(), {"END": HANG_UP}
    site.run("release", name)
    sink.script = {}
    assert "may have it" in site.run("release", name).stderr and not sink.deliveries
    assert site.run("release", "--again", name).exit_code == 0
    assert (len(sink.deliveries), site.ids()) == (1, [])


def test_a_user_sees_and_releases_only_their_own_copy(site, sink):
    config, one = load_config(site.daemon.config_path), Author("console", "one@example.org", True)
    plain, ruled = site.hold(is_forgery=False), site.hold(rules=(("one@example.org", "blocked"),))
    for name in (ruled, site.hold(is_forgery=True)):
        with pytest.raises(NeedsAdmin):
            release(config, find_held(config, name), one)
    with pytest.raises(NotHeld):
        find_held(config, plain, user="stranger@example.org")
    assert "zwölf" not in repr(held_mail(config, user=one.user))
    assert not held_mail(config, Query(recipient="zwölf"), user=one.user).messages
    release(config, find_held(config, plain, user=one.user), one, to=["zwölf@example.com"])
    assert [each.rcpts for each in sink.deliveries] == [[b"RCPT TO:<one@example.org>"]]
    assert find_held(config, plain).envelope.recipients == ("zwölf@example.com",)


def test_mail_to_a_namesake_elsewhere_is_not_a_users(site):
    site.hold(recipients=("ann@elsewhere.test",), is_outbound=True, is_forgery=False)
    own = site.hold(recipients=("ann@example.org",))
    config = load_config(site.daemon.config_path)
    assert [each.id for each in held_mail(config, user="ann").messages] == [own]
    with pytest.raises(NotHeld):
        release(config, held_mail(config).messages[0], Author("console", "ann", True))


def test_the_commands_take_the_filters_of_search(site, sink):
    old = site.hold(days_ago=9, recipients=("ann@example.org", "joann@example.org"))
    new = site.hold(subject="Parcel", author="shop@shop.test", author_name="Zoë's Shop")
    assert site.ids("--subject", "GRÜSSE") == site.ids("--to", "joann") == [old]
    assert site.ids("--from", "zoe") == site.ids("--since", "yesterday") == [new]
    assert site.ids("--until", "today", "--verdict", "spam") == [old, new]
    assert site.run("purge", "--from", " ").exit_code == site.run("release").exit_code == 2
    assert site.run("purge", "--to", "ann@example.org").exit_code == 0
    assert site.quarantine.find(old).envelope.recipients == ("joann@example.org",)
    assert site.run("release", "--from", "shop.test", "--to", "example.com").exit_code == 0
    assert [each.rcpts for each in sink.deliveries] == [["RCPT TO:<zwölf@example.com>".encode()]]


def test_root_releases_into_a_maildir_as_its_owner(site):
    need_root()
    maildir, nobody = site.daemon.maildir, pwd.getpwnam("nobody").pw_uid
    maildir.mkdir()
    os.chown(maildir, nobody, -1)
    site.daemon.configure(quarantine={"release_to": f"maildir:{maildir}"})
    site.run("release", site.hold())
    assert [without_our_headers(path.read_bytes()) for path in maildir.glob("new/*")] == [AS_SENT]
    assert {path.stat().st_uid for path in maildir.rglob("*")} == {nobody}


def test_purge_by_retention_by_age_by_id_and_all(site):
    _, week_old, chosen, new = (site.hold(days_ago=days) for days in (31, 8, 0, 0))
    site.run("purge")
    assert site.ids() == [week_old, chosen, new]
    site.run("purge", "--older-than", "7d")
    site.run("purge", chosen)
    assert site.ids() == [new]
    site.run("purge", "--all")
    assert site.ids() == []


@pytest.mark.parametrize("arguments", [[], ["--older-than", "7"], ["--all", "4XYZ"]])
def test_an_unclear_purge_deletes_nothing(site, arguments):
    site.daemon.configure(quarantine={"keep": "off"})
    name = site.hold(days_ago=1000)
    assert site.run("purge", *arguments).exit_code != 0
    assert site.ids() == [name]


def test_a_mail_reader_or_a_stray_file_hides_nothing(site):
    name, folder = site.hold(), site.quarantine.folder
    (folder / "new" / name).rename(folder / "cur" / f"{name}:2,S")
    (folder / "new" / "stray").write_bytes(b"Subject: no envelope\n\n")
    assert site.ids() == [name]
    assert "stray" in site.run("list").stderr
    assert site.run("release", name).exit_code == 0


def test_nothing_is_released_to_an_address_that_has_become_a_trap(site, sink):
    both, trap_alone = site.hold(), site.hold(recipients=("zwölf@example.com",))
    site.daemon.configure(learning={"traps": ["example.com"]})
    assert "learning.traps" in site.run("release", both, "--to", "a@example.com").stderr
    assert site.run("release", both, trap_alone).exit_code == 1
    assert [delivery.rcpts for delivery in sink.deliveries] == [[b"RCPT TO:<one@example.org>"]]
    assert site.ids() == [trap_alone]


def test_rcpt_parameters_go_only_to_a_next_hop_that_offers_dsn(site, sink):
    options = (("one@example.org", ("NOTIFY=NEVER", "X=1")),)
    site.run("release", site.hold(recipient_options=options))
    sink.extensions = ()
    site.run("release", site.hold(recipient_options=options))
    assert [delivery.rcpts[0] for delivery in sink.deliveries] == [
        b"RCPT TO:<one@example.org> NOTIFY=NEVER",
        b"RCPT TO:<one@example.org>",
    ]


def test_an_envelope_with_a_field_from_a_later_release_opens(site):
    path = site.quarantine.find(site.hold()).path
    path.write_bytes(path.read_bytes().replace(b"{", b'{"later": 1, ', 1))
    assert site.quarantine.find("4XYZ").envelope == ENVELOPE


def test_the_folder_is_not_read_again_for_each_id(site, monkeypatch):
    names = [site.hold(queue_id=f"Q{number}") for number in range(10)]
    listings, listdir = [], Quarantine._names
    monkeypatch.setattr(Quarantine, "_names", lambda *a: listings.append(a) or listdir(*a))
    assert site.run("release", *names[:5], "Q5", "Q6", "Q7", "Q8", "Q9").exit_code == 0
    assert len(listings) == 4  # Of `new` and `cur`, for the ids and for the queue ids.


def test_mail_for_an_address_that_was_a_trap_by_mistake_can_be_released(site, sink):
    site.quarantine = Quarantine.of_traps(site.daemon.state_dir)
    name = site.hold()
    assert (site.ids(), site.ids("--trapped")) == ([], [name])
    assert site.run("release", "--trapped", name).exit_code == 0
    assert (without_our_headers(sink.deliveries[0].data), site.ids("--trapped")) == (AS_SENT, [])


def test_minutes_or_months_purge_nothing(site):
    site.daemon.configure(quarantine={"keep": "6m"})
    name = site.hold(days_ago=1000)
    for arguments in ([], ["--older-than", "6M"]):
        result = site.run("purge", *arguments)
        assert result.exit_code != 0 and "6mo or 6min" in result.stderr
    assert site.ids() == [name]


def test_a_purge_under_a_fast_clock_keeps_what_is_young_and_says_why(site, monkeypatch):
    machine, name = Machine(monkeypatch), site.hold()
    site.run("purge")
    machine.move_clock(60)
    assert "Kept 1 more: the clock has jumped" in site.run("purge", "--older-than", "7d").stdout
    assert site.ids() == [name]
