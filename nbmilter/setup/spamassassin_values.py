"""SpamAssassin's values as ours. Each function raises ValueError with the reason if it cannot."""

import ipaddress
import re
from collections.abc import Iterable, Mapping
from typing import Any

from nbmilter.config import values
from nbmilter.config.values import Network
from nbmilter.policy import points, probability_of

_TEMPLATE_TAGS = re.compile(r"(?:[/:=]?\s*_[A-Z][A-Z0-9]+(?:\([^()]*\))?_)+")


def threshold(score: str) -> float:
    """The shortest probability that shows as so many points."""
    if not re.fullmatch(r"[+-]?\d{1,9}(\.\d*)?", score):
        raise ValueError("SpamAssassin refuses it too; write a number, such as 5 or 4.5")
    exact = probability_of(float(score) / points(1))
    # A hundredth of the distance to 0 or 1 is 0.02 points.
    tolerance = min(exact, 1 - exact) / 100
    roundings = (round(exact, digits) for digits in range(1, 18))
    return next((each for each in roundings if abs(each - exact) <= tolerance), exact)


def subject_tag(template: str) -> str:
    """Without the likes of _SCORE_, and the brackets that held only those."""
    if "\N{REPLACEMENT CHARACTER}" in template:
        raise ValueError("the text is not UTF-8; save the file as UTF-8")
    tag = template.replace("\t", " ")
    if _TEMPLATE_TAGS.search(tag):
        tag = re.sub(r"\s*(\(\s*\)|\[\s*\])", "", _TEMPLATE_TAGS.sub("", tag)).strip()
    if not tag or tag.lower() in values.OFF_WORDS:
        raise ValueError("a subject tag is fixed text, such as [SPAM]")
    return values.one_line(tag)


def patterns(glob: str, *, has_subdomains: bool) -> list[str]:
    """`has_subdomains` says whether a domain in our list covers its subdomains."""
    if not glob.isprintable() or "\N{REPLACEMENT CHARACTER}" in glob:
        raise ValueError("it holds a character that no address has")
    glob = glob.strip("\"'")
    if has_subdomains and (found := re.fullmatch(r"(?:\*@)?\*\.([^*?@]+\.[^*?@]+)", glob)):
        return [values.domain(found[1])]
    if "@" in glob[1:]:
        return [values.list_entry(glob)]
    if "*" not in glob or "@" in glob:
        raise ValueError("it matches no address in SpamAssassin; a domain is *@example.org")
    # Theirs is for the whole address, and ours without an `@` for the domain.
    sides = [glob] * glob.startswith("*") + [f"{glob}@*"] * glob.endswith("*")
    return list(map(values.list_entry, sides or [glob.replace("*", "*@*", 1)]))


def networks(text: str) -> list[Network]:
    """Of an address, a range, or a network, which may be short, as in `192.168.` and `10/8`."""
    try:
        if "-" in text:
            first, last = map(ipaddress.ip_address, text.split("-"))
            return list(ipaddress.summarize_address_range(first, last))
        address, _, mask = text.partition("/")
        if re.fullmatch(r"(\d{1,3}\.){0,3}\d{1,3}\.?", address):
            octets = [str(int(each)) for each in address.rstrip(".").split(".")]
            address, mask = ".".join([*octets, "0", "0", "0"][:4]), mask or str(8 * len(octets))
        return [values.network(f"{address}/{mask}" if mask else address)]
    except (ValueError, TypeError):
        raise ValueError("it is not an IP address, a network or a range") from None


def without_exclusions(is_included: Mapping[Network, bool]) -> list[Network]:
    """The smallest network that holds an address decides."""
    kept: list[Network] = []
    for network in sorted(is_included, key=lambda each: each.prefixlen):
        if not is_included[network]:
            kept = without(kept, [network])
        elif not any(map(network.overlaps, kept)):
            kept.append(network)
    return sorted(kept, key=lambda each: (each.version, int(each.network_address)))


def without(networks: list[Network], holes: Iterable[Network]) -> list[Network]:
    for hole in holes:
        networks = [piece for each in networks for piece in _without(each, hole)]
    return networks


def _without(network: Any, hole: Any) -> Iterable[Network]:
    if not network.overlaps(hole):
        return [network]
    return [] if network.subnet_of(hole) else list(network.address_exclude(hole))
