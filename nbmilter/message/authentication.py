"""What the site's own verifiers wrote in Authentication-Results (RFC 8601)."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from nbmilter.message.addresses import domain_of, organisation, without_asides

Proof = Literal["unknown", "passed", "unproven", "failed"]
"""Of the From address. `failed` is DMARC's word, and `unproven` any other check without a pass."""

_MOST_SIGNERS = 4
_TEMPORARY = ("temperror", "tempfail")
_NO_POLICY = re.compile(
    rb"(?i)dmarc\s*+=\s*+fail[^;]{0,300}\b(?:p|policy|policy\.dmarc)\s*+=\s*+none\b"
)
_ID_WITHIN = 500
# In place of a pass that may be forged. It proves nothing, but the mail may well be genuine.
_UNBELIEVED = "unbelieved"
_PAIR = re.compile(r"(?<![\w./-])([\w.-]++)(?:/\d+)?\s*+=\s*+(\S*)")
_DOMAIN_PROPERTIES = {
    "dmarc": ("header.from",),
    "dkim": ("header.d", "header.i"),
    "spf": ("smtp.mailfrom",),
}


class Authentication(NamedTuple):
    proof: Proof = "unknown"
    signers: tuple[str, ...] = ()
    """Other organisations that passed DKIM or SPF, such as a list's."""
    is_failure_expected: bool = False
    envelope_sender: str = ""


class _MethodResult(NamedTuple):
    method: str
    outcome: str
    identity: str

    @property
    def owner(self) -> str:
        return _owner(self.identity)


def authentication_of(
    author: str, fields: Sequence[bytes], trusted: Container[str]
) -> Authentication:
    """`fields` are the values of Authentication-Results. Only the `trusted` ids are believed."""
    owner = _owner(author)
    by_field = [list(_results(field, trusted)) for field in fields]
    results = [each for found in by_field for each in found]
    # Beside a failure of DMARC, a pass in another field is older than that verdict, or forged.
    failing = next((found for found in by_field if _fails_dmarc(found)), None)
    proof: Proof = "unknown"
    if _has_passed(failing or results, owner):
        proof = "passed"
    elif any(each.outcome in _TEMPORARY and each.owner in (owner, "") for each in results):
        proof = "unknown"  # That check might have passed (RFC 7489, 6.6.2).
    elif failing:
        proof = "failed"
    elif results and all(each.outcome != _UNBELIEVED for each in results):
        proof = "unproven"
    signers = {each.owner for each in results if each.outcome == "pass"} - {owner, ""}
    is_expected = proof == "failed" and _NO_POLICY.search(fields[by_field.index(failing or [])])
    envelope_sender = next((each.identity for each in results if each.method == "spf"), "")
    return Authentication(
        proof, tuple(sorted(signers)[:_MOST_SIGNERS]), bool(is_expected), envelope_sender
    )


def is_believed(authserv_id: str, method: str, trusted: Container[str]) -> bool:
    """An entry is an id, or `ID/METHOD` for just those of its results."""
    return authserv_id in trusted or f"{authserv_id}/{method}" in trusted


def _fails_dmarc(results: Iterable[_MethodResult]) -> bool:
    return any((each.method, each.outcome) == ("dmarc", "fail") for each in results)


def _has_passed(results: Iterable[_MethodResult], owner: str) -> bool:
    return bool(owner) and any(
        each.owner == owner or (each.method == "dmarc" and not each.owner)
        for each in results
        if each.outcome == "pass"
    )


def _results(field: bytes, trusted: Container[str]) -> Iterator[_MethodResult]:
    writer, *statements = without_asides(field.decode(errors="replace")).lower().split(";")
    # A version may follow the id, and OpenDKIM can append a slash and the queue id.
    name = "".join(writer.split()[:1]).partition("/")[0].rstrip(".")
    believed = [method for method in _DOMAIN_PROPERTIES if is_believed(name, method, trusted)]
    # The border removes forgeries by the id's plain spelling, so no other spelling will do.
    if not believed or name.encode() not in field[:_ID_WITHIN].lower():
        return
    for statement in statements:
        pairs = _PAIR.findall(statement)
        if pairs and (names := _DOMAIN_PROPERTIES.get(pairs[0][0])):
            stated = dict(reversed(pairs))
            identity = next((stated[each] for each in names if each in stated), "")
            method, outcome = pairs[0]
            if not identity and "smtp.helo" in stated:
                outcome = "none"  # It is about the client's greeting, and not about any sender.
            if method in believed or outcome == "pass":
                outcome = outcome if method in believed else _UNBELIEVED
                yield _MethodResult(method, outcome, identity)


def _owner(identity: str) -> str:
    return organisation(domain_of(identity))
