"""From a message's content and all other evidence to one score.

Each step yields findings, which have one of three strengths:

- A **sign** shifts the score, and all signs together only by `most_signs`. So they neither tag
  sure ham nor clear sure spam. One that is a warning also makes the message at least unsure.
- **Proof** overrules the content, and takes the score just past a threshold.
- An **order** decides.

Of two proofs or two orders, that of the later step wins. A user's rescue overturns every sign and
proof against its sender. Without one, mail under a warning gains nothing from those in its favour.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nbmilter.classifiers.protocol import Assessment, Evidence
from nbmilter.config.schema import Thresholds
from nbmilter.scoring import copies, correspondence, history, identity, orders, publishers, taste
from nbmilter.scoring.case import Case, Finding, Step
from nbmilter.scoring.parameters import PARAMETERS

STEPS: tuple[Step, ...] = (
    history.of_sender,
    history.of_thread,
    publishers.publisher,
    identity.forgery,
    identity.lookalike,
    identity.borrowed_name,
    identity.replies_elsewhere,
    correspondence.with_sender,
    copies.of_reported_mail,
    taste.moves,
    orders.sites_lesson,
    orders.users_choice,
    orders.users_vote,
)


class Score(NamedTuple):
    log_odds: float
    """The content's, plus the weights of `shifts`."""
    content: Assessment
    shifts: list[Evidence]
    findings: Sequence[Finding]
    """As the steps gave them, with any that were overturned."""

    def evidence(self, limit: int) -> list[Evidence]:
        """Strongest first. The content's phrases get the room that the findings leave."""
        room = limit - len(self.shifts)
        pieces = self.shifts + (self.content.evidence(room) if room > 0 else [])
        return sorted(pieces, key=lambda piece: -abs(piece.weight))[:limit]

    @property
    def to_withhold(self) -> float:
        """Only the content, or the site's lesson on this very message, may withhold it."""
        is_taught = any(each.name == orders.LESSON and each.weight > 0 for each in self.findings)
        return max(self.content.log_odds, PARAMETERS.order) if is_taught else self.content.log_odds

    @property
    def is_personal(self) -> bool:
        """Whether the recipient's own votes had a say."""
        return any(each.name in (taste.MOVE, orders.CHOICE, orders.VOTE) for each in self.findings)


def score(case: Case, content: Assessment, thresholds: Thresholds) -> Score:
    return weigh([finding for step in STEPS for finding in step(case)], content, thresholds)


def weigh(findings: Sequence[Finding], content: Assessment, thresholds: Thresholds) -> Score:
    if not findings:
        return Score(content.log_odds, content, [], findings)
    log_odds, shifts, standing = content.log_odds, [], _standing(findings)

    def move_to(target: float, name: str, sentence: str) -> None:
        nonlocal log_odds
        shifts.append(Evidence(name, sentence, target - log_odds))
        log_odds = target

    signs = [each for each in standing if each.strength == "sign"]
    for each in signs:
        move_to(log_odds + each.weight, each.name, each.sentence)
    if abs(total := log_odds - content.log_odds) > PARAMETERS.most_signs:
        bounded = content.log_odds + math.copysign(PARAMETERS.most_signs, total)
        move_to(bounded, "limit", "all signs together count for less than their sum")

    tag = _log_odds_of(thresholds.tag)
    unsure = min(0.0, tag) if thresholds.unsure is None else _log_odds_of(thresholds.unsure)
    ham, spam = unsure - PARAMETERS.past_threshold, tag + PARAMETERS.past_threshold
    doubtful = min((unsure + tag) / 2, tag - PARAMETERS.past_threshold)
    if log_odds < doubtful and any(each.is_warning for each in signs):
        move_to(doubtful, "warning", "mail whose sender may be false is at least unsure")

    reach = {
        "proof": (ham, spam),
        "order": (min(ham, -PARAMETERS.order), max(spam, PARAMETERS.order)),
    }
    for strength, (as_ham, as_spam) in reach.items():
        for each in standing:
            if each.strength == strength:
                target = max(log_odds, as_spam) if each.weight > 0 else min(log_odds, as_ham)
                move_to(target, each.name, each.sentence)
    return Score(log_odds, content, shifts, findings)


def _standing(findings: Sequence[Finding]) -> Sequence[Finding]:
    if any(each.name == taste.MOVE and each.weight < 0 for each in findings):
        return [each for each in findings if each.weight < 0 or each.strength == "order"]
    if any(each.is_warning for each in findings):
        return [each for each in findings if each.weight > 0 or each.strength == "order"]
    return findings


def _log_odds_of(threshold: float) -> float:
    """So far short of 1 that no proof or order reaches a threshold of 1."""
    threshold = min(max(threshold, 1e-15), 1 - 1e-15)
    return math.log(threshold / (1 - threshold))
