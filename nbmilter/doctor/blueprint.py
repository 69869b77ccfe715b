"""Correct wiring of Postfix, as data. scripts/write_snippets.py makes conf/postfix from it.

An entry of master.cf inherits every setting of main.cf, which a site writes with the Internet in
mind. So the entries that lead to nbmilter and back override each one that would harm them.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from nbmilter.doctor.postfix import Service

Tolerance = Callable[[Service, str], bool]
"""Whether a service's value for the named setting does no harm, though it is not ours."""


@dataclass(frozen=True)
class Harm:
    severity: Literal["problem", "warning"]
    effect: str


@dataclass(frozen=True)
class Setting:
    name: str
    value: str
    harm: Harm | None = None
    """What another value does. None if that takes a check of its own to say."""
    tolerates: Tolerance = lambda service, name: False
    is_obsolete: bool = False
    """Then it is checked but never written, since newer Postfix warns wherever it is named."""
    comment: str = ""

    def is_met_by(self, service: Service) -> bool:
        # A release of Postfix that lacks the setting cannot be harmed by it.
        actual = service.settings.get(self.name, self.value)
        return actual.lower() == self.value or self.tolerates(service, self.name)


@dataclass(frozen=True)
class Entry:
    """An entry of master.cf."""

    line: str
    """From the name to the program."""
    options: tuple[Setting, ...]
    comment: str = ""

    @property
    def name(self) -> str:
        return self.line.split()[0]

    def with_options(self, *options: Setting) -> "Entry":
        return dataclasses.replace(self, options=self.options + options)


@dataclass(frozen=True)
class Blueprint:
    purpose: str
    main: tuple[Setting, ...]
    master: tuple[Entry, ...]


def _at_least(least: int) -> Tolerance:
    return lambda service, name: service.number(name) >= least


def _is_zero(service: Service, name: str) -> bool:
    return service.number(name) == 0


def _is_empty(service: Service, name: str) -> bool:
    return not service.settings[name]


def _has_tls_policy(service: Service, name: str) -> bool:
    return service.settings["smtp_tls_policy_maps"] == "static:none"


def _binds_to_loopback(service: Service, name: str) -> bool:
    """With no address given, Postfix binds to the only one of its family in inet_interfaces."""
    interfaces = [item.strip("[]") for item in service.items("inet_interfaces")]
    bound = service.items(name) or [
        host for host in interfaces if (":" in host) == name.endswith("6")
    ]
    harmless = ("all", "loopback-only", "localhost", "127.0.0.1", "::1")
    return len(bound) != 1 or bound[0].strip("[]").lower() in harmless


def _has_no_tls_duty(service: Service, name: str) -> bool:
    level = service.settings[name].lower()
    obsolete = name.replace("tls_security_level", "enforce_tls")
    return level in ("may", "dane") if level else service.settings.get(obsolete) != "yes"


def _keeps_needed_keywords(service: Service, name: str) -> bool:
    needed = {"8bitmime", "dsn", "smtputf8", "xforward"}
    return needed.isdisjoint(keyword.lower() for keyword in service.items(name))


def _permits_loopback(service: Service, name: str) -> bool:
    return service.items(name)[:1] in ([], ["permit_mynetworks"], ["reject_unauth_pipelining"])


def _lists_loopback(service: Service, name: str) -> bool:
    return service.lists(name, "127.0.0.1")


_STOPS = Harm("problem", "inbound mail stays in the queue or is refused")
_ALTERS = Harm("problem", "inbound mail is altered by rules that are meant for outbound mail")
_BYPASSES = Harm("problem", "mail is sent there unfiltered while nbmilter is down")
_DEGRADES = Harm("problem", "the client's address or DSN requests are lost, or 8-bit mail bounces")
_THROTTLES = Harm("problem", "inbound mail is throttled")
_MAY_STOP = Harm("warning", "inbound mail stays in the queue if that applies to this hop")
_MAY_DEGRADE = Harm("warning", "8-bit mail can bounce if that applies to this hop")
_FORGETS = Harm("problem", "nbmilter sees neither the client's address nor the queue id")
_MAY_BOUNCE = Harm("warning", "a delay can become a bounce")
_REFUSES = Harm(
    "warning", "mail that has passed once is checked again, and can be refused or delayed"
)
_SLOWS = Harm("warning", "inbound mail is delayed when there is much of it")
_DUPLICATES = Harm("warning", "Postfix can give up on a slow delivery, and then repeats it")

TRANSPORT = Entry(
    "nbmilter unix - - n - 10 smtp",
    (
        Setting("syslog_name", "postfix/nbmilter"),
        Setting("smtp_send_xforward_command", "yes"),
        Setting("smtp_bind_address", "0.0.0.0", _STOPS, _binds_to_loopback),
        Setting("smtp_bind_address6", "::", _STOPS, _binds_to_loopback),
        Setting("smtp_fallback_relay", "", _BYPASSES),
        Setting("smtp_tls_security_level", "none", _STOPS, _has_no_tls_duty),
        Setting("smtp_tls_wrappermode", "no", _STOPS),
        # With any table here, Postfix ignores the next setting.
        Setting("smtp_tls_policy_maps", "static:none", _MAY_STOP, _is_empty),
        Setting("smtp_tls_per_site", "", _MAY_STOP, _has_tls_policy, is_obsolete=True),
        Setting("smtp_sasl_auth_enable", "no"),
        Setting("smtp_always_send_ehlo", "yes", _DEGRADES),
        Setting("smtp_never_send_ehlo", "no", _DEGRADES),
        Setting("smtp_discard_ehlo_keywords", "", _DEGRADES, _keeps_needed_keywords),
        Setting("smtp_discard_ehlo_keyword_address_maps", "", _MAY_DEGRADE),
        Setting("smtp_reply_filter", "", _MAY_BOUNCE),
        Setting("smtp_delivery_status_filter", "", _MAY_BOUNCE),
        Setting("smtp_data_done_timeout", "600s", _DUPLICATES, _at_least(100)),
        Setting("smtp_header_checks", "", _ALTERS),
        Setting("smtp_mime_header_checks", "", _ALTERS),
        Setting("smtp_nested_header_checks", "", _ALTERS),
        Setting("smtp_body_checks", "", _ALTERS),
        Setting("smtp_generic_maps", "", _ALTERS),
        Setting("smtp_quote_rfc821_envelope", "yes", _ALTERS),
        Setting("smtp_line_length_limit", "0"),
        Setting("disable_mime_output_conversion", "yes"),
    ),
    "The way to the filter (proxy.listen). The options undo what main.cf may say about outbound "
    "mail: where it leaves from, where else it may go, its TLS and login, and how it is edited.",
)

LMTP_TRANSPORT = Entry(
    "nbmilter_lmtp unix - - n - - lmtp",
    (
        Setting("syslog_name", "postfix/nbmilter-lmtp"),
        Setting("lmtp_send_xforward_command", "yes", _FORGETS),
        Setting("lmtp_bind_address", "0.0.0.0", _STOPS, _binds_to_loopback),
        Setting("lmtp_bind_address6", "::", _STOPS, _binds_to_loopback),
        Setting("lmtp_tls_security_level", "none", _STOPS, _has_no_tls_duty),
        Setting("lmtp_tls_wrappermode", "no", _STOPS),
        Setting("lmtp_tls_policy_maps", "", _MAY_STOP),
        Setting("lmtp_sasl_auth_enable", "no"),
        Setting("lmtp_discard_lhlo_keywords", "", _DEGRADES, _keeps_needed_keywords),
        Setting("lmtp_discard_lhlo_keyword_address_maps", "", _MAY_DEGRADE),
        Setting("lmtp_mail_timeout", "300s", _SLOWS, _at_least(240)),
        Setting("lmtp_rcpt_timeout", "300s", _SLOWS, _at_least(240)),
        Setting("lmtp_data_done_timeout", "600s", _DUPLICATES, _at_least(300)),
    ),
    "The way to lmtp.listen. XFORWARD names the client and the queue id, for the lists, the log, "
    "and to recognise outbound mail. The other options undo what main.cf may say about the way to "
    "Dovecot. If your lmtp entry ends in `flags=`, or has a process limit, give this one the same.",
)

TRANSPORTS = {"after-queue": TRANSPORT, "lmtp": LMTP_TRANSPORT}

PACE = (
    Setting("destination_rate_delay", "0s", _THROTTLES, _is_zero),
    Setting("transport_rate_delay", "0s", _THROTTLES, _is_zero),
    Setting("destination_concurrency_limit", "20", _SLOWS, _at_least(5)),
    Setting("destination_recipient_limit", "50", _SLOWS, _at_least(10)),
)
"""The queue manager reads these from main.cf, with the transport's name or `default` in front."""

QUEUE_SETTINGS = (
    *(each.name for each in PACE),
    "delivery_slot_cost",
    "delivery_slot_discount",
    "delivery_slot_loan",
    "destination_concurrency_failed_cohort_limit",
    "destination_concurrency_negative_feedback",
    "destination_concurrency_positive_feedback",
    "extra_recipient_limit",
    "initial_destination_concurrency",
    "minimum_delivery_slots",
    "recipient_limit",
    "recipient_refill_delay",
    "recipient_refill_limit",
)
"""All that it reads in that way, from qmgr(8)."""

MILTER_PROTOCOL = Setting("milter_protocol", "6", comment="The default, which old guides lower.")
PROXY_TIMEOUT = Setting("smtpd_proxy_timeout", "100s", _DUPLICATES, _at_least(100))

REINJECTION = Entry(
    "127.0.0.1:10026 inet n - n - - smtpd",
    (
        Setting("syslog_name", "postfix/reinject"),
        Setting("content_filter", ""),
        Setting("smtpd_proxy_filter", ""),
        Setting("smtpd_milters", ""),
        Setting("mynetworks", "127.0.0.0/8"),
        Setting("smtpd_authorized_xforward_hosts", "127.0.0.0/8"),
        Setting("smtpd_client_restrictions", "", _REFUSES, _permits_loopback),
        Setting("smtpd_helo_restrictions", "", _REFUSES, _permits_loopback),
        Setting("smtpd_sender_restrictions", "", _REFUSES, _permits_loopback),
        Setting(
            "smtpd_relay_restrictions", "permit_mynetworks,reject", _REFUSES, _permits_loopback
        ),
        Setting(
            "smtpd_recipient_restrictions", "permit_mynetworks,reject", _REFUSES, _permits_loopback
        ),
        Setting("smtpd_data_restrictions", "", _REFUSES, _permits_loopback),
        Setting("smtpd_end_of_data_restrictions", "", _REFUSES, _permits_loopback),
        Setting("smtpd_reject_unlisted_sender", "no", _REFUSES),
        Setting("smtpd_command_filter", "", _REFUSES),
        Setting("smtpd_upstream_proxy_protocol", "", _STOPS),
        Setting("smtpd_tls_security_level", "none", _STOPS, _has_no_tls_duty),
        Setting("smtpd_tls_wrappermode", "no", _STOPS),
        Setting("smtpd_sasl_auth_enable", "no"),
        Setting("smtpd_discard_ehlo_keywords", "", _DEGRADES, _keeps_needed_keywords),
        Setting("smtpd_discard_ehlo_keyword_address_maps", "", _MAY_DEGRADE),
        Setting("smtpd_client_event_limit_exceptions", "static:all", _SLOWS, _lists_loopback),
        Setting("smtpd_recipient_limit", "100000", _SLOWS, _at_least(50)),
        Setting("local_header_rewrite_clients", ""),
        Setting("message_size_limit", "0"),
        Setting("cleanup_service_name", "nbmilter-cleanup"),
    ),
    "The way back (proxy.relay), also for mail that is released from the quarantine. It skips the "
    "filter, and the checks that the message has passed.",
)

CLEANUP = Entry(
    "nbmilter-cleanup unix n - n - 0 cleanup",
    (Setting("syslog_name", "postfix/reinject"), Setting("message_size_limit", "0")),
    "The size was checked on the way in. Headers added since must not push a message over the "
    "limit. If your cleanup entry has -o lines, give this one the same.",
)
_PORT_25 = Entry(
    "smtp inet n - n - - smtpd",
    (),
    "Mail from outside. This takes the place of your `smtp inet` entry. Keep the -o lines it had.",
)
_REINJECTION_OF_CHECKED_MAIL = REINJECTION.with_options(
    Setting(
        "receive_override_options", "no_unknown_recipient_checks,no_header_body_checks,no_milters"
    )
)


def _pace_of(transport: Entry, comment: str) -> tuple[Setting, ...]:
    first, *rest = (dataclasses.replace(s, name=f"{transport.name}_{s.name}") for s in PACE)
    return dataclasses.replace(first, comment=f"Postfix's own defaults. {comment}"), *rest


BLUEPRINTS = {
    "after-queue": Blueprint(
        "nbmilter as an after-queue filter: Postfix accepts a message, then sends it through the "
        "proxy. Aliases are expanded afterwards, so that nbmilter sees the original recipients.",
        _pace_of(TRANSPORT, "Your default_ limits would slow inbound mail."),
        (
            _PORT_25.with_options(
                Setting("content_filter", "nbmilter:[127.0.0.1]:10025"),
                Setting("receive_override_options", "no_address_mappings"),
            ),
            TRANSPORT,
            _REINJECTION_OF_CHECKED_MAIL,
            CLEANUP,
        ),
    ),
    "before-queue": Blueprint(
        "nbmilter as a before-queue filter: the sender waits while its message passes through the "
        "proxy. With speed_adjust, a slow sender occupies only Postfix. Milters such as OpenDKIM "
        "do not see the content in this mode. If you have one, use nbmilter's milter instead.",
        (),
        (
            _PORT_25.with_options(
                Setting("smtpd_proxy_filter", "127.0.0.1:10025"),
                Setting("smtpd_proxy_options", "speed_adjust"),
                PROXY_TIMEOUT,
            ),
            REINJECTION.with_options(
                Setting("receive_override_options", "no_unknown_recipient_checks,no_milters")
            ),
            CLEANUP,
        ),
    ),
    "milter": Blueprint(
        "nbmilter as a milter. Set milter.listen to 127.0.0.1:10027.",
        (
            Setting(
                "smtpd_milters",
                "inet:127.0.0.1:10027",
                comment="If you have milters already, add this one to the end of that list. Leave "
                "milter_default_action at its default, so that senders try again while nbmilter "
                "is down. With `accept`, mail passes with any X-Spam headers that they forged.",
            ),
            Setting(
                "non_smtpd_milters",
                "",
                comment="If you have milters already, such as OpenDKIM, name them here one by one. "
                "With `$smtpd_milters`, mail from cron and web forms would be scored.",
            ),
            MILTER_PROTOCOL,
        ),
        (_REINJECTION_OF_CHECKED_MAIL, CLEANUP),
    ),
    "lmtp": Blueprint(
        "nbmilter between Postfix and Dovecot. Set lmtp.listen to 127.0.0.1:10028.",
        (
            Setting(
                "virtual_transport",
                "nbmilter_lmtp:inet:127.0.0.1:10028",
                comment="In place of `lmtp:unix:private/dovecot-lmtp`. For system accounts, set "
                "mailbox_transport instead.",
            ),
            *_pace_of(LMTP_TRANSPORT, "If you have set lmtp_ limits, give these the same values."),
        ),
        (LMTP_TRANSPORT,),
    ),
}
