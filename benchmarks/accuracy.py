"""Online accuracy beside the peers: from an empty model, score each message, then learn it."""

import math
import subprocess
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks import report
from benchmarks.corpus import Corpus
from benchmarks.machine import scratch
from benchmarks.peers import bogofilter, rspamd, spamassassin
from nbmilter.config.schema import Thresholds
from nbmilter.evaluation.measures import ranking_error, spam_caught
from tests.support.daemon import NBMILTER

PEERS = {"bogofilter": bogofilter, "SpamAssassin": spamassassin, "rspamd": rspamd}
_WARM_UP = 1000
_SURE = 0.99


def run(corpora: list[Corpus], peer_scores_folder: Path | None) -> None:
    errors, caught, thresholds = {}, {}, {}
    with scratch() as folder:
        kept_in = peer_scores_folder or folder
        kept_in.mkdir(parents=True, exist_ok=True)
        for corpus in corpora:
            is_spam = np.array([entry.is_spam for entry in corpus.entries])
            ours = _our_scores(corpus, folder)
            theirs = {
                f"{name} {peer.version()}": _peer_scores(name, peer, corpus, kept_in)
                for name, peer in PEERS.items()
            }
            everyone = {"nbmilter": ours, **theirs}
            error = {name: ranking_error(is_spam, scores) for name, scores in everyone.items()}
            best_peer = min(error[name] for name in theirs)
            errors[corpus.name] = {name: f"{value:.3f}" for name, value in error.items()}
            errors[corpus.name]["nbmilter ÷ best peer"] = (
                f"{error['nbmilter'] / best_peer:.2f}" if best_peer else "-"
            )
            caught[corpus.name] = {
                name: f"{spam_caught(is_spam, scores, 0.001):.1%}"
                for name, scores in everyone.items()
            }
            thresholds[corpus.name] = _at_thresholds(is_spam, ours)
    report.print_columns("Ranking error", "(1−AUC)%, lower is better", errors)
    report.print_columns("Spam caught at 0.1% false positives", "Filter", caught)
    report.print_columns(
        f"nbmilter's thresholds, after the first {_WARM_UP:,} messages", "Measure", thresholds
    )


def _at_thresholds(is_spam: np.ndarray, log_odds: np.ndarray) -> dict[str, str]:
    is_spam, log_odds = is_spam[_WARM_UP:], log_odds[_WARM_UP:]
    tag = Thresholds().tag
    tagged, sure = (log_odds >= math.log(p / (1 - p)) for p in (tag, _SURE))
    return {
        f"Ham tagged at the default of {tag}": _share(tagged[~is_spam]),
        f"Spam tagged at the default of {tag}": _share(tagged[is_spam]),
        f"Ham among messages scored {_SURE} or more": _share(~is_spam[sure]),
    }


def _share(flags: np.ndarray) -> str:
    return f"{flags.sum():,} of {len(flags):,} ({flags.mean():.2%})" if len(flags) else "-"


def _our_scores(corpus: Corpus, folder: Path) -> np.ndarray:
    report.progress(f"accuracy: nbmilter on {corpus.name}")
    defaults, scores = folder / "defaults.yaml", folder / "scores"
    defaults.write_text(f"state_dir: {folder}/state\n")
    command = [*NBMILTER, "eval", "online", corpus.index, "--scores", scores, "-c", defaults]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return _read_scores(scores)


def _peer_scores(name: str, peer: ModuleType, corpus: Corpus, kept_in: Path) -> np.ndarray:
    """From an earlier run, if the peer's version and the corpus are the same."""
    path = kept_in / f"{corpus.name}-{corpus.fingerprint()}-{name}-{peer.version()}.txt"
    if not path.exists():
        report.progress(f"accuracy: {name} on {corpus.name}")
        rows = zip(corpus.entries, peer.online_scores(corpus.entries), strict=True)
        unfinished = path.with_suffix(".part")
        unfinished.write_text("".join(f"{entry.label} {score!r}\n" for entry, score in rows))
        unfinished.replace(path)
    return _read_scores(path)


def _read_scores(path: Path) -> np.ndarray:
    return np.array([float(line.split()[1]) for line in path.read_text().splitlines()])
