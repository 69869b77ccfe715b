"""Each mailbox's verdict, under its own policy and that of the alias by which the mail came.

The milter and the proxy see `sales@`, and LMTP sees the mailboxes behind it. The seal carries the
first list to LMTP, but Postfix does not say which address led to which mailbox. So a mailbox that
was not addressed itself may be behind any of them, and gets the mildest verdict that they give.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable

from nbmilter.config.schema import Config
from nbmilter.policy import Verdict, user_key
from nbmilter.policy.verdict import MILDEST_FIRST


def minds_aliases(config: Config) -> bool:
    """Whether any policy depends on the recipient, so that LMTP needs an alias's name."""
    listed = config.policy.allow.recipients or config.policy.block.recipients
    return bool(config.recipients or listed) or "recipient" in config.rule_fields


def mailbox_verdicts(
    config: Config,
    judge: Callable[[str], Verdict],
    recipients: Iterable[str],
    mailboxes: Iterable[str],
    addressed_to: tuple[str, ...],
) -> dict[str, Verdict]:
    """`judge` gives the verdict for one address alone. `recipients` are all that LMTP was given."""
    verdict_of = functools.cache(judge)
    if not addressed_to:
        return {mailbox: verdict_of(mailbox) for mailbox in mailboxes}
    addressed = {user_key(config, each): each for each in addressed_to}
    here = {user_key(config, each) for each in recipients}
    # If each is a mailbox too, then one of them also passes its mail on.
    aliases = [each for key, each in addressed.items() if key not in here] or addressed_to

    def through(alias: str, mailbox: str) -> Verdict:
        """The alias decides, where its policy makes a difference to this message."""
        own, domain = verdict_of(mailbox), _domain(alias)
        without_policy = verdict_of(f"@{domain}" if domain == _domain(mailbox) else "@")
        is_own = own.rule and not (own.matches and own.matches == without_policy.matches)
        verdict = own if is_own or verdict_of(alias) == without_policy else verdict_of(alias)
        if verdict.matches and verdict.matches[-1].rule.withholds:
            return verdict
        entry = config.recipients.get(alias.lower()) or config.recipients.get(
            user_key(config, alias)
        )
        if verdict.category == "spam" and entry and entry.thresholds.quarantine is None:
            return dataclasses.replace(verdict, action="tag", withheld=None)
        return verdict

    def for_mailbox(mailbox: str) -> Verdict:
        if user_key(config, mailbox) in addressed:
            return verdict_of(mailbox)
        verdicts = (through(alias, mailbox) for alias in aliases)
        return min(verdicts, key=lambda verdict: MILDEST_FIRST.index(verdict.action))

    return {mailbox: for_mailbox(mailbox) for mailbox in mailboxes}


def _domain(address: str) -> str:
    return address.rpartition("@")[2].lower()
