"""`python -m benchmarks.mailboxes INDEX...`: a nightly run's time, and what sent mail is worth."""

import itertools
import re
import subprocess
import tempfile
import time
from collections import Counter
from email.utils import parseaddr
from pathlib import Path
from statistics import fmean

import click

from benchmarks import report
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus
from nbmilter.evaluation import measures, protocols, samples
from nbmilter.evaluation.samples import Sample
from nbmilter.learning.recipe import DEFAULT_SETTINGS
from nbmilter.message.document import Site
from nbmilter.message.header import message_header
from nbmilter.progress import silent
from nbmilter.sources.files import read_one
from nbmilter.sources.selection import Taken
from tests.support.daemon import NBMILTER
from tests.support.dovecot_store import dovecot_store

_USERS = 100
_PER_USER = 25
"""This shortens the first run. The second lists every message, whether learned or not."""
_OWN_WRITERS = 10
_RECEIVED_LESSONS = (200, 1000)
_SPLITS = 5
_WRITERS_FIELD = re.compile(
    rb"^(?:from|to|cc|subject|date|message-id|in-reply-to|references|user-agent|x-mailer"
    rb"|mime-version|content-[\w-]+):.*\n(?:[ \t].*\n)*",
    re.IGNORECASE | re.MULTILINE,
)


@benchmark_command
@click.option("--only", type=click.Choice(["nightly", "sent"]), help="Run this part alone.")
@click.option("--messages", type=click.IntRange(_USERS), default=100_000, show_default=True)
def main(corpora: list[Corpus], only: str | None, messages: int) -> None:
    """Time `learn` on a server filled from the first INDEX; try sent mail as ham on each."""
    report.print_hardware()
    if only != "sent":
        _time_nights(corpora[0], messages)
    if only != "nightly":
        header = ["", "(1−AUC)%", "Ham tagged", "Spam tagged"]
        rows = [row for corpus in corpora for row in _try_sent_mail(corpus)]
        report.print_table("Without sent mail → with it", header, rows)


def _time_nights(corpus: Corpus, messages: int) -> None:
    users = [f"user{number}@example.org" for number in range(_USERS)]
    with dovecot_store({user: [] for user in users}) as dovecot:
        _fill(dovecot.home / "example.org", corpus, messages)
        ways = {
            "--mailboxes": f"{dovecot.home}/%d/%n/Maildir",
            "--doveadm": "*",
        }
        rows = []
        for option, value in ways.items():
            with tempfile.TemporaryDirectory() as folder:
                config = Path(folder) / "nbmilter.yaml"
                config.write_text("state_dir: state\n")
                command = [*NBMILTER, "learn", "-c", config, option, value]
                command += ["--dovecot-config", dovecot.config, "--per-user", str(_PER_USER)]
                rows.append([f"`{option}`", *(_timed(command) for _ in range(2))])
    title = f"{messages:,} messages of {_USERS} users"
    report.print_table(title, ["", "First run", "Second run"], rows)


def _fill(domain: Path, corpus: Corpus, messages: int) -> None:
    """The corpus over and over. Dovecot changes no message, so the copies can be hard links."""
    originals = domain.with_name("originals")
    originals.mkdir()
    for number, entry in enumerate(corpus.entries):
        (originals / str(number)).write_bytes(read_one(str(entry.path)).raw)
    endless = itertools.cycle(enumerate(corpus.entries))
    for count, (number, entry) in zip(range(messages), endless, strict=False):
        maildir = domain / f"user{count * _USERS // messages}" / "Maildir"
        folder = maildir / ".Junk" if entry.is_spam else maildir
        for part in ("cur", "new", "tmp") if not (folder / "cur").is_dir() else ():
            (folder / part).mkdir(parents=True, exist_ok=True)
        (folder / "cur" / f"{1_700_000_000 + count}.M1.host:2,S").hardlink_to(
            originals / str(number)
        )
    subprocess.run(["chown", "-R", "nobody:nogroup", domain], check=True)


def _timed(command: list[str | Path]) -> str:
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return f"{time.perf_counter() - start:.1f} s"


def _try_sent_mail(corpus: Corpus) -> list[list[str]]:
    """No public corpus has Sent folders. The most frequent writers of ham stand in for the users.

    Their mail, cut down to the fields that a mail program writes, is the sent mail. The rest of the
    corpus is received mail, of which a random part is taught and the remainder tested.
    """
    mail = [Taken(str(e.path), read_one(str(e.path)).raw, e.is_spam) for e in corpus.entries]
    people = [each for each in mail if not each.is_spam and _field(each, b"in-reply-to")]
    own = dict(Counter(map(_writer, people)).most_common(_OWN_WRITERS))
    if not own:
        return []
    is_own = [not each.is_spam and _writer(each) in own for each in mail]
    sent = samples.load_taken(map(_as_sent, itertools.compress(mail, is_own)), Site(), silent)
    others = (each for each, by_us in zip(mail, is_own, strict=True) if not by_us)
    received = samples.load_taken(others, Site(), silent)
    rows = []
    for size in _RECEIVED_LESSONS:
        without, with_sent = [], []
        for seed in range(_SPLITS):
            training, tests = samples.split(received, size, seed)
            share = sent[:: max(1, len(sent) * 4 // size)]  # About one lesson in five.
            without.append(_figures(training, tests))
            with_sent.append(_figures([*training, *share], tests))
        means = [map(fmean, zip(*runs, strict=True)) for runs in (without, with_sent)]
        cells = [
            f"{before:{form}} → {after:{form}}"
            for before, after, form in zip(*means, (".3f", ".2%", ".1%"), strict=True)
        ]
        rows.append([f"{corpus.name}, {size:,} lessons", *cells])
    return rows


def _field(message: Taken, name: bytes) -> str:
    return message_header(message.raw).get(name).decode("latin-1")


def _writer(message: Taken) -> str:
    return parseaddr(_field(message, b"from"))[1].lower()


def _as_sent(message: Taken) -> Taken:
    header = message_header(message.raw)
    fields = b"".join(_WRITERS_FIELD.findall(header.block))
    return message._replace(raw=fields + b"\n" + message.raw[header.body_start :])


def _figures(training: list[Sample], tests: list[Sample]) -> tuple[float, float, float]:
    run = protocols.holdout(DEFAULT_SETTINGS, training, tests, silent)
    tagged = measures.confusion(run.is_spam, run.log_odds, 0.9)
    error = measures.ranking_error(run.is_spam, run.log_odds)
    return error, tagged.false_positive_rate, tagged.recall


if __name__ == "__main__":
    main()
