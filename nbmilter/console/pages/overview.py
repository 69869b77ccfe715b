"""Is it working? The overview, with all that needs attention, and accounts that seem stolen."""

import math
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from starlette.responses import Response

from nbmilter.config.schema import THRESHOLD_NAMES
from nbmilter.console import notices
from nbmilter.console.rendering import counted
from nbmilter.console.web import Visit
from nbmilter.daemon import counters
from nbmilter.daemon.children import RESPONSIVE_SECONDS
from nbmilter.errors import UserError
from nbmilter.learning.status import Status, read_status
from nbmilter.operations import totals
from nbmilter.operations.accounts import resume_account, suspect_accounts
from nbmilter.operations.release_requests import open_requests
from nbmilter.policy.verdict import log_odds_of, points

_FAULTS_OF_MAIL = ("scan", "relay", "quarantine", "learn", "internal", "worker", "store")
_NOTICES_LATE_SECONDS = 1800
_started = time.time()


class Period(NamedTuple):
    name: str
    bars: int
    bar: timedelta
    label: str
    """The format of a bar's time."""


PERIODS = {
    "day": Period("24 hours", 24, timedelta(hours=1), "%H:%M"),
    "week": Period("7 days", 7, timedelta(days=1), "%a"),
    "month": Period("30 days", 30, timedelta(days=1), "%b %d"),
}


class Concern(NamedTuple):
    text: str
    cure: str = ""
    """A command."""
    page: str = ""
    """Where to deal with it."""


def home(visit: Visit) -> Response:
    if visit.user is not None:
        return visit.go("/quarantine")
    config = visit.config
    period = PERIODS.get(visit.asked("period"), PERIODS["day"])
    last = datetime.now().replace(minute=0, second=0, microsecond=0)
    last = last.replace(hour=0) if period.bar.days else last
    starts = [last - period.bar * back for back in range(period.bars - 1, -2, -1)]
    overview = totals.overview(config, [each.timestamp() for each in starts])
    status: Status | None = None
    try:
        concerns = list(_of_the_model(status := read_status(config)))
    except UserError as error:
        concerns = [Concern(f"The lessons cannot be read: {error}", "nbmilter doctor")]
    if config.lookback.messages and not overview.totals.messages:
        concerns.append(Concern(f"No mail has come in the last {period.name}.", "nbmilter doctor"))
    thresholds = {name: getattr(config.thresholds, name) for name in THRESHOLD_NAMES}
    return visit.show(
        "overview",
        periods=PERIODS,
        period=period,
        overview=overview,
        labels=[each.strftime(period.label) for each in starts[:-1]],
        busiest=_round_up(max(each.messages for each in overview.buckets)),
        score_edges=totals.SCORE_EDGES,
        thresholds={name: points(log_odds_of(at)) for name, at in thresholds.items() if at},
        status=status,
        concerns=[*_of_people(visit), *_of_the_daemon(visit), *concerns],
    )


def _round_up(count: int) -> int:
    """To the top of a chart whose middle is a round number too."""
    unit: int = 10 ** int(math.log10(count or 1))
    return next(top for top in (2 * unit, 4 * unit, 6 * unit, 8 * unit, 10 * unit) if top >= count)


def _of_people(visit: Visit) -> Iterator[Concern]:
    config = visit.config
    if suspects := suspect_accounts(config):
        yield Concern(f"{counted(len(suspects), 'account')} may be stolen.", page="/accounts")
    if requests := open_requests(config):
        text = f"Users have asked you to release {counted(len(requests), 'message')}."
        yield Concern(text, page="/quarantine?asked=yes")
    if notices.are_possible(config):
        ran_at = visit.daemon.table.total(*counters.NOTICES_RAN_AT)
        if time.time() - max(ran_at, _started) > _NOTICES_LATE_SECONDS:
            yield Concern("Notices are not going out.", "nbmilter quarantine notify")
        if strangers := int(visit.daemon.table.total(*counters.WITHOUT_NOTICES)):
            yield Concern(
                f"Mail is held for {counted(strangers, 'address', 'addresses')} outside "
                "authentication.own_domains, where no notice goes. This names them:",
                "nbmilter quarantine notify",
            )


def _of_the_daemon(visit: Visit) -> Iterator[Concern]:
    table, log = visit.daemon.table, "journalctl -u nbmilter -p warning"
    beats = [row[counters.HEARTBEAT] for row in table.rows[counters.FIRST_WORKER_ROW :]]
    if silent := sum(time.monotonic() - beat > RESPONSIVE_SECONDS for beat in beats):
        yield Concern(f"{silent} of {counted(len(beats), 'worker')} did not respond.", log)
    if table.total(*counters.CONFIG_REFUSED):
        text = "The config file has a fault, so the last good one is in force."
        yield Concern(text, "nbmilter check-config")
    if table.total(*counters.MODEL_REFUSED):
        yield Concern("The model file was refused, so the last good one serves.", "nbmilter doctor")
    if table.total(*counters.RESTART_NEEDED):
        yield Concern("A changed setting waits for a restart.", "systemctl restart nbmilter")
    if visit.config.cluster.url and not table.total(*counters.CLUSTER_CONNECTED):
        yield Concern("Redis does not answer, so lessons do not reach the other servers.", log)
    faults = {kind: int(table.total(counters.ERRORS.name, kind)) for kind in _FAULTS_OF_MAIL}
    if kinds := ", ".join(kind for kind, count in faults.items() if count):
        total = counted(sum(faults.values()), "fault")
        yield Concern(f"The daemon has met {total} since it started ({kinds}).", log)
    if visit.config.policy.dry_run:
        yield Concern("policy.dry_run is on, so no mail is held or rejected.")


def _of_the_model(status: Status) -> Iterator[Concern]:
    if status.warning:
        yield Concern(status.warning, page="/teachers")
    if status.expiry_waiting:
        text = f"{counted(status.expiry_waiting, 'lesson')} are too many to expire unasked."
        yield Concern(text, "nbmilter model expire")
    if status.on_starter:
        yield Concern(
            "The starter model still has a say. It misses most spam, and never holds mail. "
            f"Teach at least {status.min_messages} spam and {status.min_messages} ham.",
            "nbmilter learn --spam JUNK_FOLDER --ham INBOX",
        )


def accounts(visit: Visit) -> Response:
    return visit.show("accounts", suspects=suspect_accounts(visit.config))


def resume(visit: Visit) -> Response:
    account = resume_account(visit.config, visit.sent("account")).account
    visit.log("resume", account=account)
    visit.tell(f"The alarm on {account} is off, and its mail flows.")
    return visit.go("/accounts")
