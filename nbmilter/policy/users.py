"""Which addresses and login names are one user."""

import re

from nbmilter.config.schema import Config
from nbmilter.config.values import in_ascii


def without_extension(local: str, delimiters: str | None) -> str:
    """Postfix's rule: cut at the first delimiter, but spare the names of list and bounce robots."""
    if not delimiters or ("-" in delimiters and re.search(r"^owner-|-request$|^mailer-", local)):
        return local
    for index, character in enumerate(local):
        if character in delimiters:
            return local[:index] or local
    return local


def user_key(config: Config, name: str) -> str:
    """One spelling for a login name, its address and that address's extended forms.

    It is the address, or the bare login if the configuration does not say which domain that is in.
    To find what a recipient has taught, look under each of `user_keys`.
    """
    addresses = config.users.logins.addresses
    name = name.strip().strip("<>").lower().rstrip(".")
    name = in_ascii(name) if "@" in name else name
    plain = _plain(config, name)
    if address := addresses.get(name) or addresses.get(plain):
        return _plain(config, address)
    domain = _login_domain(config)
    return f"{plain}@{domain}" if plain and domain and "@" not in plain else plain


def user_keys(config: Config, name: str) -> tuple[str, ...]:
    """The `user_key` of each login that reads this recipient's mail, its own first.

    Like a system account in Postfix, the login `alice` gets the mail of `alice@` each of the site's
    domains, unless `users` says otherwise. So a site with such logins needs no set-up.
    """
    key = user_key(config, name)
    local, at, domain = key.rpartition("@")
    own_domains = config.authentication.own_domains
    has_bare_logins = not _login_domain(config) and (not own_domains or domain in own_domains)
    # Postfix completes an alias's bare target with the name of the host.
    is_on_this_host = domain in config.own_hosts or domain == "localhost"
    if at and (is_on_this_host or (has_bare_logins and user_key(config, local) == local)):
        return tuple(dict.fromkeys((key, user_key(config, local))))
    return (key,)


def is_own_address(config: Config, address: str, *, is_outbound: bool) -> bool:
    """Whether a recipient is one of the site's users, and not a namesake somewhere else.

    A site that has not named its domains is trusted to accept inbound mail only for itself.
    """
    own_domains = config.authentication.own_domains
    _, at, domain = user_key(config, address).rpartition("@")
    own = {*own_domains, *config.own_hosts, config.users.default_domain, "localhost"}
    if not at or domain in own or any(domain.endswith(f".{each}") for each in own_domains):
        return True
    return not (own_domains or is_outbound)


def _plain(config: Config, name: str) -> str:
    local, at, domain = name.rpartition("@") if "@" in name else (name, "", "")
    return without_extension(local, config.policy.recipient_delimiter) + at + domain


def _login_domain(config: Config) -> str | None:
    own_domains = config.authentication.own_domains
    return config.users.default_domain or (own_domains[0] if len(own_domains) == 1 else None)
