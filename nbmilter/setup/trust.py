"""Trusts OpenDKIM and OpenDMARC, as far as the border can keep out what senders forge.

header_checks remove the Authentication-Results in our name before the milters write theirs. They
also meet what a policy service has prepended, and cannot tell that from a forgery. So where such a
service may report on SPF, fields that say no more than that stay, and nbmilter believes neither
them nor an OpenDMARC that reads them. The mail server's own verdicts do not suffer either way.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from nbmilter.doctor.authentication import CHECK_SPF_ITSELF, TABLE_FILE, ids_in, pass_in, removes
from nbmilter.doctor.postfix import Postfix, Service, list_items, read_postfix
from nbmilter.doctor.routes import Route, our_routes, routes_from
from nbmilter.doctor.verifiers import (
    RECEIVED_SPF,
    RESULTS,
    Verifier,
    policy_services_of,
    verifiers_of,
)
from nbmilter.setup.daemon import ConfigFile
from nbmilter.setup.plan import Plan, PlanStep, edits_for, read_text
from nbmilter.setup.postconf import Copies

_TABLE = f"regexp:$config_directory/{TABLE_FILE}"
_FOR_ATTACHMENTS = ("mime_header_checks", "nested_header_checks")
_REFERENCE = re.compile(r"\$(header_checks\b|[{(]header_checks[})])")

_HEAD = "# Anyone can write your server's name into a message (RFC 8601 section 5).\n"
_START, _SPACE, _COMMENT = "^[^:]*:[[:space:]]*", "[[:space:]]", r'\([^()"\\]*\)'
_PLAIN_ID = (
    rf"{_START}[[:alnum:]./_-]*[[:alnum:]]"
    rf"({_SPACE}+[[:alnum:]]|\.?{_SPACE}*({_COMMENT})?{_SPACE}*[;=])"
)
# policyd-spf copies the sender's address into a comment, with its quotes and parentheses.
_FULL_COMMENT = r"\(([^()\\]|\\.|\(([^()\\]|\\.)*\))*\)"
_OF_A_POLICY_SERVICE = (
    rf'^([^;()"\\]|{_COMMENT})*'
    rf"(;{_SPACE}*(none{_SPACE}*({_FULL_COMMENT})?|(spf|iprev|auth|dnswl)="
    rf'([^;()"\\]|"[^;()"\\]*"|{_FULL_COMMENT})*))+;?$'
)


def border_table(spares_spf: Mapping[str, bool]) -> str:
    """For each id, whether the results of a policy service must stay."""
    lines = [
        f"if /^{RESULTS}:/",
        "# An id that is quoted, escaped or split by a comment could be read as yours.",
        f"!%{_PLAIN_ID}% IGNORE",
        "# One rule for each id in authentication.trusted that this server writes.",
    ]
    for name, is_spared in sorted(spares_spf.items()):
        rule = rf"/{_START}{_escaped(name)}\.*[^[:alnum:]._-]/ IGNORE"
        lines += [f"if !/{_OF_A_POLICY_SERVICE}/", rule, "endif"] if is_spared else [rule]
    return _HEAD + "\n".join([*lines, "endif", ""])


def plan_trust(
    copies: Copies, config_file: ConfigFile, folder: Path, others: Mapping[Path, Postfix]
) -> Plan:
    """Edits the copies and the config file. The plan is for the table of header checks.

    `others` are the other instances whose mail nbmilter gets.
    """
    postfix, trusted = copies.postfix, config_file.config.authentication.trusted
    ours, live = our_routes(config_file.config, postfix), read_postfix(folder)
    instances = {folder: postfix, **others}
    verifiers = [v for each in instances.values() for v in _verifiers(each)]
    written_here = {each.authserv_id for each in _verifiers(postfix)}
    for service in postfix.border():  # By a milter that we do not know, on the admin's word.
        if any(r.mode == "milter" and r not in ours for r in routes_from(service, postfix)):
            written_here |= {service.settings["myhostname"].lower()}.intersection(ids_in(trusted))
    names = written_here | {each.authserv_id for each in verifiers}

    entries, rules, notes = [e for e in trusted if e.partition("/")[0] not in names], {}, []
    for name in sorted(names):
        writers = [each for each in verifiers if each.authserv_id == name]
        unchanged = {**others, **({} if name in written_here else {folder: live})}
        if obstacle := next(_obstacles(name, writers, postfix, ours, unchanged), None):
            notes.append(f"The results of {name} are not trusted: {obstacle}.")
            continue
        spares_spf = any(map(_may_prepend_results, instances.values()))
        methods, reason = _believable(writers, spares_spf, names)
        entries += [f"{name}/{method}" for method in methods] if reason else [name]
        if reason:
            notes.append(f"Of {name}, only {' and '.join(methods)} results are trusted: {reason}.")
        if name in written_here:
            rules[name] = spares_spf
    if set(entries) != set(trusted):
        added = [entry for entry in entries if entry not in trusted]
        only_adds = set(trusted) <= set(entries)
        config_file.set({"authentication.trusted": added if only_adds else tuple(entries)})

    was = read_text(folder / TABLE_FILE)
    forgeries = [pass_in(name, method) for name in rules for method in ("dmarc", "spf")]
    if was is None and all(removes(f, each, live) for f in forgeries for each in live.entrances()):
        return Plan([], notes)
    for service in postfix.entrances() if rules else ():
        _check_first(copies, copies.postfix.cleanup_of(service))
    text = (border_table(rules) if rules else "") + _admins_rules(was or "", written_here)
    return Plan([PlanStep(edits_for({folder / TABLE_FILE: text} if written_here else {}))], notes)


def _verifiers(postfix: Postfix) -> list[Verifier]:
    return [verifier for each in postfix.entrances() for verifier in verifiers_of(each, postfix)]


def _may_prepend_results(postfix: Postfix) -> bool:
    services = (policy_services_of(each, postfix) for each in postfix.entrances())
    return any(RESULTS in policy.fields for policies in services for policy in policies)


def _obstacles(
    name: str,
    writers: list[Verifier],
    postfix: Postfix,
    ours: list[Route],
    unchanged: Mapping[Path, Postfix],
) -> Iterator[str]:
    if any(each.lacks_spf for each in writers):
        yield f"OpenDMARC has no source of SPF. {CHECK_SPF_ITSELF}, and run this again"
    for service in postfix.entrances():
        if service.skips("header_body_checks"):
            yield f"forgeries cannot be removed while {service.name} has no_header_body_checks"
    for service in _second_passes(postfix, ours):
        if service.skips("header_body_checks"):
            continue
        yield (
            f"filtered mail returns through the service {service.name}, where the genuine results "
            "would be removed too. Add no_header_body_checks to its receive_override_options"
        )
    for folder, other in unchanged.items():
        if not all(removes(pass_in(name, "dmarc"), each, other) for each in other.entrances()):
            yield f"the Postfix of {folder} lets forgeries in, and nbmilter gets its mail too"


def _second_passes(postfix: Postfix, ours: list[Route]) -> Iterator[Service]:
    """Where another content filter may hand back what the verifiers have seen."""
    servers = postfix.border() + [each for each in postfix.services if postfix.is_way_back(each)]
    for route in (route for each in servers for route in routes_from(each, postfix)):
        if route.setting == "content_filter" and route not in ours:
            is_piped = route.transport and route.transport.program == "pipe"
            for each in postfix.services:
                if each.program == "pickup" if is_piped else postfix.is_way_back(each):
                    yield each


def _believable(
    writers: list[Verifier], spares_spf: bool, names: set[str]
) -> tuple[list[str], str | None]:
    """The methods, and why not all."""
    for each in (each for each in writers if each.program == "opendmarc"):
        if not each.settings:
            return [
                "dkim"
            ], "OpenDMARC's config file was not found, so its source of SPF is unknown"
        if strangers := sorted(each.ids_it_believes - names):
            return ["dkim"], f"OpenDMARC believes {strangers[0]}, whose results anyone can write"
        if each.believes_forged(RECEIVED_SPF) or (spares_spf and each.believes_forged(RESULTS)):
            return ["dkim"], f"a sender could hand OpenDMARC an SPF pass. {CHECK_SPF_ITSELF}"
    reason = "a policy service's SPF results cannot be told from a sender's, and must stay"
    return ["dkim", "dmarc"], reason if spares_spf else None


def _admins_rules(table: str, names: set[str]) -> str:
    """All but what setup writes, or wrote in 0.2.0, when it removed too much."""
    table = re.sub(rf"(?ms)^if /\^{RESULTS}:/$.*^endif\n", "", table)
    old = {f"/^{RESULTS}:.*{_escaped(name)}/ IGNORE" for name in names}
    old |= {f"/^{RECEIVED_SPF}:/ IGNORE", _HEAD.strip()}
    kept = (line for line in table.splitlines() if line not in old)
    return "".join(f"{line}\n" for line in kept if not line.startswith("# Give a line to each id"))


def _escaped(name: str) -> str:
    return name.replace(".", r"\.")


def _check_first(copies: Copies, cleanup: Service) -> None:
    """The first table that matches decides. Attached messages keep the checks that they had."""
    key = copies.key_of(cleanup, "header_checks")
    theirs = list_items(copies.written.get(key, ""))
    if theirs[:1] == [_TABLE]:
        return
    theirs = [table for table in theirs if table != _TABLE]
    if key == "header_checks":
        _keep_apart(copies, ",".join(theirs))
    else:
        for name in _FOR_ATTACHMENTS:
            if copies.key_of(cleanup, name) not in copies.written:
                copies.set_list(f"{cleanup.key}/{name}", theirs)
    copies.set_list(key, [_TABLE, *theirs])


def _keep_apart(copies: Copies, theirs: str) -> None:
    """Whatever refers to main.cf's header_checks gets the tables that it has now."""
    defaulted = [name for name in _FOR_ATTACHMENTS if name not in copies.written]
    changes: dict[str, str | None] = dict.fromkeys(defaulted, theirs)
    for key, value in copies.written.items():
        if "/" not in key:
            changes[key] = _REFERENCE.sub(lambda _: theirs, value)
        elif key.endswith("/header_checks"):
            own = (key.replace("/header_checks", f"/{name}") for name in defaulted)
            changes |= {each: "$header_checks" for each in own if each not in copies.written}
    copies.change(changes)
