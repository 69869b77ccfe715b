"""Lessons taught over the spamd protocol all through a fault, and which were acknowledged."""

import contextlib
import itertools
import random
import threading

from tests.faults.straight import ask_spamd
from tests.support.mail import make_message

_FIRST_NUMBER = 1_000_000
_USERS = 200
_READERS = 4
"""Of each message."""
_VOTES = {"right": 12, "wrong": 1, "withdrawn": 3}
"""How likely each is, among those that change a user's vote."""


class Teacher:
    def __init__(self, port):
        self.acknowledged = []
        self._port = port
        self._numbers = itertools.count(_FIRST_NUMBER)
        self._turn = threading.Lock()

    def teach_one(self):
        """False if the daemon refused the lesson or was not there."""
        number = next(self._numbers)
        if is_learned := b"DidSet: local" in self._tell(number):
            self.acknowledged.append(number)
        return is_learned

    @contextlib.contextmanager
    def teaching(self, pause):
        finished = threading.Event()

        def teach():
            while not finished.wait(pause):
                with self._turn:
                    self.teach_one()

        thread = threading.Thread(target=teach)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()

    def paused(self):
        return self._turn

    def lost_lessons(self):
        """Teach the acknowledged lessons again. One that is kept changes nothing."""
        return [number for number in self.acknowledged if not _is_kept(self._tell(number))]

    def _tell(self, number):
        is_spam = number % 2 == 0
        return _tell(self._port, make_message(number, is_spam), is_spam)


class Crowd(Teacher):
    """Users who vote on the same messages, disagree, change their minds and withdraw."""

    def __init__(self, port, mail):
        """`mail` is a list of (message, is_spam)."""
        super().__init__(port)
        self._mail = [
            (b"Message-ID: <voted-%d@example.net>\r\n" % number + message, is_spam)
            for number, (message, is_spam) in enumerate(mail)
        ]
        self._chance = random.Random(0)
        self._standing = {}
        self._lost = []
        self._voting = threading.Lock()

    def teach_one(self):
        with self._voting:
            number = self._chance.randrange(len(self._mail))
            ballot = number, (number + self._chance.randrange(_READERS) * 37) % _USERS
            if ballot in self._standing and b"Did" in self._repeat(ballot):
                self._lost.append(ballot)  # The next vote would hide that.
            before = self._standing.pop(ballot, "withdrawn")
            kinds = [kind for kind in _VOTES if kind != before]
            (kind,) = self._chance.choices(kinds, [_VOTES[kind] for kind in kinds])
            answer = self._vote(ballot, kind)
            if b"EX_OK" in answer:
                self._standing[ballot] = kind
                self.acknowledged.append((*ballot, kind))
            return b"Did" in answer

    def lost_lessons(self):
        return self._lost + [each for each in self._standing if not _is_kept(self._repeat(each))]

    def _repeat(self, ballot):
        return self._vote(ballot, self._standing[ballot])

    def _vote(self, ballot, kind):
        message, is_spam = self._mail[ballot[0]]
        label = {"right": is_spam, "wrong": not is_spam, "withdrawn": None}[kind]
        return _tell(self._port, message, label, f"user{ballot[1]}@example.org")


def _is_kept(answer_to_a_repeat):
    return b"EX_OK" in answer_to_a_repeat and b"Did" not in answer_to_a_repeat


def _tell(port, message, is_spam, user=None):
    """None withdraws the vote. The answer is empty if the daemon is not there."""
    learning = [f"Message-class: {'spam' if is_spam else 'ham'}", "Set: local"]
    fields = ["Remove: local"] if is_spam is None else learning
    try:
        return ask_spamd(port, "TELL", message, *fields, *([f"User: {user}"] if user else []))
    except OSError:
        return b""
