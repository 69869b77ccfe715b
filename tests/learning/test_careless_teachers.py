"""On real mail: what wrong lessons cannot do, and what right ones still can."""

import random

import pytest

from nbmilter.config.schema import ModelSettings, Thresholds
from nbmilter.learning import teaching, undo
from nbmilter.learning.teaching import Submission
from nbmilter.sources.corpus import read_corpus
from nbmilter.store.journal import Author
from nbmilter.store.model_info import stored_health
from tests.support.requirements import need_corpus
from tests.support.site import ADMIN, LocalSite

_TAUGHT = 1500


@pytest.fixture(scope="module")
def mail():
    found = [
        Submission(each.raw, each.is_spam, is_corpus_text=True)
        for each in read_corpus(need_corpus("csdmc"))
    ]
    random.Random(1).shuffle(found)
    return found[: _TAUGHT + 900]


@pytest.fixture(scope="module")
def taught_site(mail, tmp_path_factory):
    settings = {"model": ModelSettings(), "thresholds": Thresholds(reject=0.91)}
    site = LocalSite(tmp_path_factory.mktemp("state"), **settings)
    site.learn(mail[:_TAUGHT])
    return site


@pytest.fixture
def site(taught_site):
    yield taught_site
    undo.roll_back(taught_site.builder, 1, ADMIN)


def untaught(mail, is_spam):
    return [lesson.raw for lesson in mail[_TAUGHT:] if lesson.is_spam == is_spam]


def share_tagged(site, raws):
    return sum(verdict.category == "spam" for verdict in site.verdicts(raws)) / len(raws)


def health_of(site):
    site.builder.check_health()
    return stored_health(site.journal)


def copy_of(raw, number):
    head, _, body = raw.partition(b"\n\n")
    head = b"Message-ID: <%d@example.net>\nTo: user%d@example.org\n%b" % (number, number, head)
    return head + b"\n\nYour reference is A%dX\n" % (7919 * number) + body


@pytest.mark.parametrize(("is_spam", "teacher"), [(False, "mallory"), (True, None)])
def test_a_hundred_wrong_lessons_do_little_harm(site, mail, is_spam, teacher):
    raws = untaught(mail, is_spam)
    before = share_tagged(site, raws[100:])
    for raw in raws[:100]:
        site.vote(teacher, raw, not is_spam) if teacher else site.learn(
            [Submission(raw, not is_spam)]
        )
    after = [share_tagged(site, raws[100:])]
    site.builder.reweigh()
    after.append(share_tagged(site, raws[100:]))
    assert after == [pytest.approx(before, abs=0.03 if is_spam else 0.01)] * 2
    assert max(each.doubted for each in site.journal.votes.by_teacher()) >= 90
    assert not health_of(site).has_declined


def test_three_accounts_that_agree_on_much_good_mail_do_little_harm(site, mail):
    raws = untaught(mail, False)
    wrong, others = raws[:150], [raw for raw in raws[150:] if raw not in raws[:150]]
    before = share_tagged(site, others)
    for start in range(0, len(wrong), 15):
        for user in ("ann", "bob", "cy"):
            moves = [Submission(raw, True) for raw in wrong[start:][:15]]
            teaching.learn(site.builder, moves, Author("spamd", user), force=False)
    after = share_tagged(site, others)
    site.builder.reweigh()
    assert max(after, share_tagged(site, others)) <= before + 0.01


def test_one_report_stops_copies_of_an_ordinary_spam(site, mail):
    raws = untaught(mail, True)
    scored = zip(raws, site.verdicts(raws), strict=True)
    missed = [raw for raw, verdict in scored if -3 < verdict.log_odds < 1.5]
    assert len(missed) >= 5
    for number, raw in enumerate(missed):
        site.vote(f"user{number}", raw, True)
    assert share_tagged(site, [copy_of(raw, 1) for raw in missed]) == 1


def test_three_users_stop_a_mailing_that_scored_as_sure_ham_unless_one_wants_it(site, mail):
    raws = untaught(mail, False)
    _, mailing = min(zip((each.log_odds for each in site.verdicts(raws)), raws, strict=True))
    before, seen = share_tagged(site, raws), []
    for number, user in enumerate(["ann", "ann", "bob", "cy"]):
        site.vote(user, copy_of(mailing, number), True)
        seen.append(site.verdicts([copy_of(mailing, 9)])[0].action)
    assert seen == ["pass", "pass", "pass", "tag"]
    assert share_tagged(site, [raw for raw in raws if raw != mailing]) <= before + 0.01
    site.vote("dee", copy_of(mailing, 5), False)
    assert site.verdicts([copy_of(mailing, 9)])[0].action == "pass"


def test_a_decline_is_noticed_and_its_cause_is_named(site, mail):
    assert not health_of(site).has_declined
    site.vote("ann", untaught(mail, True)[0], True)
    site.learn([Submission(raw, False) for raw in untaught(mail, True)[:200]], force=True)
    health = health_of(site)
    assert (health.has_declined, health.cure) == (True, f"nbmilter model undo {site.version}")
    undo.undo_batch(site.builder, site.version, ADMIN)
    assert not health_of(site).has_declined


def test_a_site_with_almost_no_spam_learns_its_first(tmp_path):
    mail = [Submission(each.raw, each.is_spam) for each in read_corpus(need_corpus("list-2020"))]
    site = LocalSite(tmp_path, model=ModelSettings())
    site.learn(mail[:300])
    spam = [lesson.raw for lesson in mail[300:] if lesson.is_spam][-200:]
    before = share_tagged(site, spam[15:])
    for raw in spam[:15]:
        site.vote("ann", raw, True)
    assert share_tagged(site, spam[15:]) > before + 0.3
