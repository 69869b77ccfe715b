"""What is kept of a message for scoring and learning."""

from dataclasses import dataclass
from typing import NamedTuple

from nbmilter.message.addresses import domain_of, party_of
from nbmilter.message.authentication import Proof


class Document(NamedTuple):
    """Decoded, normalised and capped fields. The journal stores these, so fields are only added."""

    headers: str = ""
    """A line for each header field other than Received and Subject, with its name."""
    received: str = ""
    """A line for each of the oldest Received fields, newest first."""
    subject: str = ""
    text: str = ""
    """What a reader sees: a line for each text part."""
    html: str = ""
    """The tags of the HTML parts, after a little of any text that they hide."""
    links: str = ""
    """Each web address once, without its scheme."""
    parts: str = ""
    """The type and name of each MIME part, attachments included."""


class Sender(NamedTuple):
    """Addresses are in lower case, with domains in ASCII. Lessons store it: only add fields."""

    address: str = ""
    """Of From."""
    name: str = ""
    proof: Proof = "unknown"
    is_failure_expected: bool = False
    """The domain's DMARC policy is `p=none`."""
    route: tuple[str, ...] = ()
    """Marks of the way it came. Two messages came the same way if they share one.

    For an authenticated sender that is `direct`, or the forwarder. For any other, they are the last
    outside hop and whoever else handled the message. It is empty if nothing shows the way.
    """
    is_forwarded: bool = False
    """Anyone can claim that."""
    signers: tuple[str, ...] = ()
    """Other organisations that passed DKIM or SPF, such as a list's."""
    reply_to: str = ""
    list_id: str = ""
    list_address: str = ""
    """Where members post. A newsletter has none."""
    is_bulk: bool = False
    is_automatic: bool = False
    """A bounce, a vacation reply or the like."""
    addressees: tuple[str, ...] = ()
    """The first few in To."""
    answers: tuple[str, ...] = ()
    """The Message-IDs that it refers to, the nearest first."""

    @property
    def domain(self) -> str:
        return domain_of(self.address)

    @property
    def party(self) -> str:
        return party_of(self.address)

    @property
    def group(self) -> str:
        """The discussion list that it came through, or else its party."""
        return self.list_id if self.list_address else self.party


_NOBODY = Sender()


@dataclass(frozen=True, slots=True)
class Message:
    document: Document
    identity: bytes
    """16 bytes, the same for the copy on the wire and the delivered one."""
    message_id: str
    is_gtube: bool
    sender: Sender = _NOBODY
    is_mail: bool = True
    """Anything can be scored, but only mail is learned."""
    attachments: tuple[str, ...] = ()
    """Their names."""
    is_read_whole: bool = True
    """False if the scan budget may have hidden links or attachments."""


@dataclass(frozen=True, slots=True)
class Site:
    """What this site adds to mail, and the reader therefore ignores."""

    own_hosts: tuple[str, ...] = ()
    subject_tag: str | None = None
    trusted: tuple[str, ...] = ()
    """The ids under which its verifiers write Authentication-Results."""
    organisations: frozenset[str] = frozenset()
    """Those of its own domains and hosts."""


class Example(NamedTuple):
    document: Document
    is_spam: bool
