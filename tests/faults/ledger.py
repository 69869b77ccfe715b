"""The account of every message: what its sender was told, and what reached the next hop.

A message's number is in its envelope sender and in a header, so that a body which arrives under
another message's envelope is noticed. Senders and the next hop write here from their own threads.
"""

import re
import threading
from collections import Counter
from dataclasses import dataclass, field

RECIPIENTS = ("first@example.org", "second@example.org")
TRAP = "trap@example.org"
_SENDER = re.compile(r"m(\d+)@sender\.example\.net")


@dataclass(slots=True)
class Letter:
    number: int
    route: str
    mail: bytes
    recipients: tuple[str, ...]
    has_own_id: bool = False
    # What the sender was told.
    accepted: tuple[str, ...] = ()
    rejection: str | None = None
    deferrals: int = 0
    # What the next hop did and saw.
    refused: tuple[str, ...] = ()
    arrivals: list[str] = field(default_factory=list)
    bounced: bool = False
    altered: bool = False
    unscored: bool = False
    releases: int = 0
    # What the quarantine showed.
    held_as: frozenset[str] = frozenset()
    is_still_held: bool = False

    @property
    def sender(self):
        return f"m{self.number}@sender.example.net"

    @property
    def stamp(self):
        own_id = f"Message-ID: <{self.sender}>\r\n" if self.has_own_id else ""
        return f"X-Ledger-Number: {self.number}\r\n{own_id}".encode()

    @property
    def content(self):
        return self.stamp + self.mail

    @property
    def missing(self):
        """Accepted, and for some recipient neither delivered nor refused and returned."""
        returned = self.refused if self.bounced else ()
        known = (*self.arrivals, *returned, TRAP)
        return not self.is_still_held and any(to not in known for to in self.accepted)

    @property
    def released_twice(self):
        """A sender who got no answer sends again, and then two copies are rightly held."""
        return self.releases > len(self.held_as)

    @property
    def trapped(self):
        return TRAP in self.accepted

    @property
    def reached_the_trap(self):
        return TRAP in self.arrivals

    @property
    def duplicated(self):
        return len(self.arrivals) > len(set(self.arrivals))

    @property
    def wrongly_refused(self):
        """It got a 5xx or a bounce that the next hop did not ask for."""
        return (self.rejection is not None or self.bounced) and not self.refused

    def note_arrival(self, recipients, content):
        head = content.partition(b"\r\n\r\n")[0] + b"\r\n"
        body = self.mail.partition(b"\r\n\r\n")[2]
        self.altered |= self.stamp not in head or not content.endswith(b"\r\n\r\n" + body)
        self.unscored |= b"X-Spam-Status: " not in head or b"verdict=error" in head
        self.releases += b"rule=released" in head
        self.arrivals += recipients

    def __repr__(self):
        return f"<{self.sender} by {self.route}: {self.rejection or self.arrivals}>"


class Ledger:
    def __init__(self, *, gives_ids=False, bait=frozenset()):
        """With ids of their own, copies are new messages to the filter. Bait also goes to TRAP."""
        self._gives_ids, self._bait = gives_ids, bait
        self.letters = []
        self.strays = []
        self._lock = threading.Lock()

    def open(self, route, mail, recipients=RECIPIENTS):
        if mail in self._bait:
            recipients = (*recipients, TRAP)
        with self._lock:
            self.letters.append(Letter(len(self.letters), route, mail, recipients, self._gives_ids))
            return self.letters[-1]

    def find(self, address):
        match = _SENDER.fullmatch(address)
        return self.letters[int(match[1])] if match else None

    def note_refusal(self, sender, recipients):
        if letter := self.find(sender):
            letter.refused += tuple(recipients)

    def note_arrival(self, sender, recipients, content):
        if letter := self.find(sender):
            letter.note_arrival(recipients, content)
        elif not sender and (letter := self.find(recipients[0])):
            letter.bounced = True
        else:
            self.strays.append((sender, recipients, content))

    def where(self, quality):
        """The letters for which an attribute of this name is true."""
        return [letter for letter in self.letters if getattr(letter, quality)]

    def count_by_route(self, quality):
        return Counter(letter.route for letter in self.where(quality))
