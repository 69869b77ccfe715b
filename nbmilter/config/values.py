"""Turn a value, as typed, into its meaning. Each reader raises ValueError that says what it wants.

YAML's own typing is not used: it reads `0660` as 432, `10025:25` as 601525 and `1e-3` as text.
"""

import contextlib
import difflib
import ipaddress
import re
import time
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

T = TypeVar("T")
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

OFF_WORDS = frozenset({"off", "no", "false", "none", "null", "~", "never", "disabled"})
_ON_WORDS = frozenset({"on", "yes", "true", "enabled"})
_THIS_MACHINE = frozenset({"localhost", "127.0.0.1", "0.0.0.0"})
_NUMBER = r"(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d{1,3})?"
_BYTES_IN = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power
    for power, prefix in enumerate("kmg", start=1)
    for suffix in ("", "b", "ib")
}
_SECONDS_IN = {
    name: seconds
    for names, seconds in [
        ("s sec second seconds", 1),
        ("m min minute minutes", 60),
        ("h hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 7 * 86400),
        ("mo month months", 30 * 86400),
        ("y year years", 365 * 86400),
    ]
    for name in names.split()
}


@dataclass(frozen=True)
class TcpAddress:
    host: str
    port: int

    def overlaps(self, other: object) -> bool:
        """Whether the two are plainly the same port of this machine."""
        if not isinstance(other, TcpAddress) or self.port != other.port:
            return False
        return self.host == other.host or {self.host, other.host} <= _THIS_MACHINE

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class UnixAddress:
    path: Path

    def __str__(self) -> str:
        return f"unix:{self.path}"


@dataclass(frozen=True)
class MaildirAddress:
    path: Path

    def __str__(self) -> str:
        return f"maildir:{self.path}"


ListenAddress = TcpAddress | UnixAddress
RelayAddress = TcpAddress | MaildirAddress


def suggestion(word: str, known: Iterable[str]) -> str:
    """The closest known word, or else all of them."""
    known = list(known)
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"did you mean '{close[0]}'?" if close else f"choose from {', '.join(known)}"


def or_off(read: Callable[[str], T]) -> Callable[[str], T | None]:
    return lambda text: None if text.lower() in OFF_WORDS else read(text)


def or_auto(read: Callable[[str], T]) -> Callable[[str], T | None]:
    return lambda text: None if text.lower() == "auto" else read(text)


def switch(text: str) -> bool:
    if text.lower() in _ON_WORDS | {"1"}:
        return True
    if text.lower() in OFF_WORDS | {"0"}:
        return False
    raise ValueError(f"{text!r} is not a switch; write on or off")


def one_of(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"{text!r} is not known; {suggestion(text, choices)}")
        return text.lower()

    return read


def _amount_and_unit(text: str, example: str) -> tuple[float, str]:
    match = re.fullmatch(rf"({_NUMBER})\s*([a-z%]*)", text.lower())
    if not match:
        raise ValueError(f"{text!r} is not understood; write something like {example}")
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", match[1]):
        raise ValueError(f"the comma in {text!r} could mean thousands or decimals; leave it out")
    return float(match[1].replace(",", ".")), match[2]


def number(text: str) -> float:
    amount, unit = _amount_and_unit(text, "1 or 0.5")
    if unit or amount > 1e9:
        raise ValueError(f"{text!r} is not a number from 0 to 1e9")
    return amount


def probability(text: str) -> float:
    amount, unit = _amount_and_unit(text, "0.9 or 90%")
    # Shifting the decimal point in text keeps 99.9% equal to 0.999.
    share = float(f"{amount:.12f}e-2") if unit == "%" and amount <= 100 else amount
    if unit not in ("", "%") or share > 1:
        raise ValueError(
            f"{text!r} is not a probability from 0 to 1; write 0.9 or 90%, say "
            "(in points, 0.9 is 5, 0.99 is 10.5 and 0.999 is 15.7)"
        )
    return share


def whole_number(low: int, high: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        digits = re.sub(r"(?<=\d)[_, ](?=\d{3}(?!\d))", "", text)
        if not digits.isdecimal() or not low <= int(digits) <= high:
            raise ValueError(f"{text!r} is out of range; write a whole number, {low} to {high}")
        return int(digits)

    return read


def byte_size(text: str) -> int:
    amount, unit = _amount_and_unit(text, "10M")
    if unit not in _BYTES_IN or not 1024 <= amount * _BYTES_IN[unit] <= 2**40:
        raise ValueError(f"{text!r} is not a size from 1K to 1024G; write 10M, say")
    return round(amount * _BYTES_IN[unit])


def duration(text: str) -> float:
    """Seconds. The unit is required: a bare 30 could be seconds or days."""
    amount, unit = _amount_and_unit(text, "90s, 12h or 30d")
    if unit not in _SECONDS_IN or not 0 < amount < 1e10:
        raise ValueError(
            f"{text!r} is not a length of time; write 90s, 15min, 12h, 30d or 6mo, say"
        )
    return amount * _SECONDS_IN[unit]


def moment(text: str, *, is_end: bool = False) -> float:
    """A time ago, a day, or a date and time. A day is meant whole, from its start to its end."""
    text = text.strip().lower().removesuffix("ago").strip()
    with contextlib.suppress(ValueError):
        return time.time() - duration(text)
    named = {"today": date.today(), "yesterday": date.today() - timedelta(days=1)}
    with contextlib.suppress(ValueError, OverflowError):
        day = (named.get(text) or date.fromisoformat(text)) + timedelta(is_end)
        return datetime(day.year, day.month, day.day).timestamp()
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text.upper()).timestamp()
    raise ValueError(f"{text!r} is not understood; write 2h, 3d or 2026-01-31T09:00, say")


class Ambiguous(ValueError):
    """A value with two readings. Release 0.2.0 took it, so it must not stop the daemon."""

    def __init__(self, problem: str, safer: float) -> None:
        super().__init__(problem)
        self.safer = safer


def age(text: str) -> float:
    """A duration after which something is deleted. There, `m` could as well mean months."""
    seconds = duration(text)
    amount, unit = _amount_and_unit(text, "30d")
    if unit == "m":
        problem = f"{text!r} could mean minutes or months; write {amount:g}mo or {amount:g}min"
        raise Ambiguous(problem, amount * _SECONDS_IN["mo"])
    return seconds


def file_mode(text: str) -> int:
    if not re.fullmatch(r"(0o?)?[0-7]{3}", text):
        raise ValueError(f"{text!r} is not an octal file mode; write 0660, say")
    return int(text[-3:], 8)


def path(text: str) -> Path:
    if not text or "\0" in text:
        raise ValueError("a path is missing")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError(f"{text!r} starts at no known home; write it from the root") from None


def one_line(text: str) -> str:
    if not text or not text.isprintable() or len(text) > 200:
        raise ValueError("write one line of 1 to 200 characters")
    return text


def secret(text: str) -> str:
    if len(text) < 16:
        raise ValueError("write 16 random characters or more; `openssl rand -hex 16` makes some")
    return one_line(text)


def reply_text(text: str) -> str:
    if re.match(r"[45](\d\d\b|\.\d)", text):
        raise ValueError("leave out the codes: 550 5.7.1 is put in front")
    if not text.isascii():
        raise ValueError("an SMTP reply must be ASCII; remove the other characters")
    return one_line(text)


def host_name(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+", text):
        raise ValueError(f"{text!r} is not a host name; write mx.example.org, say")
    return text.lower().rstrip(".")


def authserv_id(text: str) -> str:
    name, slash, method = text.lower().partition("/")
    if slash and method not in ("dkim", "dmarc", "spf"):
        raise ValueError(f"{text!r} names no method; end it in /dkim, /dmarc or /spf")
    return host_name(name) + slash + method


def network(text: str) -> Network:
    try:
        # Postfix writes IPv6 networks in brackets, and people paste from mynetworks.
        return ipaddress.ip_network(re.sub(r"[\[\]]", "", text), strict=False)
    except ValueError:
        raise ValueError(f"{text!r} is not a network; write 192.0.2.0/24, say") from None


def in_ascii(name: str) -> str:
    """An address or a domain, with the domain in its `xn--` spelling, which is the one compared."""
    local, at, host = name.rpartition("@")
    if host.isascii():
        return name
    # Python's own `idna` codec follows the rules of 2003, under which straße is strasse.
    labels = unicodedata.normalize("NFKC", host).lower().split(".")
    spelt = [
        each if each.isascii() else f"xn--{each[:63].encode('punycode').decode()}"
        for each in labels
    ]
    return local + at + ".".join(spelt)


def address_or_domain(text: str) -> str:
    """Lower-cased `user@example.org`, or `example.org` for a whole domain."""
    pattern = text.lower().strip("<>").removeprefix("mailto:")
    pattern = pattern.removeprefix("*@").removeprefix("@").rstrip(".")
    if not re.fullmatch(r"([^\s@*]+@)?\w[\w.-]*", pattern):
        raise ValueError(
            f"{text!r} is not an address or a domain; only rules and lists take wildcards"
        )
    host = pattern.rpartition("@")[2]
    if host.replace(".", "").isdecimal():
        raise ValueError(f"{text!r} is an IP address; list it under clients")
    if "." not in host and host != "localhost":
        raise ValueError(f"{text!r} would never match; write user@example.org or example.org")
    return in_ascii(pattern)


def list_entry(text: str) -> str:
    """The same, or a pattern: of addresses if it has an `@`, and otherwise of domains."""
    pattern = text.lower().strip("<>").removeprefix("*@").removeprefix("@").rstrip(".")
    if "*" not in pattern and "?" not in pattern:
        return address_or_domain(text)
    if not re.search(r"\w", pattern):
        raise ValueError(f"{text!r} would match every address; name a part of it")
    if not re.search(r"[^\d.*?]", pattern):
        raise ValueError(f"{text!r} looks like a network; list it under clients, as 192.0.2.0/24")
    if not re.fullmatch(r"([^\s@]{1,200}@)?[\w*?][\w.*?-]{0,253}", pattern):
        raise ValueError(f'{text!r} is not understood; write "*.example.org" or "news-*@*", say')
    return pattern


def domain(text: str) -> str:
    pattern = address_or_domain(text)
    if "@" in pattern:
        raise ValueError(f"{text!r} is an address; write only its domain")
    return pattern


def address(text: str) -> str:
    if not re.fullmatch(r"[^\s@*]+@\S+", text):
        raise ValueError(f"{text!r} is not an address; write alice@example.org, say")
    return address_or_domain(text)


def login(text: str) -> str:
    return one_line(text).lower()


def delimiters(text: str) -> str:
    """Each character is one, as in Postfix."""
    if not re.fullmatch(r"[!#$%&'*+/=?^_`{|}~.-]*", text):
        raise ValueError(f'{text!r} cannot be a delimiter; write "+", "+-" or off, say')
    return text


def _tcp_address(text: str, other_form: str) -> TcpAddress:
    match = re.fullmatch(r"(?:inet:)?(?:\[([\w:.%]+)\]|([\w.-]+)):(\d{1,5})", text)
    if not match or not 1 <= int(match[3]) <= 65535:
        raise ValueError(
            f"{text!r} is not an address; write HOST:PORT with a port from 1 to 65535, "
            f"such as 127.0.0.1:10025, or {other_form}"
        )
    return TcpAddress(match[1] or match[2], int(match[3]))


def listen_address(text: str) -> ListenAddress:
    kind, _, rest = text.partition(":")
    return UnixAddress(path(rest)) if kind.lower() == "unix" else _tcp_address(text, "unix:PATH")


def relay_address(text: str) -> RelayAddress:
    kind, _, rest = text.partition(":")
    if kind.lower() == "maildir":
        return MaildirAddress(path(rest))
    return _tcp_address(text, "maildir:PATH")


def imap_address(text: str) -> TcpAddress:
    return _tcp_address(text, "off")


def web_address(text: str) -> str:
    """Without a slash at the end."""
    form = r"(https?)://([a-z0-9.-]+|\[[0-9a-f:]+\])(:\d{1,5})?((?:/[\w.~-]+)*)/*"
    if not (match := re.fullmatch(form, text, re.IGNORECASE | re.ASCII)):
        raise ValueError(f"{text!r} is not a web address; write https://spam.example.org, say")
    return f"{match[1]}://{match[2]}{match[3] or ''}".lower() + match[4]


def redis_url(text: str) -> str:
    # The error never quotes the URL, which may hold a password.
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("redis", "rediss", "unix") and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(
            "write redis://HOST:PORT/DB, rediss://HOST:PORT/DB or unix://PATH, "
            "and percent-encode any / ? # or @ in a password"
        )
    return text
