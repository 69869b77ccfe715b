"""`python -m benchmarks.ordinary_site INDEX...`: accuracy when careless users do the teaching.

The admin teaches the first 500 messages. Up to 3,500 more arrive in rounds, each for one of 30
users, and is judged for that user. After a round, users report some of the mistakes, and make a
few of their own. Every filter meets the same random draws, and reacts to its own verdicts.
"""

import contextlib
import functools
import json
import random
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from benchmarks import report
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus, Entry
from benchmarks.machine import scratch
from benchmarks.routes import AUTHENTICATION, Routes
from benchmarks.site_filters import FILTERS, IN_PROCESS, PEERS, SiteFilter
from nbmilter.evaluation.measures import ranking_error

_TAUGHT_BY_ADMIN = 500
_DELIVERED = 3500
_ROUND = 250
_USERS = 30
_MISSED_SPAM_REPORTED = 0.5
_TAGGED_HAM_RESCUED = 0.3
_HAM_MISFILED = 0.005
_READ_WHERE_IT_LIES = {
    (False, False): 0.8,
    (True, False): 0.2,
    (True, True): 0.1,
    (False, True): 0.1,
}
"""Of the mail that its user does not move, by whether it is spam and whether it is tagged."""
_TAG = b"X-Spam-Flag: YES\nX-Spam-Status: Yes, score=9.0 required=5.0\n"


class Outcome(NamedTuple):
    ham_tagged: float
    spam_tagged: float
    ranking_error: float


def reaction(is_spam: bool, is_tagged: bool, draw: float) -> bool | None:
    """The label that the user gives a message, if any."""
    if is_tagged:
        return False if not is_spam and draw < _TAGGED_HAM_RESCUED else None
    return True if draw < (_MISSED_SPAM_REPORTED if is_spam else _HAM_MISFILED) else None


def trial(
    site_filter: SiteFilter, entries: list[Entry], seed: int, mailboxes: Path | None = None
) -> Outcome:
    """With `mailboxes`, read mail is kept there, and learned after each round."""
    chance, reading = random.Random(seed), random.Random(f"reading {seed}")
    site_filter.teach_as_admin(entries[:_TAUGHT_BY_ADMIN])
    delivered = entries[_TAUGHT_BY_ADMIN : _TAUGHT_BY_ADMIN + _DELIVERED]
    verdicts = []
    for start in range(0, len(delivered), _ROUND):
        mail = delivered[start : start + _ROUND]
        draws = [(f"user{chance.randrange(_USERS)}@example.org", chance.random()) for _ in mail]
        judged = site_filter.judge(mail, [user for user, _ in draws])
        for entry, (user, draw), (_, is_tagged) in zip(mail, draws, judged, strict=True):
            is_read = reading.random() < _READ_WHERE_IT_LIES[entry.is_spam, is_tagged]
            if (label := reaction(entry.is_spam, is_tagged, draw)) is not None:
                site_filter.report(Entry(entry.path, label), user)
            elif mailboxes and is_read:
                _keep(mailboxes / user, entry, is_tagged)
        if mailboxes:
            site_filter.learn_mailboxes(f"{mailboxes}/%u")
        verdicts += judged
    is_spam = np.array([entry.is_spam for entry in delivered])
    scores, is_tagged = map(np.array, zip(*verdicts, strict=True))
    return Outcome(
        is_tagged[~is_spam].mean(), is_tagged[is_spam].mean(), ranking_error(is_spam, scores)
    )


def _keep(maildir: Path, entry: Entry, is_tagged: bool) -> None:
    for name in ("cur", "new", ".Junk/cur", ".Junk/new"):
        (maildir / name).mkdir(parents=True, exist_ok=True)
    raw = entry.path.read_bytes()
    raw = raw.partition(b"\n")[2] if raw.startswith(b"From ") else raw
    folder = maildir / (".Junk/cur" if is_tagged else "cur")
    (folder / f"{entry.path.name}:2,S").write_bytes(_TAG * is_tagged + raw)


class Site(NamedTuple):
    """What the trial's site has besides its users."""

    shuffled: tuple[str, ...] = ()
    routes: Routes = Routes()
    nightly: bool = False

    @property
    def settings(self) -> dict[str, object]:
        return {"authentication": AUTHENTICATION} if self.routes.verifier else {}

    def _entries(self, corpus: Corpus, seed: int) -> list[Entry]:
        entries = list(corpus.entries)
        if corpus.name in self.shuffled:
            random.Random(seed).shuffle(entries)
        return entries[: _TAUGHT_BY_ADMIN + _DELIVERED]

    def ham_delivered(self, corpus: Corpus, seed: int) -> int:
        return sum(not entry.is_spam for entry in self._entries(corpus, seed)[_TAUGHT_BY_ADMIN:])

    @contextlib.contextmanager
    def mail(self, corpus: Corpus, seed: int) -> Iterator[tuple[list[Entry], Path | None]]:
        """The messages in order, and the folder for mailboxes."""
        with scratch(in_memory=True) as folder:
            entries = self.routes.applied(self._entries(corpus, seed), folder, seed)
            yield entries, folder / "mailboxes" if self.nightly else None


def site_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets a `site` and its `seeds`."""

    @click.option("--shuffle", multiple=True, metavar="NAME", help="Shuffle this corpus.")
    @click.option("--seed", "seeds", type=int, multiple=True, default=(101, 102, 103))
    @click.option("--verifier", is_flag=True, help="Add results of SPF, DKIM and DMARC.")
    @click.option("--forwarded", is_flag=True, help="Send some mail through a forwarder.")
    @click.option("--forged", is_flag=True, help="Give some spam the From of known senders.")
    @click.option("--nightly", is_flag=True, help="Learn read mail after each round.")
    @functools.wraps(command)
    def with_site(corpora: list[Corpus], shuffle: tuple[str, ...], **options: Any) -> None:
        routes = Routes(*map(options.pop, Routes._fields))
        command(corpora, site=Site(shuffle, routes, options.pop("nightly")), **options)

    return with_site


def _peers_outcome(name: str, corpus: Corpus, site: Site, seed: int, kept: Path | None) -> Outcome:
    routes = "".join(f"-{each}" for each in Routes._fields if getattr(site.routes, each))
    trial_name = f"{corpus.name in site.shuffled}-{seed}{routes}"
    path = kept and kept / f"{name}-{corpus.fingerprint()}-{trial_name}.json"
    if path and path.exists():
        return Outcome(*json.loads(path.read_text()))
    with site.mail(corpus, seed) as (entries, _), PEERS[name]() as site_filter:
        outcome = trial(site_filter, entries, seed)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(outcome))
    return outcome


@benchmark_command
@site_options
@click.option("--only", type=click.Choice(FILTERS), multiple=True, help="Run this filter.")
@click.option("--in-process", is_flag=True, help="Run nbmilter without its daemon, for tuning.")
@click.option(
    "--peer-scores",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the peers' results in this folder, and reuse those that are there.",
)
def main(
    corpora: list[Corpus],
    site: Site,
    seeds: tuple[int, ...],
    only: tuple[str, ...],
    in_process: bool,
    peer_scores: Path | None,
) -> None:
    """Run the ordinary-site trial on each TREC INDEX, and print the means over the seeds."""
    names = only or (IN_PROCESS if in_process or site.nightly else FILTERS)
    if site.nightly and set(names) & set(PEERS):
        raise click.UsageError("the peers have no nightly learning")

    def outcome(name: str, corpus: Corpus, seed: int) -> Outcome:
        report.progress(f"ordinary site: {name} on {corpus.name}, seed {seed}")
        if name in PEERS:
            return _peers_outcome(name, corpus, site, seed, peer_scores)
        ours = (IN_PROCESS if in_process else FILTERS)[name](**site.settings)
        with site.mail(corpus, seed) as (entries, mailboxes), ours as site_filter:
            return trial(site_filter, entries, seed, mailboxes)

    runs = {
        corpus.name: {name: [outcome(name, corpus, seed) for seed in seeds] for name in names}
        for corpus in corpora
    }
    titles = {"Ham tagged": ".2%", "Spam tagged": ".1%", "(1−AUC)%": ".3f"}
    for number, (title, style) in enumerate(titles.items()):
        columns = {
            corpus: {
                name: format(statistics.fmean(each[number] for each in outcomes), style)
                for name, outcomes in by_filter.items()
            }
            for corpus, by_filter in runs.items()
        }
        report.print_columns(title, title, columns)
    ham = [site.ham_delivered(corpus, seed) for corpus in corpora for seed in seeds]
    for name in names:
        shares = [each.ham_tagged for by_filter in runs.values() for each in by_filter[name]]
        tagged = round(np.dot(shares, ham))
        print(f"In all, {name} tagged {tagged:,} of {sum(ham):,} ham: {tagged / sum(ham):.3%}.")


if __name__ == "__main__":
    main()
