"""Each filter as a site meets it: taught by an admin, judging mail, and corrected by users."""

import contextlib
import functools
import itertools
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import yaml
from click.testing import CliRunner, Result

from benchmarks.corpus import Entry, write_index
from benchmarks.machine import scratch
from benchmarks.peers import rspamd
from benchmarks.peers.bogofilter import Bogofilter
from nbmilter import Filter
from nbmilter.cli import nbmilter
from nbmilter.learning.automatic import OverruledSenders, automatic_vote, record_automatic
from nbmilter.learning.teaching import Submission, record_corrections
from nbmilter.policy import Envelope
from nbmilter.scanner import Scan, Scanner
from nbmilter.scoring.model import ServedModel
from nbmilter.store.journal import Author, Journal
from tests.support.daemon import Daemon, wait_until
from tests.support.smtp import connect

Judgement = tuple[float, bool]
"""A score, and whether the filter's own default threshold tags it."""

_BOGOFILTER_HAM, _BOGOFILTER_SPAM = 0.45, 0.99
_RSPAMD_TAG = 4
_MODEL_METRIC = re.compile(r"^nbmilter_model_(version|messages)(?:{.*})? (\S+)$", re.MULTILINE)
_SELF_TEACHING_SECONDS = 1.2


class SiteFilter(Protocol):
    def teach_as_admin(self, entries: list[Entry]) -> None: ...

    def judge(self, entries: list[Entry], users: Sequence[str] = ()) -> list[Judgement]: ...

    def report(self, entry: Entry, user: str) -> None: ...


class OurDaemon:
    """The real daemon, through the protocol that spamc speaks."""

    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon

    def teach_as_admin(self, entries: list[Entry]) -> None:
        self.daemon.run("learn", "--corpus", write_index(self.daemon.folder / "index", entries))

    def judge(self, entries: list[Entry], users: Sequence[str] = ()) -> list[Judgement]:
        self.wait_until_live()
        answers = [
            self._ask("CHECK", entry.path, f"User: {user}\r\n" if user else "")
            for entry, user in itertools.zip_longest(entries, users)
        ]
        if self.daemon.settings["learning"]["auto"]:
            time.sleep(_SELF_TEACHING_SECONDS)
        found = [re.search(r"Spam: (\w+) ; (\S+) /", answer) for answer in answers]
        return [(float(each[2]), each[1] == "True") for each in found]

    def report(self, entry: Entry, user: str) -> None:
        fields = f"Message-class: {entry.label}\r\nSet: local\r\nUser: {user}\r\n"
        self._ask("TELL", entry.path, fields)

    def learn_mailboxes(self, pattern: str) -> None:
        self.daemon.run("learn", "--mailboxes", pattern, check=False)  # The gate may refuse.

    def wait_until_live(self) -> None:
        def is_live() -> bool:
            with Journal(self.daemon.state_dir) as journal:
                wanted = journal.head().version, sum(journal.counts())
            # Parsing the whole page at each try would take more CPU than the daemon's work.
            samples = _MODEL_METRIC.findall(self.daemon.get("/metrics"))
            return wanted == tuple(
                sum(float(value) for name, value in samples if name == each)
                for each in ("version", "messages")
            )

        wait_until(is_live, "the lessons to go live", seconds=300)

    def _ask(self, command: str, path: Path, fields: str = "") -> str:
        raw = path.read_bytes()
        head = f"{command} SPAMC/1.5\r\n{fields}Content-length: {len(raw)}\r\n\r\n"
        with connect(self.daemon.ports["spamd"]) as client, client.makefile("rb") as reader:
            client.sendall(head.encode() + raw)
            answer = reader.read().decode()
        if "EX_OK" not in answer:
            raise RuntimeError(f"the daemon answered {command} with {answer!r}")
        return answer


class OurLibrary:
    """The same scoring and learning in this process, and several times as quick."""

    def __init__(self, config_path: Path, site: Filter) -> None:
        self._config_path = config_path
        self._site = site
        self._overruled = OverruledSenders()

    def teach_as_admin(self, entries: list[Entry]) -> None:
        index = write_index(self._config_path.with_name("index"), entries)
        if (result := self._learn("--corpus", index)).exit_code:
            raise RuntimeError(result.output)

    def judge(self, entries: list[Entry], users: Sequence[str] = ()) -> list[Judgement]:
        with self._site.builder() as builder:
            self._overruled.consider(builder.journal)
            builder.update()
        verdicts, lessons = [], []
        with self._site.scanner() as scanner:
            for entry, user in itertools.zip_longest(entries, users):
                envelope = Envelope(recipients=(user,) if user else (), user=user)
                scan = scanner.scan(entry.path.read_bytes(), envelope)
                self.observe(entry, scan)
                verdicts.append((scan.verdict.score, scan.verdict.category == "spam"))
                lessons.append(automatic_vote(scanner.config, scan, envelope))
        if any(lessons):
            with self._site.builder() as builder:
                record_automatic(builder.journal, list(filter(None, lessons)))
                builder.update()
        return verdicts

    def observe(self, entry: Entry, scan: Scan) -> None:
        """For a benchmark that wants more than the verdict."""

    def report(self, entry: Entry, user: str) -> None:
        """As in the daemon, the vote is recorded at once, and the model catches up later."""
        given = [Submission(entry.path.read_bytes(), entry.is_spam)]
        with self._site.builder() as builder:
            scanner = Scanner(builder.config, ServedModel(builder.held()))
            record_corrections(
                builder.journal, scanner, given, Author("python", user, is_user=True)
            )

    def learn_mailboxes(self, pattern: str) -> None:
        self._learn("--mailboxes", pattern)

    def _learn(self, *arguments: str | Path) -> Result:
        words = ["learn", *map(str, arguments), "-c", str(self._config_path)]
        return CliRunner().invoke(nbmilter, words, catch_exceptions=False)


class _Bogofilter:
    """With `teaches_itself`, as `bogofilter -u`, and a report first takes back what that taught."""

    def __init__(self, folder: Path, teaches_itself: bool) -> None:
        self._filter = Bogofilter(folder)
        self._teaches_itself = teaches_itself
        self._self_taught: dict[Path, Entry] = {}

    def teach_as_admin(self, entries: list[Entry]) -> None:
        self._filter.learn(entries)

    def judge(self, entries: list[Entry], users: Sequence[str] = ()) -> list[Judgement]:
        paths = [entry.path for entry in entries]
        scores = self._filter.scores(paths)
        if self._teaches_itself:
            self._self_taught = {
                path: Entry(path, score >= _BOGOFILTER_SPAM)
                for path, score in zip(paths, scores, strict=True)
                if not _BOGOFILTER_HAM < score < _BOGOFILTER_SPAM
            }
            self._filter.learn(list(self._self_taught.values()))
        return [(score, score >= _BOGOFILTER_SPAM) for score in scores]

    def report(self, entry: Entry, user: str) -> None:
        if taught := self._self_taught.get(entry.path):
            self._filter.unlearn(taught)
        self._filter.learn([entry])


class _Rspamd:
    def __init__(self, server: rspamd.Rspamd) -> None:
        self._server = server

    def teach_as_admin(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._server.learn(entry)

    def judge(self, entries: list[Entry], users: Sequence[str] = ()) -> list[Judgement]:
        scores = [self._server.score(entry.path.read_bytes()) for entry in entries]
        return [(score, score >= _RSPAMD_TAG) for score in scores]

    def report(self, entry: Entry, user: str) -> None:
        self._server.learn(entry)


@contextlib.contextmanager
def our_daemon(
    teaches_itself: bool = False, workers: int = 1, **settings: object
) -> Iterator[OurDaemon]:
    settings |= {"spamd": {"allow_learn": True}, "learning": {"auto": teaches_itself}}
    with scratch() as folder, Daemon(folder, workers=workers, **settings) as daemon:
        yield OurDaemon(daemon)


@contextlib.contextmanager
def our_library(teaches_itself: bool = False, **settings: object) -> Iterator[OurLibrary]:
    with scratch(in_memory=True) as folder:
        settings |= {"state_dir": str(folder / "state"), "learning": {"auto": teaches_itself}}
        (path := folder / "nbmilter.yaml").write_text(yaml.safe_dump(settings))
        with Filter.open(path) as site:
            yield OurLibrary(path, site)


@contextlib.contextmanager
def _bogofilter(teaches_itself: bool = False) -> Iterator[SiteFilter]:
    with scratch(in_memory=True) as folder:
        yield _Bogofilter(folder, teaches_itself)


@contextlib.contextmanager
def _rspamd() -> Iterator[SiteFilter]:
    with rspamd.running() as server:
        yield _Rspamd(server)


PEERS = {
    "bogofilter": _bogofilter,
    "bogofilter -u": functools.partial(_bogofilter, teaches_itself=True),
    "rspamd": _rspamd,
}
IN_PROCESS = {
    "nbmilter": our_library,
    "nbmilter, self-teaching": functools.partial(our_library, teaches_itself=True),
}
FILTERS = {
    "nbmilter": our_daemon,
    "nbmilter, self-teaching": functools.partial(our_daemon, teaches_itself=True),
    **PEERS,
}
