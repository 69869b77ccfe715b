"""`python -m benchmarks.campaign INDEX...`: whether self-teaching entrenches its own mistakes.

In `ordinary_site`, a whole round is scored before its self-taught lessons go live. Here they go
live after every few messages, as at a real site, and the site's own model takes over early.
"""

import statistics
from collections.abc import Sequence

from benchmarks import report
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus, Entry
from benchmarks.ordinary_site import Outcome, trial
from benchmarks.site_filters import Judgement, OurDaemon, our_daemon

_BETWEEN_LESSONS = 50
_MIN_MESSAGES = 30
_SEEDS = (101, 102, 103)


class _Unhurried(OurDaemon):
    def judge(self, entries: list[Entry], users: Sequence[str] = ()) -> list[Judgement]:
        verdicts = []
        for start in range(0, len(entries), _BETWEEN_LESSONS):
            part = slice(start, start + _BETWEEN_LESSONS)
            verdicts += super().judge(entries[part], users[part])
        return verdicts


def _outcome(corpus: Corpus, teaches_itself: bool, seed: int) -> Outcome:
    report.progress(f"campaign: {corpus.name}, seed {seed}")
    with our_daemon(teaches_itself) as site:
        site.daemon.configure(model={"min_messages": _MIN_MESSAGES})
        return trial(_Unhurried(site.daemon), corpus.entries, seed)


@benchmark_command
def main(corpora: list[Corpus]) -> None:
    """Print the means over three seeds for each TREC INDEX."""
    for corpus in corpora:
        rows = []
        for name, teaches_itself in (("Reports alone", False), ("Self-teaching", True)):
            runs = [_outcome(corpus, teaches_itself, seed) for seed in _SEEDS]
            ham, spam, error = map(statistics.fmean, zip(*runs, strict=True))
            rows.append([name, f"{ham:.2%}", f"{spam:.1%}", f"{error:.3f}"])
        report.print_table(corpus.name, ["", "Ham tagged", "Spam tagged", "Error"], rows)


if __name__ == "__main__":
    main()
