"""Notices: one message that tells a recipient of their newly held mail.

A notice is due if mail that it would report was held before the latest moment of the recipient's
schedule. What was reported is on disk, so neither a restart nor a fault repeats or skips one. Only
if the next hop takes a notice and never says so is it sent again.
"""

import contextlib
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from email import policy
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from typing import Literal, NamedTuple

from nbmilter.config.schema import Config
from nbmilter.console.rendering import counted, templates
from nbmilter.console.rescans import Rescanner
from nbmilter.errors import UserError
from nbmilter.frontends.release import RecipientRefused, Unanswered
from nbmilter.message.addresses import domain_of
from nbmilter.message.filter_traces import NOTICE_FIELD
from nbmilter.operations.quarantine import held_mail, quarantine_of, send_sealed
from nbmilter.policy import Envelope, is_own_address, trapped, user_key
from nbmilter.policy.lists import entries_for
from nbmilter.policy.verdict import probability_of
from nbmilter.scanner import Scan
from nbmilter.store.files import locked
from nbmilter.store.notices import LINK_DAYS, Mention, Notices
from nbmilter.store.quarantine import Held, StoredEnvelope

SURE = 0.9999
"""Mail with this probability of spam is only counted."""
_MOST_LISTED = 30
"""In the message itself. Its link shows all."""
_HOUR_OF_DAY = 7


class Rescored(NamedTuple):
    """A held message, with its score for one recipient by all that the site has learned since."""

    held: Held
    log_odds: float
    is_sure: bool
    looks_good: bool


class Sending(NamedTuple):
    recipient: str
    result: Literal["sent", "only_spam", "not_ours", "refused", "failed"]
    """Only one that has `failed` is tried again."""
    listed: int = 0
    counted: int = 0
    problem: str = ""

    def describe(self) -> str:
        what = {
            "sent": f"listed {self.listed}, and counted {self.counted} as sure spam",
            "only_spam": "no notice, as all is sure spam",
            "not_ours": "no notice, as the domain is not in authentication.own_domains",
            "refused": f"no notice, as the address was refused: {self.problem}",
            "failed": f"not sent yet: {self.problem}",
        }
        return f"{self.recipient}: {what[self.result]}"


def are_possible(config: Config) -> bool:
    return bool(config.console.listen and config.console.url)


def sender_of(config: Config) -> str:
    domains = (config.users.default_domain, *config.authentication.own_domains, *config.own_hosts)
    domain = next(filter(None, domains), "localhost")
    return config.quarantine.notices_from or f"postmaster@{domain}"


def schedule_of(config: Config, recipient: str) -> str | None:
    own = [
        choice
        for entry in entries_for(config, recipient)
        for choice in (entry.quarantine.notices, entry.notices)
    ]
    return next((each for each in (*own, config.quarantine.notices) if each != "auto"), "daily")


def latest_moment(schedule: str, now: float) -> float:
    """On the hour, each morning, or on Monday morning, in the server's time."""
    hour = datetime.fromtimestamp(now).replace(minute=0, second=0, microsecond=0)
    if schedule == "hourly":
        return hour.timestamp()
    morning = hour.replace(hour=_HOUR_OF_DAY) - timedelta(days=hour.hour < _HOUR_OF_DAY)
    return (morning - timedelta(days=morning.weekday() * (schedule == "weekly"))).timestamp()


def is_ours(config: Config, recipient: str, envelope: StoredEnvelope) -> bool:
    """Held mail may have been on its way out, and a stranger must never get a notice."""
    is_in_senders_domain = domain_of(user_key(config, recipient)) == domain_of(sender_of(config))
    # Never more than the quarantine shows a user, or the notice's link would open nothing.
    may_be_outbound = envelope.is_outbound or not is_in_senders_domain
    return envelope.is_for_mailbox or is_own_address(config, recipient, is_outbound=may_be_outbound)


def send_notices(
    config: Config, *, is_asked: bool = False, lists_all: bool = False
) -> Iterator[Sending]:
    """Those that are due or, if the admin asks, all. Nothing is half done between two results."""
    if not are_possible(config):
        raise UserError("notices link to the console; run `nbmilter setup console --url URL`")
    with locked(config.state_dir / "notices.lock"), Notices(config.state_dir) as store:
        mentions, now, rescanner = store.mentions(), time.time(), Rescanner(config)
        by_recipient, strangers = _by_recipient(config)
        yield from (Sending(each, "not_ours") for each in strangers)
        for recipient, messages in by_recipient.items():
            told = {each.id: mentions.get((each.id, recipient)) for each in messages}
            wanted = (None, "none", "counted") if lists_all else (None,)
            news = [each for each in messages if told[each.id] in wanted]
            schedule = schedule_of(config, recipient)
            if schedule and news and (is_asked or _is_due(news, schedule, now)):
                uncounted = [name for name, mention in told.items() if mention == "none"]
                items = list(_scored_again(rescanner, news, recipient))
                yield _notify(config, store, recipient, items, uncounted, lists_all)
        still_held = {each.id for each in quarantine_of(config).held()[0]}
        store.prune(still_held.__contains__)


def _is_due(news: Sequence[Held], schedule: str, now: float) -> bool:
    """Mail from the future was held while the clock ran fast, and must not wait for that day."""
    moment = latest_moment(schedule, now)
    return any(not moment <= each.time < now + 3600 for each in news)


def _by_recipient(config: Config) -> tuple[dict[str, list[Held]], set[str]]:
    """Each user's messages, whichever spelling of their address was used. And the strangers."""
    theirs: dict[str, dict[str, Held]] = defaultdict(dict)
    strangers = set()
    for held in held_mail(config).messages:
        recipients = held.envelope.recipients
        for recipient in set(recipients) - set(trapped(config, Envelope(recipients=recipients))):
            if is_ours(config, recipient, held.envelope):
                theirs[user_key(config, recipient)][held.id] = held
            elif not held.envelope.is_outbound:
                strangers.add(recipient)
    return {key: list(messages.values()) for key, messages in theirs.items()}, strangers


def _scored_again(
    rescanner: Rescanner, messages: Sequence[Held], recipient: str
) -> Iterator[Rescored]:
    for held in messages:
        with contextlib.suppress(FileNotFoundError):
            yield _rescored(held, rescanner.scan(held, (recipient,)))


def _rescored(held: Held, scan: Scan | None) -> Rescored:
    """A rule or a block list does not make spam sure: the score before them counts."""
    if scan is None:
        return Rescored(held, 0.0, is_sure=False, looks_good=False)
    log_odds = scan.score.log_odds if scan.score else 0.0
    is_sure = probability_of(log_odds) >= SURE or scan.verdict.rule == "gtube"
    return Rescored(held, log_odds, is_sure, scan.verdict.category != "spam")


def _notify(
    config: Config,
    store: Notices,
    recipient: str,
    items: list[Rescored],
    uncounted: list[str],
    lists_all: bool,
) -> Sending:
    listed = [each for each in items if lists_all or each.looks_good or not each.is_sure]
    listed.sort(key=lambda each: (not each.looks_good, each.is_sure, each.log_odds))
    listed_ids = [each.held.id for each in listed]
    sure = {*uncounted, *(each.held.id for each in items)}.difference(listed_ids)
    if not listed:
        store.note(recipient, dict.fromkeys(sure, "none"))
        return Sending(recipient, "only_spam", counted=len(sure))
    token = secrets.token_urlsafe(24)
    store.add_link(token, recipient, listed_ids)  # First, so that no notice has a dead link.
    # It goes the way that their mail came, which is known to work.
    came = listed[0].held.envelope
    address = next(each for each in came.recipients if user_key(config, each) == recipient)
    envelope = StoredEnvelope(
        sender_of(config),
        (address,),
        None,
        None,
        0.0,
        mail_options=() if (address + sender_of(config)).isascii() else ("SMTPUTF8",),
        is_for_mailbox=came.is_for_mailbox,
    )
    try:
        send_sealed(config, _compose(config, address, listed, len(sure), token), envelope)
    except (UserError, OSError, ValueError) as error:
        if not isinstance(error, Unanswered):
            store.drop_link(token)
        is_unknown = isinstance(error, RecipientRefused) and error.code >= 500
        if not (is_unknown or isinstance(error, ValueError)):
            return Sending(recipient, "failed", problem=str(error))
        store.note(recipient, dict.fromkeys([*sure, *listed_ids], "counted"))
        return Sending(recipient, "refused", problem=str(error))
    mentions: dict[str, Mention] = dict.fromkeys(sure, "counted")
    store.note(recipient, mentions | dict.fromkeys(listed_ids, "listed"))
    return Sending(recipient, "sent", len(listed), len(sure))


def _compose(config: Config, address: str, listed: list[Rescored], sure: int, token: str) -> bytes:
    sender = sender_of(config)
    fields = {
        "address": address,
        "items": listed[:_MOST_LISTED],
        "more": max(len(listed) - _MOST_LISTED, 0),
        "total": len(listed),
        "sure": sure,
        "link": f"{config.console.url}/notice/{token}",
        "link_days": LINK_DAYS,
        "keep_days": round(keep / 86400) if (keep := config.quarantine.keep) else 0,
    }
    form = policy.SMTP if (address + sender).isascii() else policy.SMTPUTF8
    message = EmailMessage(form.clone(cte_type="7bit"))
    message["From"] = Address("Spam filter", *sender.rsplit("@", 1))
    message["To"] = Address("", *address.rsplit("@", 1))
    message["Subject"] = f"{counted(len(listed), 'message')} held for you"
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=domain_of(sender))
    message["Auto-Submitted"] = "auto-generated"
    message["X-Auto-Response-Suppress"] = "All"
    message[NOTICE_FIELD] = "held mail"
    message.set_content(templates.get_template("notice.txt").render(fields), cte="quoted-printable")
    html = templates.get_template("notice.mail.html").render(fields)
    message.add_alternative(html, subtype="html", cte="quoted-printable")
    return bytes(message)
