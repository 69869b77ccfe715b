"""`setup console`: its settings, and what to give the reverse proxy."""

import contextlib
from pathlib import Path
from urllib.parse import urlsplit

from nbmilter.config.schema import Config
from nbmilter.config.values import ListenAddress
from nbmilter.doctor.dovecot import Dovecot, read_dovecot
from nbmilter.errors import UserError
from nbmilter.setup.daemon import ConfigFile
from nbmilter.setup.plan import Plan

_PORT = 9726
_OWN_DOMAINS = "    authentication:\n      own_domains: [example.org]\n"
_NGINX = """\
For nginx, in the server block of {host}:

    location {base}/ {{
        proxy_pass http://{address};
        proxy_set_header X-Forwarded-For $remote_addr;
        proxy_set_header X-Forwarded-Proto $scheme;
        client_max_body_size 30m;
        proxy_read_timeout 300s;
        access_log off;  # The address of a notice opens that notice's mail.
    }}
"""


def local_dovecot(file: Path | None) -> Dovecot | None:
    """None if this machine has none that serves IMAP."""
    with contextlib.suppress(UserError):
        if "imap" in (dovecot := read_dovecot(file)).words("protocols"):
            return dovecot
    return None


def imap_address(dovecot: Dovecot) -> str | None:
    plain, secure = (
        dovecot.settings.get(f"service imap-login/inet_listener {name}/port", "0")
        for name in ("imap", "imaps")
    )
    return f"127.0.0.1:{plain}" if plain != "0" else "127.0.0.1:993" if secure == "993" else None


def plan_console(config_file: ConfigFile, dovecot: Dovecot | None) -> Plan:
    address = config_file.turn_on("console", _PORT)
    config = config_file.config
    if dovecot and config.console.imap and not config.users.default_domain:
        # Else the login `ann` would see the mail of ann@ every domain, and not only of this one.
        names = ("auth_default_realm", "auth_default_domain")
        if domain := next(filter(None, map(dovecot.settings.get, names)), None):
            config_file.set({"users.default_domain": domain})
    return Plan([config_file.step([("console", address)])], _notes(config_file.config, address))


def _names_a_domain(config: Config) -> bool:
    own = config.authentication.own_domains
    return bool(own or config.users.default_domain or config.quarantine.notices_from)


def _notes(config: Config, address: ListenAddress) -> list[str]:
    url = urlsplit(config.console.url or "https://spam.example.org")
    notes = [
        f"The console listens at {address}. Sign in as admin.",
        "To reach it from elsewhere, put a reverse proxy with TLS before it.",
        _NGINX.format(host=url.hostname, base=url.path, address=address),
    ]
    if not config.console.url:
        notes.append("Then run this again with --url, so that users get notices of held mail.")
    elif config.quarantine.notices and not _names_a_domain(config):
        notes.append(
            "Notices of held mail go only to your own users. "
            f"So list their domains in the config file, or none may get one:\n\n{_OWN_DOMAINS}"
        )
    elif config.quarantine.notices:
        notes.append("Users get notices of their held mail. `quarantine.notices: off` stops them.")
    if not config.console.imap:
        notes.append("Only the admin can sign in. --imap HOST:PORT lets users in too.")
    return notes
