"""What the milter tells Postfix at the end of a message. No sockets."""

from typing import NamedTuple

from nbmilter.config.schema import Config
from nbmilter.frontends import actions, handoff
from nbmilter.frontends import milter_codec as codec
from nbmilter.frontends.pipeline import Arrival, Outcome, silenced
from nbmilter.mail import editing
from nbmilter.policy import Verdict, is_left_alone, verdict_headers


class Editor(NamedTuple):
    """Delivers by telling Postfix how to change its copy."""

    config: Config
    options: codec.Options
    arrival: Arrival
    header: bytes
    forged: list[bytes]
    """The name of each verdict field that the message came with."""

    async def deliver(self, verdict: Verdict) -> Outcome:
        config, options, arrival, _, forged = self
        if is_left_alone(config, arrival.envelope):
            return Outcome("delivered", codec.CONTINUE)
        edits = [codec.delete_fields(forged)] if forged else []
        if tag := actions.subject_tag(config, verdict):
            edits.append(self._subject_edit(tag))
        seal = handoff.seal_for_lmtp(config, verdict, arrival.raw, arrival.envelope)
        for name, value in reversed(verdict_headers(verdict) + seal):
            edits.append(codec.prepend_field(name.encode(), f" {value}".encode(), options))
        edits += map(codec.delete_recipient, sorted(silenced(config, arrival.envelope)))
        if verdict.action == "quarantine":
            edits.append(codec.hold(b"nbmilter: spam"))
        return Outcome("delivered", b"".join([*edits, codec.CONTINUE]))

    def _subject_edit(self, tag: str) -> bytes:
        subject = editing.subject_value(self.header)
        tagged = editing.tag_subject(subject or b"", tag, b"\n")
        if subject is None:
            return codec.prepend_field(b"Subject", tagged, self.options)
        return codec.change_field(b"Subject", tagged, self.options) if tagged != subject else b""


def packets_for(outcome: Outcome) -> bytes:
    if outcome.fate == "delivered":
        return outcome.reply
    return codec.DISCARD if outcome.fate == "withheld" else codec.smtp_reply(outcome.reply)
