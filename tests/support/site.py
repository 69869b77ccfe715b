"""A site's state folder, driven in this process, which is far quicker than through commands."""

import json

from nbmilter.config.schema import Config, ModelSettings
from nbmilter.learning import cluster, teaching
from nbmilter.learning.builder import ModelBuilder, current_snapshot
from nbmilter.learning.teaching import Submission
from nbmilter.policy import Envelope
from nbmilter.scanner import Scanner
from nbmilter.scoring.model import ServedModel
from nbmilter.store.journal import Author, Journal
from tests.support.mail import make_message

ADMIN = Author("test", "admin")
PROBES = [make_message(9000 + number, number % 2 == 0) for number in range(6)]


def lessons(numbers, is_spam, label=None):
    taught_as = is_spam if label is None else label
    return [Submission(make_message(number, is_spam), taught_as) for number in numbers]


def both_classes(numbers):
    return lessons(numbers, True) + lessons(numbers, False)


class LocalSite:
    def __init__(self, state_dir, **settings):
        settings.setdefault("model", ModelSettings(min_messages=10))
        self.config = Config(state_dir=state_dir, **settings)
        self.journal = Journal(state_dir)
        self.builder = ModelBuilder(self.config, self.journal)

    def learn(self, batch, user="admin", force=False):
        return teaching.learn(self.builder, batch, Author("test", user), force=force)

    def vote(self, user, message, is_spam):
        """As `spamc -L` does. A number stands for that made-up spam."""
        raw = make_message(message, True) if isinstance(message, int) else message
        return teaching.learn(
            self.builder, [Submission(raw, is_spam)], Author("spamd", user), force=False
        )

    def forget(self, batch):
        return teaching.forget(self.builder, [lesson.raw for lesson in batch], ADMIN)

    def read_stream(self, path):
        """Events of a cluster's stream, one on each line."""
        for line in path.read_text().splitlines():
            with self.journal.writing():
                cluster.merge(self.journal, cluster.read_event(json.loads(line), is_format_1=False))

    def scanner(self):
        return Scanner(self.config, ServedModel(current_snapshot(self.config)))

    def verdicts(self, raws, user=None):
        scanner = self.scanner()
        return [scanner.scan(raw, Envelope(user=user)).verdict for raw in raws]

    def scores(self):
        return [verdict.log_odds for verdict in self.verdicts(PROBES)]

    def labels(self):
        return {lesson.identity: lesson.is_spam for lesson in self.journal.lessons()}

    @property
    def version(self):
        return self.journal.head().version

    @property
    def drift(self):
        """People's lessons that came or went since the last re-weighting."""
        return self.builder.published().info.generation.changed

    @property
    def model(self):
        return current_snapshot(self.config).info.name
