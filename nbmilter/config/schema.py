"""Every configuration key, once: how it is read, its default and its help text.

A section's `__post_init__` refuses combinations by raising `Conflict` with the key to blame.
"""

import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, pairwise
from pathlib import Path
from typing import Any

from nbmilter.config import values
from nbmilter.config.keys import Conflict, Logins, Networks, Patterns, key
from nbmilter.config.rules import Rule, Rules
from nbmilter.config.values import ListenAddress, RelayAddress, TcpAddress, or_auto, or_off
from nbmilter.errors import UserError

CLASSIFIERS = ("weighted", "multinomial", "bernoulli", "gaussian", "svm")
FEATURE_SETS = ("words", "ngrams", "adaptation", "conditional", "measurements")
SUBSTRING_SETS = ("adaptation", "conditional")
LISTENERS = ("proxy", "milter", "spamd", "lmtp", "metrics", "console")
THRESHOLD_NAMES = ("unsure", "tag", "quarantine", "reject")

_LOOPBACK = Networks(map(values.network, ("127.0.0.0/8", "::1")))
_SYSTEM_STATE_DIR = Path("/var/lib/nbmilter")
_DAY = 86400.0
_USED_ONLY_BY = {
    "smoothing": ("multinomial", "bernoulli"),
    "min_count": ("multinomial", "bernoulli"),
    "prior": ("multinomial", "bernoulli", "gaussian"),
    "term_counts": ("multinomial",),
}


def _networks_key(default: Networks, help: str) -> Any:
    return key(default, values.network, help, is_list=True, collect=Networks)


def _patterns_key(help: str) -> Any:
    return key(Patterns(), values.list_entry, help, is_list=True, collect=Patterns)


def _listen_key(
    *default: ListenAddress, help: str = "`HOST:PORT`, `unix:PATH`, a list of those, or `off`."
) -> Any:
    return key(default, or_off(values.listen_address), help, needs_restart=True)


def _clash(one: ListenAddress, other: ListenAddress) -> bool:
    return one == other or (isinstance(one, TcpAddress) and one.overlaps(other))


@dataclass(frozen=True)
class ListenerSettings:
    """What every section with a socket has. It is off if `listen` is empty."""

    listen: tuple[ListenAddress, ...] = _listen_key()
    socket_mode: int = key(0o660, values.file_mode, "Mode of a Unix socket.", needs_restart=True)
    socket_group: str | None = key(
        None, or_off(values.one_line), "Group of a Unix socket.", needs_restart=True
    )

    def __post_init__(self) -> None:
        for one, other in combinations(self.listen, 2):
            if _clash(one, other):
                raise Conflict(("listen",), f"{one} and {other} are the same port; keep one")


@dataclass(frozen=True)
class ProxySettings(ListenerSettings):
    listen: tuple[ListenAddress, ...] = _listen_key(
        TcpAddress("127.0.0.1", 10025), help="The SMTP proxy."
    )
    relay: RelayAddress = key(
        TcpAddress("127.0.0.1", 10026),
        values.relay_address,
        "The next hop: `HOST:PORT` or `maildir:PATH`.",
    )
    relay_timeout: float = key(
        80.0,
        values.duration,
        "The next hop's time to answer. Keep it under `smtpd_proxy_timeout`. "
        "The quarantine's disk gets as long, but at most 20 s.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.relay, TcpAddress) and any(map(self.relay.overlaps, self.listen)):
            raise Conflict(
                ("relay", "listen"),
                "the proxy would relay to itself; point relay at Postfix's re-injection port",
            )


@dataclass(frozen=True)
class MilterSettings(ListenerSettings):
    quarantine: str = key(
        "maildir",
        values.one_of("maildir", "hold"),
        "Our `maildir`, or Postfix's `hold` queue.",
    )


@dataclass(frozen=True)
class SpamdSettings(ListenerSettings):
    allow_learn: bool = key(False, values.switch, "Accept lessons from `spamc -L`.")
    learn_clients: Networks = _networks_key(_LOOPBACK, "Networks that may teach.")


@dataclass(frozen=True)
class LmtpSettings(ListenerSettings):
    relay: ListenAddress = key(
        values.UnixAddress(Path("/run/dovecot/lmtp")),
        values.listen_address,
        "Dovecot's LMTP service: `HOST:PORT` or `unix:PATH`.",
    )
    relay_timeout: float = key(
        240.0,
        values.duration,
        "Dovecot's time for one answer. Keep it under `lmtp_rcpt_timeout`.",
    )
    secret: str | None = key(
        None,
        or_off(values.secret),
        "Signs `X-Spam-Seal`.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(_clash(self.relay, address) for address in self.listen):
            raise Conflict(
                ("relay", "listen"), "lmtp would relay to itself; point relay at Dovecot"
            )


@dataclass(frozen=True)
class MetricsSettings(ListenerSettings):
    listen: tuple[ListenAddress, ...] = _listen_key(
        TcpAddress("127.0.0.1", 9725), help="`/metrics` and `/healthz`."
    )


@dataclass(frozen=True)
class ConsoleSettings(ListenerSettings):
    url: str | None = key(
        None, or_off(values.web_address), "Where people reach the console. Notices link to it."
    )
    imap: TcpAddress | None = key(
        None,
        or_off(values.imap_address),
        "Where users' passwords are checked: `HOST:PORT`. With `off`, only the admin signs in.",
    )


@dataclass(frozen=True)
class Thresholds:
    """Spam probabilities. A message at or above one gets that treatment; None is off."""

    unsure: float | None = key(0.5, or_off(values.probability), "The verdict is `unsure`.")
    tag: float = key(0.9, values.probability, "The verdict is `spam`, with `X-Spam-Flag: YES`.")
    quarantine: float | None = key(None, or_off(values.probability), "Accepted and withheld.")
    reject: float | None = key(
        None,
        or_off(values.probability),
        "Refused, unless Postfix has accepted it already.",
    )

    def __post_init__(self) -> None:
        active = [name for name in THRESHOLD_NAMES if getattr(self, name) is not None]
        for lower, upper in pairwise(active):
            if getattr(self, upper) < getattr(self, lower):
                raise Conflict(
                    (upper, lower),
                    f"{upper} ({getattr(self, upper)}) is below {lower} ({getattr(self, lower)}); "
                    f"raise {upper} or lower {lower}",
                )
        for name in ("quarantine", "reject"):
            if getattr(self, name) == 0:
                raise Conflict((name,), f"0 would {name} all mail; write off to turn it off")


def _from_key() -> Any:
    return _patterns_key("From addresses, or domains with their subdomains.")


@dataclass(frozen=True)
class SenderList:
    from_: Patterns = _from_key()
    senders: Patterns = _patterns_key("Envelope senders or their domains.")


def _notices_key(help: str) -> Any:
    return key("auto", or_off(values.one_of("auto", "hourly", "daily", "weekly")), help)


@dataclass(frozen=True)
class NoticeSettings:
    notices: str | None = _notices_key("`auto` follows the domain, and then the site.")


@dataclass(frozen=True)
class RecipientSettings:
    """Thresholds left out are inherited: an address from its domain, a domain from the site.

    Lists and rules are this entry's own. Policy asks them first, then the domain's and the site's.
    """

    thresholds: Thresholds = field(default_factory=Thresholds)
    allow: SenderList = field(default_factory=SenderList)
    block: SenderList = field(default_factory=SenderList)
    rules: Rules = field(default_factory=Rules)
    quarantine: NoticeSettings = field(default_factory=NoticeSettings)
    notices: str | None = _notices_key("Short for `quarantine.notices`.")


@dataclass(frozen=True)
class AccessList:
    clients: Networks = _networks_key(Networks(), "Client networks.")
    senders: Patterns = _patterns_key("Envelope senders or their domains.")
    recipients: Patterns = _patterns_key("Recipients or their domains.")
    from_: Patterns = _from_key()


@dataclass(frozen=True)
class PolicySettings:
    allow: AccessList = field(default_factory=AccessList)
    block: AccessList = field(default_factory=AccessList)
    skip_authenticated: bool = key(False, values.switch, "Do not score outbound mail.")
    protect_postmaster: bool = key(True, values.switch, "Never reject mail to postmaster.")
    dry_run: bool = key(False, values.switch, "Tag instead of rejecting or quarantining.")
    subject_tag: str | None = key(
        None, or_off(values.one_line), "Put before the subject of spam. It breaks DKIM."
    )
    reject_text: str = key(
        "Message rejected as spam", values.reply_text, "The text after `550 5.7.1`."
    )
    leave_outbound: bool = key(
        False, values.switch, "Neither score outbound mail nor change its headers."
    )
    recipient_delimiter: str | None = key(
        "+", or_off(values.delimiters), "Characters that start an address's extension."
    )

    @cached_property
    def has_lists(self) -> bool:
        return not self.allow == self.block == AccessList()


@dataclass(frozen=True)
class AuthenticationSettings:
    trusted: tuple[str, ...] = key(
        (),
        values.authserv_id,
        "The ids whose Authentication-Results are believed. `ID/dkim` is for one method only.",
        is_list=True,
    )
    own_domains: tuple[str, ...] = key(
        Patterns(),
        values.domain,
        "Your users' domains. Once set, their correspondents are remembered.",
        is_list=True,
        collect=Patterns,
    )
    own_networks: Networks = _networks_key(Networks(), "Mail from these networks is outbound.")
    correspondents_age: float = key(
        365 * _DAY, values.age, "How long outbound mail vouches for its recipients."
    )
    max_correspondents: int = key(
        500_000,
        values.whole_number(1, 10**8),
        "The most correspondents and sent Message-IDs kept. The oldest go first.",
    )

    def __post_init__(self) -> None:
        if any(network.prefixlen == 0 for network in self.own_networks):
            raise Conflict(("own_networks",), "all mail would be outbound; list your own networks")


@dataclass(frozen=True)
class UserSettings:
    default_domain: str | None = key(
        None, or_off(values.domain), "A login without `@` is the address in this domain."
    )
    logins: Logins = key(
        Logins(),
        values.address,
        "Lines of `login: address`, for logins that are not their address.",
        is_list=True,
        collect=Logins,
    )


@dataclass(frozen=True)
class QuarantineSettings:
    keep: float | None = key(
        30 * _DAY, or_off(values.age), "Quarantined mail is deleted after this long."
    )
    release_to: RelayAddress | None = key(
        None, or_off(values.relay_address), "Another next hop for released mail."
    )
    notices: str | None = _notices_key(
        "How often users are told of held mail: `off`, `hourly`, `daily` or `weekly`. "
        "`auto` is daily once `console.url` is set."
    )
    notices_from: str | None = key(
        None, or_auto(values.address), "The notices' sender. `auto`: your postmaster."
    )


@dataclass(frozen=True)
class OutboundSettings:
    protect: str = key(
        "watch",
        lambda text: or_off(values.one_of("off", "watch", "stop"))(text) or "off",
        "For an account that seems stolen: `off`, `watch` to be told, or `stop` to defer its mail.",
    )
    exempt: tuple[str, ...] = key(
        (), values.one_line, "Logins that are never suspected.", is_list=True
    )


@dataclass(frozen=True)
class SubstringSettings:
    min_frequency: int | None = key(
        None,
        or_auto(values.whole_number(2, 10**9)),
        "Drop rarer substrings (l). `auto`: one per 30,000 characters trained on, at least 5.",
    )
    max_frequency: int | None = key(
        None,
        or_auto(values.whole_number(3, 10**9)),
        "Drop substrings this frequent or more (h). `auto`: a third of the training messages, "
        "at least 150 and 4 times l.",
    )
    min_adaptation: float = key(0.1, values.probability, "Adaptation: the least df2/df (a).")
    min_branching: int = key(
        8, values.whole_number(0, 10**6), "Conditional: the fewest next characters (b)."
    )
    max_right: float = key(0.8, values.probability, "Conditional: limit on P given the parent (p).")
    max_left: float = key(0.8, values.probability, "Conditional: limit on P given the suffix (q).")

    def __post_init__(self) -> None:
        if self.max_frequency and self.max_frequency <= (self.min_frequency or 0):
            raise Conflict(
                ("max_frequency", "min_frequency"),
                "no substring can be selected; raise max_frequency above min_frequency",
            )


@dataclass(frozen=True)
class ClassifierSettings:
    """All that decides how lessons become a model."""

    classifier: str = key(
        "weighted", values.one_of(*CLASSIFIERS), f"One of {', '.join(CLASSIFIERS)}."
    )
    features: tuple[str, ...] = key(
        (),
        values.one_of(*FEATURE_SETS),
        f"Any of {', '.join(FEATURE_SETS)}.",
        is_list=True,
    )
    smoothing: float = key(1.0, values.number, "Multinomial, Bernoulli: Laplace's k.")
    min_count: int = key(
        1, values.whole_number(1, 10**9), "Multinomial, Bernoulli: drop rarer features."
    )
    prior: str = key(
        "learned",
        values.one_of("learned", "equal"),
        "Multinomial, Bernoulli, Gaussian: `learned` or `equal`.",
    )
    term_counts: bool = key(False, values.switch, "Multinomial: count repeats within a message.")
    substrings: SubstringSettings = field(default_factory=SubstringSettings)

    def __post_init__(self) -> None:
        usual = {"weighted": ("words", "ngrams"), "gaussian": ("measurements",)}
        chosen = self.features or usual.get(self.classifier, ("words",))
        object.__setattr__(self, "features", tuple(f for f in FEATURE_SETS if f in chosen))
        if self.classifier == "gaussian" and self.features != ("measurements",):
            raise Conflict(
                ("features", "classifier"),
                "gaussian works on measurements alone; remove features, or write [measurements]",
            )
        if self.classifier != "gaussian" and "measurements" in self.features:
            raise Conflict(
                ("features", "classifier"),
                f"{self.classifier} cannot use measurements; remove them, or choose gaussian",
            )
        for name, users in _USED_ONLY_BY.items():
            is_set = getattr(self, name) != getattr(ClassifierSettings, name)
            if is_set and self.classifier not in users:
                raise Conflict(
                    (name,),
                    f"{name} has no effect on {self.classifier}; "
                    f"remove it, or choose {' or '.join(users)}",
                )


@dataclass(frozen=True)
class ModelSettings(ClassifierSettings):
    min_messages: int = key(
        50,
        values.whole_number(1, 10**9),
        "Lessons of each class needed to replace the starter.",
    )


@dataclass(frozen=True)
class ShadowSettings(ClassifierSettings):
    sample: float | None = key(
        None, or_off(values.probability), "The share of live mail that the shadow model scores."
    )


@dataclass(frozen=True)
class LearningSettings:
    auto: bool = key(False, values.switch, "Learn from sure verdicts, and store their text.")
    traps: tuple[str, ...] = key(
        Patterns(),
        values.address_or_domain,
        "Addresses or domains whose mail is learned as spam.",
        is_list=True,
        collect=Patterns,
    )
    max_automatic: int = key(
        20_000,
        values.whole_number(10, 10**9),
        "The most self-taught and trapped lessons.",
    )


@dataclass(frozen=True)
class RetentionSettings:
    max_age: float | None = key(
        None, or_off(values.age), "Lessons expire this long after they were taught."
    )
    max_messages: int | None = key(
        250_000, or_off(values.whole_number(2, 10**9)), "The oldest lessons beyond this expire."
    )
    history: float = key(
        30 * _DAY, values.age, "How far back rollback reaches, and forgotten text is kept."
    )


@dataclass(frozen=True)
class LookbackSettings:
    messages: int | None = key(
        100_000,
        or_off(values.whole_number(1, 10**8)),
        "The most records in the message log.",
    )
    keep: float | None = key(
        30 * _DAY, or_off(values.age), "Records are deleted at this age. With `off`, only by count."
    )
    text: str | None = key(
        None,
        or_off(values.one_of("doubtful", "all")),
        "Whose text is kept, to teach from: `off`, `doubtful` or `all`.",
    )


@dataclass(frozen=True)
class ClusterSettings:
    url: str | None = key(None, or_off(values.redis_url), "The Redis or Valkey server.")
    stream: str = key("nbmilter:lessons", values.one_line, "The key of the stream.")


@dataclass(frozen=True)
class Limits:
    message_size: int = key(100 * 2**20, values.byte_size, "The largest message.")
    recipients: int = key(10_000, values.whole_number(1, 10**6), "Recipients of one message.")
    connections: int = key(2000, values.whole_number(1, 10**5), "Open connections per worker.")
    idle_time: float = key(600.0, values.duration, "A client's longest silence.")
    memory: int = key(512 * 2**20, values.byte_size, "Message bytes held by one worker.")

    def __post_init__(self) -> None:
        if self.memory < self.message_size:
            raise Conflict(
                ("memory", "message_size"),
                "the largest message would never fit; raise memory to message_size or more",
            )


@dataclass(frozen=True)
class LogSettings:
    format: str = key("text", values.one_of("text", "json"), "`text` or `json`.")
    level: str = key(
        "info",
        values.one_of("debug", "info", "warning", "error"),
        "`debug`, `info`, `warning` or `error`.",
    )


def _default_state_dir() -> Path:
    if _SYSTEM_STATE_DIR.exists():
        return _SYSTEM_STATE_DIR
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "nbmilter"


@dataclass(frozen=True)
class Config:
    state_dir: Path = key(
        _default_state_dir,
        values.path,
        "Lessons, model and quarantine. Default: `/var/lib/nbmilter` if it exists, "
        "else `~/.local/state/nbmilter`.",
        needs_restart=True,
    )
    own_hosts: tuple[str, ...] = key(
        lambda: (socket.gethostname().lower(),),
        values.host_name,
        "Hosts whose Received lines are ignored. Default: this machine.",
        is_list=True,
    )
    workers: int = key(
        lambda: len(os.sched_getaffinity(0)),
        values.whole_number(1, 256),
        "Worker processes. Default: one per core.",
        needs_restart=True,
    )
    allowed_clients: Networks = _networks_key(
        _LOOPBACK, "Networks that may connect, except to the metrics and the console."
    )
    proxy: ProxySettings = field(default_factory=ProxySettings)
    milter: MilterSettings = field(default_factory=MilterSettings)
    spamd: SpamdSettings = field(default_factory=SpamdSettings)
    metrics: MetricsSettings = field(default_factory=MetricsSettings)
    thresholds: Thresholds = field(default_factory=Thresholds)
    recipients: Mapping[str, RecipientSettings] = field(default_factory=dict)
    rules: Rules = field(default_factory=Rules)
    policy: PolicySettings = field(default_factory=PolicySettings)
    quarantine: QuarantineSettings = field(default_factory=QuarantineSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    shadow: ShadowSettings = field(default_factory=ShadowSettings)
    retention: RetentionSettings = field(default_factory=RetentionSettings)
    lookback: LookbackSettings = field(default_factory=LookbackSettings)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)
    limits: Limits = field(default_factory=Limits)
    log: LogSettings = field(default_factory=LogSettings)
    learning: LearningSettings = field(default_factory=LearningSettings)
    authentication: AuthenticationSettings = field(default_factory=AuthenticationSettings)
    users: UserSettings = field(default_factory=UserSettings)
    lmtp: LmtpSettings = field(default_factory=LmtpSettings)
    console: ConsoleSettings = field(default_factory=ConsoleSettings)
    outbound: OutboundSettings = field(default_factory=OutboundSettings)
    doubts: tuple[str, ...] = field(default=(), kw_only=True)
    """Faults of the file that do not stop mail. While there is one, nothing is deleted by age."""

    @cached_property
    def all_rules(self) -> tuple[Rule, ...]:
        """The site's, and those of every recipient."""
        return (*self.rules, *(rule for each in self.recipients.values() for rule in each.rules))

    @cached_property
    def rule_fields(self) -> frozenset[str]:
        """What any rule looks at. Empty if there is no rule."""
        return Rules(self.all_rules).fields

    def refuse_doubts(self) -> None:
        if self.doubts:
            raise UserError("\n".join(self.doubts))

    def __post_init__(self) -> None:
        if any(network.prefixlen == 0 for network in self.allowed_clients):
            raise Conflict(
                ("allowed_clients",),
                "every address could connect, which makes an open relay; list your mail servers",
            )
        if not self.allowed_clients:
            raise Conflict(("allowed_clients",), "Postfix could not connect; list its address")
        has_links = self.console.listen and self.console.url
        if self.quarantine.notices not in (None, "auto") and not has_links:
            raise Conflict(
                ("quarantine", "console"),
                "notices link to the console; set console.listen and console.url",
            )
        bound = [(name, address) for name in LISTENERS for address in getattr(self, name).listen]
        for (first, one), (second, other) in combinations(bound, 2):
            if _clash(one, other):
                raise Conflict((second, first), f"{first} and {second} both listen on {one}")
