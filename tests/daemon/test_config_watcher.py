import pytest

from nbmilter.config.loader import ConfigError
from nbmilter.config.schema import Thresholds
from nbmilter.daemon.config_watcher import ConfigWatcher, MaybeUnfinished
from tests.support.daemon import wait_until

WHOLE = "workers: 2\nthresholds:\n  tag: 0.95\n  reject: 0.9995\nlog:\n  level: info\n"
WANTED = Thresholds(tag=0.95, reject=0.9995)


@pytest.fixture
def watcher(tmp_path):
    (tmp_path / "first.yaml").write_text(WHOLE)
    (tmp_path / "nbmilter.yaml").symlink_to("first.yaml")
    watching = ConfigWatcher(tmp_path / "nbmilter.yaml")
    watching.read(is_requested=True)
    return watching


@pytest.mark.parametrize("length", range(len(WHOLE)))
def test_no_half_written_file_changes_the_thresholds(watcher, length):
    watcher.path.write_text(WHOLE[:length])
    try:
        config, _ = watcher.read(is_requested=False)
    except ConfigError as refusal:
        assert str(watcher.path) in str(refusal)
    else:
        assert config.thresholds == WANTED


def test_removing_a_threshold_from_a_whole_file_is_an_edit(watcher):
    watcher.path.write_text(WHOLE.replace("  reject: 0.9995\n", ""))
    config, dropped = watcher.read(is_requested=False)
    assert (config.thresholds.reject, dropped) == (None, ["thresholds.reject"])


def test_a_file_shortened_by_whole_lines_goes_live_once_it_has_been_left_alone(watcher):
    watcher.path.write_text("workers: 2\n")
    with pytest.raises(MaybeUnfinished, match=r"thresholds\.reject"):
        watcher.read(is_requested=False)
    assert not watcher.has_new_version()
    wait_until(watcher.has_new_version)
    assert "thresholds.reject" in watcher.read(is_requested=False)[1]


def test_a_requested_reload_takes_a_short_file_but_never_an_empty_one(watcher):
    watcher.path.write_text("")
    with pytest.raises(ConfigError, match="empty"):
        watcher.read(is_requested=True)
    watcher.path.write_text("workers: 2\n")
    assert watcher.read(is_requested=True)[0].thresholds == Thresholds()


def test_a_swapped_symbolic_link_is_noticed(watcher, tmp_path):
    assert not watcher.has_new_version()
    (tmp_path / "second.yaml").write_text("workers: 2\n")
    (tmp_path / "link").symlink_to("second.yaml")
    (tmp_path / "link").replace(watcher.path)
    wait_until(watcher.has_new_version)
    assert watcher.read(is_requested=False)[0].thresholds == Thresholds()
