"""`python -m benchmarks.one_move INDEX...`: what one move does for its user, and for the others.

The admin teaches a corpus's first messages. A newsletter is a From address with several later ham,
none of them a reply or a post to a list. One user moves the first of those, and the rest are
scored.
"""

import contextlib
import dataclasses
import itertools
import statistics
import subprocess
import time
import uuid
from collections import Counter, defaultdict

import click
import numpy as np
import psutil

from benchmarks import report
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus, Entry
from benchmarks.machine import program, scratch
from benchmarks.peers import rspamd
from nbmilter.config.schema import Config
from nbmilter.learning.builder import ModelBuilder
from nbmilter.learning.teaching import Submission, learn
from nbmilter.learning.undo import undo_votes
from nbmilter.message.document import Document, Sender
from nbmilter.message.header import message_header
from nbmilter.message.sender import read_sender
from nbmilter.policy import Envelope
from nbmilter.scanner import Scanner
from nbmilter.scoring import orders, taste
from nbmilter.scoring.model import Memory, ServedModel
from nbmilter.store.filings import Filing, pile_of
from nbmilter.store.journal import Author, Journal
from nbmilter.store.snapshot import SNAPSHOT_NAME, Snapshot, load_snapshot, publish_snapshot
from tests.support.daemon import Daemon, wait_until
from tests.support.letters import letter
from tests.support.mail import train
from tests.support.redis import Redis

_TAUGHT, _FEWEST_ISSUES, _OTHER_MAIL = 3000, 4, 300
_MOVER, _BYSTANDER = "ann@example.org", "bob@example.org"
_USERS, _MOVES_EACH, _WORKERS = 10_000, 100, 4
_TIMED_MOVES = 10
_RSPAMDS_LEAST = 200
"""The lessons of each class that it needs as shipped."""
_PARTS = ("verdicts", "rspamd", "costs")
# Where the issue is moved, and how the admin taught the earlier ones, if at all.
_CASES = {
    "Junked; taught as ham": (True, False),
    "Junked; new to the site": (True, None),
    "Rescued; taught as spam": (False, True),
}


@dataclasses.dataclass
class _Trial:
    taught: list[Entry]
    newsletters: list[list[Entry]]
    """The issue that is moved, under its new label, and then the later ones."""
    other_mail: list[Entry]


def _trial(corpus: Corpus, to_junk: bool, taught_as_spam: bool | None) -> _Trial:
    senders = {each: read_sender(message_header(each.path.read_bytes())) for each in corpus.entries}
    earlier, later = corpus.entries[:_TAUGHT], corpus.entries[_TAUGHT:]
    by_author = defaultdict(list)
    for entry in later:
        by_author[senders[entry].address].append(entry)
    newsletters = {
        author: [Entry(issues[0].path, to_junk), *issues[1:]]
        for author, issues in by_author.items()
        if len(issues) >= _FEWEST_ISSUES
        if not any(e.is_spam or senders[e].answers or senders[e].list_address for e in issues)
    }
    labels = (taught_as_spam if senders[e].address in newsletters else e.is_spam for e in earlier)
    pairs = zip(earlier, labels, strict=True)
    earlier = [Entry(entry.path, label) for entry, label in pairs if label is not None]
    others = [each for each in later if senders[each].address not in newsletters]
    return _Trial(earlier, list(newsletters.values()), others[:: len(others) // _OTHER_MAIL or 1])


def _tagged(builder: ModelBuilder, mail: list[Entry], user: str) -> np.ndarray:
    scanner = Scanner(builder.config, ServedModel(builder.update()))
    scans = scanner.scan_all([entry.path.read_bytes() for entry in mail], user)
    return np.array([scan.verdict.category == "spam" for scan in scans])


def _ours(trial: _Trial) -> dict[str, str]:
    counts: Counter[str] = Counter()
    with scratch(in_memory=True) as folder, Journal(folder) as journal:
        builder, admin = ModelBuilder(Config(state_dir=folder), journal), Author("benchmark")
        lessons = [
            Submission(entry.path.read_bytes(), entry.is_spam, is_corpus_text=True)
            for entry in trial.taught
        ]
        learn(builder, lessons, admin, force=True)
        usual = _tagged(builder, trial.other_mail, _BYSTANDER)
        for moved, *issues in trial.newsletters:
            before = _tagged(builder, issues, _BYSTANDER)
            move = Submission(moved.path.read_bytes(), moved.is_spam, is_corpus_text=True)
            learn(builder, [move], Author("spamd", _MOVER), force=False)
            counts["issues"] += len(issues)
            counts["before"] += before.sum()
            counts["after"] += _tagged(builder, issues, _MOVER).sum()
            counts["changed"] += (_tagged(builder, issues, _BYSTANDER) != before).sum()
            counts["other"] += (_tagged(builder, trial.other_mail, _BYSTANDER) != usual).sum()
            undo_votes(builder, admin, user=_MOVER)
    share = {name: f"{count / counts['issues']:.1%}" for name, count in counts.items()}
    others = counts["other"] / len(usual) / len(trial.newsletters)
    return {
        "Newsletters; later issues": f"{len(trial.newsletters)}; {counts['issues']}",
        "Tagged before the move": share["before"],
        "Tagged for that user": share["after"],
        "Verdicts changed for another user: those issues": share["changed"],
        "Verdicts changed for another user: other mail": f"{others:.2%}",
    }


def _rspamds(peer: rspamd.Rspamd, trial: _Trial) -> dict[str, str]:
    """Any points for spam count as tagged. Each user makes all of the moves, which favours it."""
    issues = [entry.path.read_bytes() for each in trial.newsletters for entry in each[1:]]
    trained, untrained = (f"{uuid.uuid4().hex}@example.org" for _ in range(2))

    def tagged(user: str) -> str:
        return f"{statistics.mean(peer.score(raw, user) > 0 for raw in issues):.1%}"

    for is_spam in (True, False):
        for entry in [e for e in trial.taught if e.is_spam == is_spam][-_RSPAMDS_LEAST:]:
            peer.learn(entry, trained)
    before = tagged(trained)
    for (moved, *_), user in itertools.product(trial.newsletters, (trained, untrained)):
        peer.learn(moved, user)
    return {
        f"Tagged for a user with {2 * _RSPAMDS_LEAST} lessons: before": before,
        "The same, after the move": tagged(trained),
        "Tagged for a user who has made only the moves": tagged(untrained),
    }


def _spamc(daemon: Daemon, raw: bytes, *options: str) -> int:
    command = [program("spamc"), "-p", str(daemon.ports["spamd"]), "-d", "127.0.0.1", "-u", _MOVER]
    return subprocess.run([*command, *options], input=raw, capture_output=True).returncode


def _seconds_until_live(daemons: list[Daemon], number: int) -> list[float]:
    """From the start of `spamc -L` on the first."""
    author, started, seconds = f"news@garden{number}.example", time.monotonic(), []
    _spamc(daemons[0], letter(author), "-L", "spam")
    for daemon in daemons:
        wait_until(lambda daemon=daemon: _spamc(daemon, letter(author), "-c") == 1, "the move")
        seconds.append(time.monotonic() - started)
    return seconds


def _with_many_moves(snapshot: Snapshot) -> Snapshot:
    """Their facts alone. None is authenticated, which takes the most room."""
    memory, route = Memory(snapshot.arrays), ("192.0.0.0/16", "mailer.example")
    for number, each in itertools.product(range(_USERS), range(_MOVES_EACH)):
        user, sender = f"u{number}@example.org", Sender(f"a@{each}.example", route=route)
        details = taste.conclusions([Filing(each % 2 == 0, 0.0, sender, Document())], [])
        facts = [(pile_of(user, sender), detail) for detail in details]
        memory.facts.note(facts + orders.facts_of_vote(bytes([each]), user, True), +1)
    return dataclasses.replace(snapshot, arrays={**snapshot.arrays, **memory.arrays()})


def _scan_seconds(snapshots: list[Snapshot], corpus: Corpus) -> list[float]:
    """They take turns every 20 messages. Each message counts with the least of its five times."""
    raws = [entry.path.read_bytes() for entry in corpus.entries[:500]]
    scanners = [Scanner(Config(), ServedModel(each)) for each in snapshots]
    seconds = np.zeros((5, len(scanners), len(raws)))
    for turn, batch, which, step in np.ndindex(5, len(raws) // 20, len(scanners), 20):
        number = 20 * batch + step
        envelope = Envelope(recipients=(f"u{turn * len(raws) + number}@example.org",))
        started = time.perf_counter()
        scanners[which].scan(raws[number], envelope)
        seconds[turn, which, number] = time.perf_counter() - started
    return list(seconds.min(axis=0).mean(axis=1))


def _served(first: Daemon, snapshot: Snapshot) -> tuple[int, np.ndarray]:
    """One server's memory after some moves, and how long they took there and on a second one."""
    publish_snapshot(snapshot, first.state_dir / SNAPSHOT_NAME)
    with contextlib.ExitStack() as running:
        redis = running.enter_context(Redis(first.folder / "redis"))
        settings = {"cluster": {"url": redis.url}, "spamd": {"allow_learn": True}}
        first.configure(workers=_WORKERS, **settings)
        second = Daemon(first.folder / "second", **settings)
        daemons = [running.enter_context(each) for each in (first, second)]
        wait_until(lambda: second.metric("nbmilter_model_messages"), "the lessons to arrive")
        seconds = np.array([_seconds_until_live(daemons, n) for n in range(_TIMED_MOVES)])
        supervisor = psutil.Process(first.process.pid)
        processes = [supervisor, *supervisor.children()]
        return sum(each.memory_full_info().pss for each in processes), seconds.max(axis=0)


def _costs(corpus: Corpus) -> dict[str, dict[str, str]]:
    columns = {}
    with scratch() as folder:
        daemons = [train(Daemon(folder / name)) for name in ("few", "many")]
        few, many = (load_snapshot(each.state_dir / SNAPSHOT_NAME) for each in daemons)
        snapshots = {"No moves": few, f"{_USERS:,} users": _with_many_moves(many)}
        scans = _scan_seconds(list(snapshots.values()), corpus)
        for daemon, (name, snapshot), scan in zip(daemons, snapshots.items(), scans, strict=True):
            memory, (here, there) = _served(daemon, snapshot)
            columns[name] = {
                f"Memory with {_WORKERS} workers (PSS)": report.megabytes(memory),
                "A scan": f"{scan * 1e6:.0f} µs",
                f"Slowest of {_TIMED_MOVES} moves to be live": f"{here:.2f} s",
                "The same, on a second server": f"{there:.2f} s",
            }
    return columns


@benchmark_command
@click.option("--part", type=click.Choice(_PARTS), multiple=True, default=_PARTS)
def main(corpora: list[Corpus], part: tuple[str, ...]) -> None:
    """One user's move to Junk, and out of it."""
    report.print_hardware()
    for corpus in corpora:
        trials = {move: _trial(corpus, *case) for move, case in _CASES.items()}
        if not all(trial.newsletters for trial in trials.values()):
            raise click.ClickException(f"{corpus.name} has no newsletters")
        if "verdicts" in part:
            columns = {move: _ours(trial) for move, trial in trials.items()}
            report.print_columns("One move", corpus.name, columns)
        if "rspamd" in part:
            with rspamd.running(per_user=True) as peer:
                columns = {move: _rspamds(peer, trial) for move, trial in trials.items()}
            report.print_columns("rspamd's per-user Bayes", corpus.name, columns)
    if "costs" in part:
        report.print_columns(f"{_MOVES_EACH} moves for each user", "", _costs(corpora[0]))


if __name__ == "__main__":
    main()
