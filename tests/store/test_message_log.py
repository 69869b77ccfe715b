"""The log's file: searching it, who sees what, its bounds, and the format before it."""

import dataclasses
import hashlib
import random
import shutil
import time
from pathlib import Path

import pytest

from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.operations import messages, totals
from nbmilter.store.clock import Due
from nbmilter.store.message_log import Copy, Judgement, MessageLog, Query, Record

ANN, BOB, EVE = "ann@example.org", "bob@example.org", "eve@example.com"
HAM = Judgement("ham", "pass", -8.0, score=-8.0, content=-8.0)
UNSURE = Judgement("unsure", "pass", 1.0, score=1.0, content=1.0)
HELD = Judgement("spam", "quarantine", 9.0, score=9.0, content=9.0)
START = time.mktime((2026, 3, 1, 0, 0, 0, 0, 0, -1))


def copy(recipient, judgement=HAM, **more):
    fate = more.pop("fate", "held" if judgement is HELD else "passed")
    return Copy(judgement, recipient, (recipient,), fate, **more)


def record(number, *copies, **fields):
    copies = copies or (copy(ANN),)
    identity = hashlib.sha256(b"%d" % number).hexdigest()[:32]
    fields = {"queue_id": f"Q{number}", "identity": identity, "frontend": "milter"} | fields
    return Record(copies[0].judgement, copies, START + number * 600, **fields)


@pytest.fixture
def log(tmp_path):
    with MessageLog(tmp_path) as opened:
        yield opened


def add(log, *records, keep=10**6, text=None):
    log.add([(each, text) for each in records], keep)


def stored(log):
    return b"".join(path.read_bytes() for path in log.state_dir.glob("lookback*"))


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Two full blocks and a part of one."""
    chance = random.Random(1)
    records = [
        record(
            number,
            *(
                copy(each, chance.choice((HAM, UNSURE, HELD)))
                for each in chance.sample((ANN, BOB, EVE), chance.randint(1, 3))
            ),
            subject=" ".join(chance.choices(("invoice", "lunch", "parcel", "a\nb"), k=2)),
            author=f"sender{chance.randrange(9)}@example.net",
        )
        for number in range(1300)
    ]
    config = Config(state_dir=tmp_path_factory.mktemp("log"))
    with MessageLog(config.state_dir) as log:
        add(log, *records)
    return config, records


def holds(query, record, copy):
    return (
        query.sender in record.author
        and query.recipient in copy.recipient
        and query.subject in record.subject
        and (query.since or 0) <= record.time < (query.until or 1e12)
        and copy.judgement.verdict in (query.verdicts or [copy.judgement.verdict])
        and copy.judgement.action in (query.actions or [copy.judgement.action])
        and query.viewer in (None, copy.recipient)
    )


@pytest.mark.parametrize("seed", range(15))
def test_a_search_finds_what_reading_every_record_would(many, seed):
    config, records = many
    filters = {
        "sender": "sender3",
        "recipient": "example.org",
        "subject": "parcel",
        "since": records[400].time,
        "until": records[1200].time,
        "verdicts": ("unsure", "spam"),
        "actions": ("quarantine",),
        "viewer": BOB,
    }
    query = Query(**dict(random.Random(seed).sample(list(filters.items()), seed % 5)))
    wanted = [r.queue_id for r in records[::-1] if any(holds(query, r, c) for c in r.copies)]
    assert wanted
    assert [each.queue_id for each in messages.search(config, query)] == wanted
    first = list(messages.search(config, dataclasses.replace(query, limit=7)))
    rest = messages.search(config, dataclasses.replace(query, before=first[-1].number, limit=3))
    assert [each.queue_id for each in (*first, *rest)] == wanted[:10]


def test_sums_count_a_message_once_under_its_gravest_verdict(many):
    config, records = many
    verdicts = [each.gravest.verdict for each in records]
    edges = [START + day * 86400 for day in range(11)]
    overview = totals.overview(config, edges)
    assert overview.totals[:5] == (1300, *map(verdicts.count, ("ham", "unsure", "spam")), 0)
    assert overview.totals.held == verdicts.count("spam")
    assert [each.messages for each in overview.buckets] == [144] * 9 + [4]
    assert sum(overview.scores) == sum(len(each.copies) for each in records)
    for by in ("day", "user", "domain", "sender"):
        assert totals.report(config, Query(), by)[1] == overview.totals

    bobs = [c.judgement.verdict for r in records for c in r.copies if c.recipient == BOB]
    row = totals.report(config, Query(), "user")[0][BOB]
    assert (row.messages, row.spam) == (len(bobs), bobs.count("spam"))
    assert totals.overview(config, edges, viewer=BOB).totals == row
    ours = sum(any(c.recipient != EVE for c in each.copies) for each in records)
    assert totals.report(config, Query(), "domain")[0]["example.org"].messages == ours


def test_an_empty_site_has_sums_of_zero_and_gets_no_file(tmp_path):
    config = Config(state_dir=tmp_path)
    assert totals.overview(config, [0, 1, 2]).buckets == [totals.Totals()] * 2
    assert totals.report(config, Query(), "user") == ({}, totals.Totals())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("written", "typed"),
    [
        ("Счёт на оплату", "СЧЕТ"),
        ("Η οδός μας", "ΟΔΟΣ"),
        ("Straße gesperrt", "STRASSE"),
        ("IŞIK İzmir", "ışık izmir"),
        ("请查收发票", "发票"),
        ("ﾃｽﾄ です", "テスト"),
        ("50%_off  'now'", "%_off 'n"),
    ],
)
def test_any_script_and_letter_case_is_found(log, written, typed):
    add(log, record(1, subject=written, author_name=written), record(2, subject="50 off now"))
    assert [each.queue_id for each in log.search(Query(subject=typed))] == ["Q1"]
    assert [each.queue_id for each in log.search(Query(sender=typed))] == ["Q1"]


def test_an_international_domain_is_found_in_both_spellings(log):
    add(log, record(1, author="info@xn--bcher-kva.example"))
    assert log.search(Query(sender="BÜCHER.example")) == log.search(Query(sender="xn--bcher")) != []


def test_a_user_sees_nothing_of_other_recipients(log):
    shared = UNSURE._replace(findings=(("move", f"{BOB} moved mail from x to Junk", 2.0),))
    add(log, record(1, copy(ANN, shared), copy(BOB, shared), login="carl"), record(2, copy(BOB)))
    (seen,) = log.search(Query(viewer=ANN))
    assert "bob" not in repr(seen) and "carl" not in repr(seen)
    for probe in (Query(recipient="bob", viewer=ANN), Query(viewer="ann"), Query(viewer="")):
        assert log.search(probe) == []
    (bobs,) = log.search(Query(id="Q2"))
    with pytest.raises(messages.NotOnRecord):
        messages.find(Config(state_dir=log.state_dir), bobs.id, ANN)


def test_a_borrowed_id_names_no_other_message(log):
    config = Config(state_dir=log.state_dir)
    add(log, record(1, message_id="<a@b>"))
    first = messages.find(config, "a@b")
    add(log, record(2, message_id="<a@b>"), record(3, message_id=f"<{first.id}>"))
    assert messages.find(config, first.id) == first
    with pytest.raises(UserError, match="several messages"):
        messages.find(config, "<a@b>")


@pytest.mark.parametrize("order", [1, -1])
def test_the_door_and_lmtp_make_one_record_in_either_order(log, order):
    at_lmtp = copy(ANN, HELD, is_mailbox=True), copy(BOB, fate="delivered", is_mailbox=True)
    later = record(1, *at_lmtp, frontend="lmtp", is_continuation=True)
    add(log, *[record(1, copy(ANN), copy(BOB)), later][::order])
    (found,) = log.search(Query())
    assert (found.frontend, [each.fate for each in found.copies]) == (
        "milter",
        ["held", "delivered"],
    )


def test_content_that_is_sent_twice_is_two_messages(log):
    add(log, record(1), record(1, queue_id="other"))
    assert len(log.search(Query())) == 2


def test_it_is_bounded_in_size_and_in_age(log):
    add(log, *map(record, range(1300)), keep=700, text=b"text")
    assert [each.queue_id for each in log.search(Query())] == [
        f"Q{n}" for n in range(1299, 599, -1)
    ]
    assert log.expire(Due(record(1100).time)) == 500
    assert log.search(Query())[-1].queue_id == "Q1100"
    assert log.sql.execute("SELECT count(*) FROM texts").fetchone() == (200,)


def test_text_goes_when_the_setting_no_longer_keeps_it(log):
    add(log, record(1), record(2, copy(ANN, UNSURE)), record(3, copy(ANN, HELD)), text=b"text")
    for setting, kept in (("all", ["Q3", "Q2", "Q1"]), ("doubtful", ["Q2"]), (None, [])):
        log.drop_texts(setting)
        found = log.search(Query())
        assert [each.queue_id for each in found if log.text(each)] == kept
        assert [each.queue_id for each in found if each.has_text] == kept


def test_erasing_leaves_no_trace_in_the_file(log):
    shared = UNSURE._replace(findings=(("move", f"{BOB} moved mail from x to Junk", 2.0),))
    add(log, *(record(n, copy(ANN, shared), copy(BOB, shared)) for n in range(600)))
    add(log, record(600, author=BOB), record(601, copy(BOB)))
    assert log.erase(lambda name: name == BOB) == 602
    assert len(log.search(Query(recipient=ANN))) == 600
    log.scrub()
    assert b"bob@" not in stored(log)


def test_a_released_look_back_migrates_without_the_phrases_of_ham(tmp_path):
    shutil.copy(Path(__file__).parent / "released" / "1" / MessageLog.FILE_NAME, tmp_path)
    old = messages.find(Config(state_dir=tmp_path), "<spam-30@example.net>")
    assert (old.queue_id, old.model, old.judgement.verdict) == ("4F1A2B3C", "4", "ham")
    assert old.judgement.log_odds == -3.4988746536850877
    with MessageLog(tmp_path) as log:
        assert b"with about your the" not in stored(log)
        add(log, record(1))
        assert [each.number for each in log.search(Query())] == [2, 1]


def test_only_the_admin_finds_mail_by_a_login_that_any_sighting_had(log):
    add(log, record(1, frontend="proxy", sender=EVE), record(1, sender=EVE, login="carl"))
    assert [each.login for each in log.search(Query(sender="Carl"))] == ["carl"]
    assert log.search(Query(sender="carl", viewer=ANN)) == []
    assert len(log.search(Query(sender=EVE, viewer=ANN))) == 1


@pytest.mark.parametrize("typed", ["Ann Lee <{}>", '"Lee, Ann" <{}>', "to=<{}>,", "*{}*"])
def test_an_address_is_found_as_it_is_pasted_and_behind_its_extension(log, typed):
    extended = copy(ANN)._replace(recipient="ann+shop@example.org")
    add(log, record(1, extended, author=EVE), record(2, copy(BOB), author=ANN))
    for query in (Query(sender=typed.format(EVE)), Query(recipient=typed.format(ANN))):
        assert [each.number for each in log.search(query)] == [1]
    assert log.search(Query(sender="*")) == []
