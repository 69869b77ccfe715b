"""Lessons taught over the spamd protocol all through a fault, and which were acknowledged."""

import contextlib
import itertools
import threading

from tests.support.mail import make_message
from tests.support.smtp import connect

_FIRST_NUMBER = 1_000_000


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
        answers = {number: self._tell(number) for number in self.acknowledged}
        return [
            number
            for number, answer in answers.items()
            if b"EX_OK" not in answer or b"DidSet" in answer
        ]

    def _tell(self, number):
        is_spam = number % 2 == 0
        message = make_message(number, is_spam)
        request = (
            f"TELL SPAMC/1.5\r\nMessage-class: {'spam' if is_spam else 'ham'}\r\n"
            f"Set: local\r\nContent-length: {len(message)}\r\n\r\n"
        )
        try:
            with connect(self._port) as connection, connection.makefile("rb") as answer:
                connection.sendall(request.encode() + message)
                return answer.read()
        except OSError:
            return b""
