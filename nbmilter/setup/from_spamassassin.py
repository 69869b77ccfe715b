"""SpamAssassin's settings as ours, with a remark on each line that is left out or changed."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from nbmilter.config import rules, values
from nbmilter.config.schema import Config, Thresholds
from nbmilter.config.values import Network
from nbmilter.policy import user_key
from nbmilter.setup import spamassassin_rules
from nbmilter.setup import spamassassin_values as translated
from nbmilter.setup.spamassassin_files import Line, is_user_prefs, owner_of, read_lines

_LISTS = {
    "welcomelist_from": ("allow", "from"),
    "welcomelist_auth": ("allow", "from"),
    "welcomelist_from_dkim": ("allow", "from"),
    "welcomelist_from_spf": ("allow", "from"),
    "blocklist_from": ("block", "from"),
    "all_spam_to": ("allow", "recipients"),
    "more_spam_to": ("allow", "recipients"),
    "welcomelist_to": ("allow", "recipients"),
    "blocklist_to": ("block", "recipients"),
}
_NETWORKS = ("trusted_networks", "internal_networks", "msa_networks")
_LISTED_POINTS = 100
_IF_ONLY_USERS = "if only your own users send from there, add it to authentication.own_networks"
_STRONGER_HERE = {
    "more_spam_to": "it took off 20 points; now their mail is not scored at all",
    "welcomelist_to": "it took off 6 points; now their mail is not scored at all",
    "blocklist_to": "it added 10 points; now their mail is certain spam",
}
_REASONS = {
    "welcomelist_from_rcvd": "a sender cannot be tied to a relay; if its mail passes DMARC, "
    "add it to allow.from",
    "def_welcomelist.*": "it only lowers a score, and allowed mail is not scored at all",
    "(body|rawbody|full|meta|mimeheader|tflags|priority|shortcircuit)|.*list_(subject|uri_host)": (
        "only simple header and URI rules are carried over; teach nbmilter such mail"
    ),
    "bayes_auto_learn.*": "see learning.auto",
    "(use_)?bayes.*": "nbmilter keeps a model of its own; fill it with `nbmilter learn`",
    ".*(dns|rbl|razor|pyzor|dcc).*": "nbmilter asks no DNS list or other service",
    "(clear_)?report.*|(add|remove|clear)_headers?": "nbmilter adds fixed X-Spam headers, and "
    "never wraps a message",
    "ok_(languages|locales)": "nbmilter learns your languages from your mail",
    "rewrite_subject|subject_tag": "SpamAssassin has ignored it since 3.0; see policy.subject_tag",
    "else|endif": "no `if` comes before it",
}


class Remark(NamedTuple):
    line: Line
    reason: str
    item: str | None = None
    """The part of the line that is meant, if the rest of it is fine."""


@dataclass
class Conversion:
    settings: dict[str, Any] = field(default_factory=dict)
    """In the shape of the config file."""
    owners: dict[Path, list[str]] = field(default_factory=dict)
    """The recipients that each user_prefs file was taken to be for."""
    left_out: list[Remark] = field(default_factory=list)
    changed: list[Remark] = field(default_factory=list)


def convert(paths: Iterable[Path], config: Config, domains: Sequence[str] = ()) -> Conversion:
    """A login has its mail in `domains`, or else where the config says."""
    conversion = Conversion()
    scopes: dict[str | None, _Scope] = {}
    for path in dict.fromkeys(paths):
        lines = list(read_lines(path))
        recipients: Sequence[str | None] = [None]
        if is_user_prefs(path):
            try:
                recipients = conversion.owners[path] = _recipients_of(path, config, domains)
            except ValueError as error:
                conversion.left_out += [Remark(line, str(error)) for line in lines]
                continue
        for recipient in recipients:
            scope = scopes.setdefault(recipient, _Scope(recipient, conversion))
            for line in lines:
                scope.take(line)
    for recipient in sorted(scopes, key=lambda each: each or ""):
        scopes[recipient].write()
    for remarks in (conversion.left_out, conversion.changed):
        remarks[:] = sorted(dict.fromkeys(remarks), key=lambda remark: remark.line[:2])
    return conversion


def _recipients_of(path: Path, config: Config, domains: Sequence[str]) -> list[str]:
    owner = owner_of(path)
    if owner is None:
        raise ValueError(
            "the path names no user; copy it to USER/user_prefs, or to a .cf file if it is for all"
        )
    known = user_key(config, owner)
    if "@" in owner or ("@" in known and not domains):
        return [values.address(known)]
    if domains := domains or config.authentication.own_domains:
        return [values.address(f"{owner}@{domain}") for domain in domains]
    raise ValueError(f"the address of the login {owner} is not known; give --domain")


class _Scope:
    """The settings of one recipient or, with None, of the site. A later line beats an earlier."""

    def __init__(self, recipient: str | None, conversion: Conversion) -> None:
        self._recipient = recipient
        self._conversion = conversion
        self._single: dict[str, tuple[Line, Any]] = {}
        self._lists: dict[str, dict[str, list[str]]] = defaultdict(dict)
        """By setting: our patterns for each of its globs."""
        self._rules: dict[str, tuple[Line, spamassassin_rules.Translation]] = {}
        self._scores: dict[str, float] = {}
        self._about_rules: list[tuple[str, Line]] = []
        """Each `score` and `describe`, with the name of its rule."""
        self._networks: dict[str, dict[Network, bool]] = defaultdict(dict)
        self._trusting: dict[Network, tuple[Line, str]] = {}
        """Where each of trusted_networks was written."""

    def take(self, line: Line) -> None:
        try:
            self._take(line)
        except ValueError as error:
            self._conversion.left_out.append(Remark(line, str(error)))

    def _take(self, line: Line) -> None:
        setting = line.setting
        if line.obstacle:
            raise ValueError(line.obstacle)
        if setting in ("required_score", "required_hits"):
            self._set("tag", line, translated.threshold(line.value))
        elif setting == "rewrite_header":
            self._require_site()
            self._rewrite_header(line)
        elif setting.removeprefix("un") in _LISTS:
            self._take_list(line)
        elif setting in ("header", "uri", "score", "describe"):
            self._take_rule(line, *[*line.value.split(maxsplit=1), "", ""][:2])
        elif setting in ("blocklist_subject", "blocklist_uri_host"):
            name = f"{setting}_{len(self._rules) + 1}"
            self._rules[name] = line, spamassassin_rules.listed_rule(setting, line.value)
            self._scores[name] = _LISTED_POINTS
        elif setting in _NETWORKS:
            self._require_site()
            self._each_item(line, line.value, self._add_network)
        elif setting.removeprefix("clear_") in _NETWORKS:
            self._require_site()
            self._networks.pop(setting.removeprefix("clear_"), None)
        else:
            reasons = (reason for name, reason in _REASONS.items() if re.fullmatch(name, setting))
            raise ValueError(next(reasons, "nbmilter has no such setting"))

    def _require_site(self) -> None:
        if self._recipient:
            raise ValueError("this can only be set for the whole site")

    def _set(self, name: str, line: Line, value: object) -> None:
        if name in self._single and self._single[name][1] != value:
            earlier = self._single[name][0]
            self._conversion.left_out.append(Remark(earlier, f"{line.place} replaces it"))
        self._single[name] = line, value

    def _rewrite_header(self, line: Line) -> None:
        header, template = [*line.value.split(maxsplit=1), "", ""][:2]
        if header.lower() != "subject":
            raise ValueError("only the subject can be rewritten")
        tag = translated.subject_tag(template) if template else None
        self._set("subject_tag", line, tag)
        if tag and tag != template:
            self._conversion.changed.append(Remark(line, f"the tag is the fixed text {tag}"))

    def _take_rule(self, line: Line, name: str, rest: str) -> None:
        if line.setting == "score":
            # Of four scores, the last is for a site with Bayes and network tests.
            if not re.fullmatch(r"([+-]?\d*\.?\d+(\s+|$)){1,4}", rest):
                raise ValueError("only plain numbers are carried over")
            self._scores[name] = min(max(float(rest.split()[-1]), -_LISTED_POINTS), _LISTED_POINTS)
        if line.setting in ("score", "describe"):
            self._about_rules.append((name, line))
            return
        if earlier := self._rules.pop(name, None):
            self._conversion.left_out.append(Remark(earlier[0], f"{line.place} replaces it"))
        if name.startswith("__"):
            raise ValueError("it only serves a meta rule")
        if any(name.lower() == each.lower() for each in self._rules):
            raise ValueError("another rule has this name in other letter case")
        is_uri = line.setting == "uri"
        translate = spamassassin_rules.uri_rule if is_uri else spamassassin_rules.header_rule
        self._rules[rules.name(name)] = line, translate(rest)

    def _written_rules(self) -> list[dict[str, Any]]:
        written, conversion = [], self._conversion
        for name, (line, (conditions, differences)) in self._rules.items():
            points = round(self._scores.get(name, 0.01 if name.startswith("T_") else 1), 3)
            if not points:
                conversion.left_out.append(Remark(line, "its score of 0 turns it off"))
                continue
            written.append({"name": name, **conditions, "then": f"{points:+g}"})
            reasons = [*differences, *["it now needs authentication"] * (points < 0)]
            if self._recipient:
                reasons.append("SpamAssassin ignored it, unless allow_user_rules was on")
            conversion.changed += [Remark(line, each) for each in reasons]
        conversion.left_out += [
            Remark(line, "no rule of this name is carried over")
            for name, line in self._about_rules
            if name not in self._rules
        ]
        return written

    def _each_item(self, line: Line, text: str, take: Callable[[Line, str], None]) -> None:
        items = re.findall(r"[^\s,;]+", text.lower())
        if not items:
            raise ValueError("it lists nothing")
        for item in items:
            try:
                take(line, item)
            except ValueError as error:
                self._conversion.left_out.append(Remark(line, str(error), item))

    def _take_list(self, line: Line) -> None:
        globs = line.value
        if line.setting.endswith("_dkim") and len(words := globs.lower().split()) > 1:
            globs, signer = words[:2]
            if not globs.endswith((f"@{signer}", f".{signer}")):
                raise ValueError("only the From domain's own signature authenticates it")
        self._each_item(line, globs, self._remove if line.setting.startswith("un") else self._add)

    def _add(self, line: Line, glob: str) -> None:
        is_from = _LISTS[line.setting][1] == "from"
        patterns = translated.patterns(glob, has_subdomains=is_from)
        if not is_from and self._recipient and patterns != [self._recipient]:
            raise ValueError(f"the file of {self._recipient} cannot speak for other recipients")
        self._lists[line.setting][glob] = patterns
        if reason := _STRONGER_HERE.get(line.setting):
            self._conversion.changed.append(Remark(line, reason))

    def _remove(self, line: Line, glob: str) -> None:
        if not self._lists[line.setting.removeprefix("un")].pop(glob, None):
            if self._recipient:
                raise ValueError("a user's lists add to the site's, and cannot take from them")
            raise ValueError("no earlier line lists it")

    def _add_network(self, line: Line, text: str) -> None:
        is_included = not text.startswith("!")
        would_be_own = is_included and line.setting != "internal_networks"
        for network in translated.networks(text.removeprefix("!")):
            if would_be_own and network.prefixlen <= 1:
                raise ValueError("all mail would count as outbound")
            if would_be_own and network.is_loopback:
                raise ValueError("outside mail comes from loopback too, as through fetchmail")
            self._networks[line.setting].setdefault(network, is_included)
            if would_be_own and line.setting == "trusted_networks":
                self._trusting[network] = line, text
        if not would_be_own and is_included:
            raise ValueError("mail through your MXes is scored; put their names in own_hosts")

    def _own_networks(self) -> list[Network]:
        """Those that bring no outside mail. SpamAssassin trusts a host only not to forge."""
        trusted, internal, own = (
            translated.without_exclusions(self._networks[n]) for n in _NETWORKS
        )
        for network, (line, text) in self._trusting.items():
            if network not in self._networks["trusted_networks"]:
                continue
            if not self._networks["internal_networks"]:
                reason = "without internal_networks, SpamAssassin takes it for an MX or a relay"
            elif network.is_global:
                reason = "a public host that is not internal may forward anyone's mail"
            else:
                rest = translated.without([n for n in trusted if n.overlaps(network)], internal)
                own += (each for each in rest if not each.is_global)
                continue
            self._conversion.left_out.append(Remark(line, f"{reason}; {_IF_ONLY_USERS}", text))
        return translated.without_exclusions(dict.fromkeys(own, True))

    def write(self) -> None:
        own = ("recipients", self._recipient) if self._recipient else ()
        if "tag" in self._single:
            tag = self._single["tag"][1]
            self._section(*own, "thresholds")["tag"] = tag
            if tag < Thresholds().unsure:
                self._section(*own, "thresholds")["unsure"] = "off"
        if "subject_tag" in self._single and (tag := self._single["subject_tag"][1]):
            self._section("policy")["subject_tag"] = tag
        for setting, (kind, name) in _LISTS.items():
            if patterns := [each for some in self._lists[setting].values() for each in some]:
                section = self._section(*(own if own and name == "from" else ["policy"]), kind)
                section[name] = sorted({*section.get(name, ()), *patterns})
                if setting == "blocklist_from":
                    # So does welcomelist_from cover the envelope sender, but anyone can forge that.
                    exact = (
                        translated.patterns(glob, has_subdomains=False)
                        for glob in self._lists[setting]
                    )
                    section["senders"] = sorted({each for some in exact for each in some})
        if written := self._written_rules():
            self._section(*own)["rules"] = written
        if networks := self._own_networks():
            self._section("authentication")["own_networks"] = list(map(str, networks))

    def _section(self, *names: str) -> dict[str, Any]:
        section = self._conversion.settings
        for name in names:
            section = section.setdefault(name, {})
        return section
