import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmilter.config.schema import ModelSettings
from nbmilter.errors import UserError
from nbmilter.learning import undo
from nbmilter.store.backup import verify_backup, write_backup
from nbmilter.store.snapshot import SNAPSHOT_NAME
from tests.support.site import ADMIN, LocalSite, both_classes, lessons


def test_rollback_crosses_a_reweighting_and_can_be_undone(trained):
    trained.learn(lessons([100], False, label=True))
    first = trained.scores()
    trained.learn(both_classes(range(200, 230)))
    second, second_version = trained.scores(), trained.version
    undo.roll_back(trained.builder, None, ADMIN)
    assert trained.scores() == first != second
    undo.roll_back(trained.builder, second_version, ADMIN)
    assert trained.scores() == second


def test_repeated_rollback_walks_back_to_the_start(site):
    history = []
    for batch in (both_classes(range(20)), lessons([50], True), lessons([51], False)):
        history.append(site.scores())
        site.learn(batch)
    site.builder.reweigh()
    for expected in reversed(history):
        undo.roll_back(site.builder, None, ADMIN)
        assert site.scores() == expected
    with pytest.raises(UserError, match="no learning batch"):
        undo.roll_back(site.builder, None, ADMIN)


def test_an_unknown_version_is_refused(trained):
    with pytest.raises(UserError, match="choose 0 to 1"):
        undo.roll_back(trained.builder, 7, ADMIN)


def test_one_batch_is_taken_back_alone(trained):
    bad = trained.learn(lessons([100, 3], True, label=False)).version
    trained.learn(lessons([101], True))
    undo.undo_batch(trained.builder, bad, ADMIN)
    assert trained.journal.counts() == (41, 40)


def test_all_that_one_user_did_is_taken_back(trained):
    before = trained.scores()
    trained.learn(lessons([1, 100], True, label=False), user="Mallory")
    trained.learn(lessons([100, 2], True, label=True) + lessons([5], False, True), user="mallory")
    undo.undo_votes(trained.builder, ADMIN, user="mallory")
    assert trained.scores() == before
    with pytest.raises(UserError, match="no lesson"):
        undo.undo_votes(trained.builder, ADMIN, user="mallory")


def test_a_backup_scores_identically_on_another_site(trained, tmp_path):
    trained.learn(lessons([100], True, label=False))
    write_backup(trained.journal, tmp_path / "backup")
    other = LocalSite(tmp_path / "other")
    other.learn(both_classes(range(30, 70)))
    own = other.scores()
    undo.import_backup(other.builder, tmp_path / "backup", ADMIN)
    assert (other.scores(), other.labels()) == (trained.scores(), trained.labels())
    undo.roll_back(other.builder, None, ADMIN)
    assert other.scores() == own


def test_any_damage_to_a_backup_is_refused(trained, tmp_path):
    path = tmp_path / "backup"
    write_backup(trained.journal, path)
    whole = path.read_bytes()
    assert verify_backup(path) == 80
    places = [*range(0, len(whole), 997), *range(60), *range(len(whole) - 80, len(whole) - 1)]
    for place in places:
        flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for damaged in (flipped, whole[:place]):
            path.write_bytes(damaged)
            with pytest.raises(UserError):
                verify_backup(path)
    path.write_bytes(whole.replace(b'"format": 3', b'"format": 4'))
    with pytest.raises(UserError, match="newer"):
        verify_backup(path)


STEPS = st.one_of(
    st.tuples(st.just("learn"), st.integers(0, 5), st.booleans()),
    st.tuples(st.just("learn"), st.integers(0, 5), st.booleans()),
    st.tuples(st.just("forget"), st.integers(0, 5), st.none()),
    st.tuples(st.just("rollback"), st.integers(0, 20), st.none()),
    st.tuples(st.just("reweigh"), st.none(), st.none()),
)


@settings(max_examples=12)
@given(st.lists(STEPS, min_size=5, max_size=10))
def test_any_sequence_keeps_the_labels_and_every_version_can_be_restored(steps):
    with tempfile.TemporaryDirectory() as folder:
        site = LocalSite(Path(folder), model=ModelSettings(min_messages=2))
        site.learn(lessons([0, 1], True) + lessons([2], True, label=False))
        labels = {0: True, 1: True, 2: False}
        versions = {site.version: (dict(labels), site.scores())}
        for step, number, label in steps:
            if step == "learn":
                site.learn(lessons([number], True, label))
                labels[number] = label
            elif step == "forget":
                site.forget(lessons([number], True))
                labels.pop(number, None)
            elif step == "reweigh":
                site.builder.reweigh()
            else:
                target = list(versions)[number % len(versions)]
                undo.roll_back(site.builder, target, ADMIN)
                labels = dict(versions[target][0])
                assert site.scores() == versions[target][1]
            spam = sum(labels.values())
            assert site.journal.counts() == (spam, len(labels) - spam)
            versions[site.version] = dict(labels), site.scores()
        (Path(folder) / SNAPSHOT_NAME).unlink()
        assert site.scores() == versions[max(versions)][1]
