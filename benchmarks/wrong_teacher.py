"""`python -m benchmarks.wrong_teacher INDEX...`: the harm that one teacher's wrong lessons do."""

import numpy as np

from benchmarks import report, workload
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus, Entry
from benchmarks.site_filters import OurDaemon, our_daemon

_RIGHT = 3000
_LOOKS_AFTER = (1, 2, 3, 5, 10, 20, 50, 100)
_MOST_WATCHED = 400


def _worst_change(site: OurDaemon, mail: list[Entry]) -> str:
    """In the share tagged of the other mail of that class, at any look or after a re-weighting."""
    wrong, watched = mail[: _LOOKS_AFTER[-1]], mail[_LOOKS_AFTER[-1] :][:_MOST_WATCHED]
    if not watched:
        return "-"

    def tagged() -> float:
        return float(np.mean([is_tagged for _, is_tagged in site.judge(watched)]))

    before, seen = tagged(), []
    for count, entry in enumerate(wrong, start=1):
        site.report(Entry(entry.path, not entry.is_spam), "vandal@example.org")
        if count in _LOOKS_AFTER:
            seen.append(tagged())
    site.daemon.run("model", "rebuild")
    seen.append(tagged())
    site.daemon.run("model", "rollback", 1)
    worst = min(seen) if mail[0].is_spam else max(seen)
    return f"{100 * (worst - before):+.2f}"


@benchmark_command
def main(corpora: list[Corpus]) -> None:
    """Teach 3,000 right lessons of each TREC INDEX, then 100 wrong ones through the daemon."""
    columns = {}
    for corpus in corpora:
        report.progress(f"wrong teacher: {corpus.name}")
        mail = workload.distinct_and_shuffled(corpus.entries)
        with our_daemon() as site:
            site.teach_as_admin(mail[:_RIGHT])
            columns[corpus.name] = {
                title: _worst_change(site, [e for e in mail[_RIGHT:] if e.is_spam == is_spam])
                for title, is_spam in (
                    ("Ham filed as spam: other ham tagged", False),
                    ("Spam filed as ham: other spam tagged", True),
                )
            }
    report.print_columns("100 wrong lessons", "Worst change, in points", columns)


if __name__ == "__main__":
    main()
