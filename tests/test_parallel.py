import functools
import itertools
import os
import signal
import subprocess
import time

import psutil
import pytest

from nbmilter import parallel
from nbmilter.errors import UserError
from tests.support.daemon import NBMILTER, Daemon, wait_until
from tests.support.mail import make_message, write_messages

_ONE_CORE = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
needs_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


@pytest.fixture
def three_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})
    before = psutil.Process().children()
    with parallel.all_cores():
        yield
    assert psutil.Process().children() == before


def process_ids(batches):
    return set(parallel.map_batches(lambda _: os.getpid(), range(batches)))


def test_results_keep_their_order_though_early_work_is_slow(three_cores):
    def slow_at_first(number):
        time.sleep(0.05 if number == 0 else 0)
        return number * 2

    doubled = parallel.map_each(slow_at_first, range(1000), size_of=lambda _: 1)
    assert list(doubled) == list(range(0, 2000, 2))


def test_only_large_work_starts_processes(three_cores):
    assert process_ids(4) == {os.getpid()}
    assert len(process_ids(30) - {os.getpid()}) == 3


def test_nothing_forks_unasked():
    assert process_ids(30) == {os.getpid()}


def test_work_runs_only_a_little_ahead_of_the_caller(three_cores):
    work = itertools.count()
    assert list(itertools.islice(parallel.map_batches(abs, work), 20)) == list(range(20))
    assert next(work) <= 30


def test_an_error_comes_in_its_turn(three_cores):
    results = parallel.map_batches(lambda number: 1 / (7 - number), range(20))
    assert len(list(itertools.islice(results, 7))) == 7
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_killed_child_is_an_error(three_cores):
    def die_at_seven(number):
        if number == 7:
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(UserError, match="was killed"):
        list(parallel.map_batches(die_at_seven, range(20)))


@pytest.fixture(scope="module")
def mail(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mail")
    return [write_messages(folder / str(each), range(150), each) for each in (True, False)]


@needs_cores
def test_commands_give_the_same_results_on_one_core(mail, tmp_path):
    labelled, outputs = ["--spam", mail[0], "--ham", mail[1]], []
    unseen = write_messages(tmp_path / "unseen", range(1000, 1300), is_spam=False)
    for prefix in (_ONE_CORE, []):
        site = Daemon(tmp_path / f"site-{len(prefix)}")
        scores = site.folder / "scores"
        for command in (
            ["learn", *labelled],
            ["eval", "online", *labelled, "--scores", scores],
            ["scan", "--json", unseen],
        ):
            printed = subprocess.check_output(
                [*prefix, *NBMILTER, *command, "-c", site.config_path]
            )
        outputs.append((printed, scores.read_text()))
    assert outputs[0] == outputs[1]
    assert outputs[0][0].count(b"\n") == 300


@needs_cores
@pytest.mark.parametrize(
    ("end", "complaint"),
    [
        (lambda scan: os.killpg(scan.pid, signal.SIGINT), b"Aborted!"),
        (lambda scan: scan.stdout.close(), b""),
        (lambda scan: scan.kill(), b""),
    ],
    ids=["Ctrl-C", "closed pipe", "killed parent"],
)
def test_a_scan_that_is_cut_short_leaves_no_process(tmp_path, end, complaint):
    mbox = tmp_path / "mbox"
    mbox.write_bytes((b"From a Mon Jan  5 00:00:00 2026\n" + make_message(1, True) + b"\n") * 9000)
    command = [*NBMILTER, "scan", mbox, "-c", Daemon(tmp_path).config_path]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A shell starts background jobs, such as a CI run, with Ctrl-C ignored.
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, start_new_session=True, preexec_fn=heed, **pipes) as scan:
        scan.stdout.readline()
        children = psutil.Process(scan.pid).children()
        end(scan)
        if not scan.stdout.closed:
            scan.stdout.read()
        assert scan.stderr.read().strip() == complaint
    assert children
    assert scan.returncode != 0
    wait_until(lambda: not any(map(is_running, children)), "the children to end")


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
