"""Trusts OpenDKIM and OpenDMARC, once the border removes what senders write in their name."""

import re
from pathlib import Path

from nbmilter.doctor.authentication import FORGED_SPF, cleanup_of, forged_results, removes
from nbmilter.doctor.postfix import Postfix, Service, list_items, read_postfix
from nbmilter.doctor.verifiers import verifiers_of
from nbmilter.setup.daemon import Settings
from nbmilter.setup.files import read_text
from nbmilter.setup.plan import Plan, Step, edits_for
from nbmilter.setup.postconf import Copies
from nbmilter.shipped import shipped_file

_TABLE_FILE = "authentication.header_checks"
_TABLE = f"regexp:$config_directory/{_TABLE_FILE}"
_FOR_ATTACHMENTS = ("mime_header_checks", "nested_header_checks")
_REFERENCE = re.compile(r"\$(header_checks\b|[{(]header_checks[})])")


def plan_trust(copies: Copies, settings: Settings, folder: Path) -> Plan:
    """Edits the copies and the settings. The plan is for the table of header checks."""
    postfix, live = copies.postfix, read_postfix(folder)
    border, trusted = postfix.border(), settings.config.authentication.trusted
    verifiers = [verifier for service in border for verifier in verifiers_of(service, postfix)]
    names = {verifier.authserv_id for verifier in verifiers}
    fooled = [verifier for verifier in verifiers if verifier.believes_the_senders_spf]
    obstacle = None
    if any("no_header_body_checks" in each.items("receive_override_options") for each in border):
        obstacle = "forged results cannot be removed while port 25 has no_header_body_checks"
    elif any(verifier.is_on("rejectfailures") for verifier in fooled):
        # Taking Received-SPF away from it could turn a gateway's pass into a rejection.
        obstacle = "OpenDMARC needs SPFIgnoreResults and SPFSelfValidate to withstand a forgery"
    if obstacle:
        return Plan([], [f"Your verifiers are not trusted: {obstacle}."] if names else [])
    if untrusted := sorted(names.difference(trusted)):
        settings.set({"authentication.trusted": untrusted})

    names |= {each.settings["myhostname"].lower() for each in border}.intersection(trusted)
    if not names:
        return Plan([])
    *comments, sample = shipped_file(f"conf/postfix/{_TABLE_FILE}").read_text().splitlines()
    rules = {
        forged_results(name): sample.replace(r"mx\.example\.org", name.replace(".", r"\."))
        for name in sorted(names)
    }
    if fooled:
        rules[FORGED_SPF] = "/^Received-SPF:/ IGNORE"
    needed = [rule for field, rule in rules.items() if not _is_removed(field, live)]
    if not needed:
        return Plan([])
    lines = (read_text(folder / _TABLE_FILE) or "").splitlines() or comments
    lines += [rule for rule in needed if rule not in lines]
    for service in border:
        _check_first(copies, cleanup_of(service, copies.postfix))
    return Plan([Step(edits_for({folder / _TABLE_FILE: "\n".join([*lines, ""])}))])


def _is_removed(field: str, postfix: Postfix) -> bool:
    return all(removes(field, service, postfix) for service in postfix.border())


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
