"""Random lives of a site, in which every lesson is right, beside the admin's one batch of them."""

import dataclasses
import random
import shutil
from typing import NamedTuple
from unittest import mock

from nbmilter.classifiers.features import hashed
from nbmilter.classifiers.weighted import DEFAULT_FEATURES
from nbmilter.config.schema import ModelSettings, RetentionSettings
from nbmilter.learning import recipe, teaching, undo
from nbmilter.learning.ageing import apply_retention
from nbmilter.learning.teaching import Submission
from nbmilter.message.document import Site
from nbmilter.reading.reader import read_message
from nbmilter.scoring.model import ServedModel
from nbmilter.store.backup import write_backup
from nbmilter.store.journal import Author
from nbmilter.store.snapshot import SNAPSHOT_NAME
from tests.support.site import ADMIN, LocalSite

_TAG = 2.1973
_MOST_TESTED = {False: 1000, True: 300}
_USERS = ("ann", "bob", "cy", "dee")


class Gap(NamedTuple):
    """How much more the site tags than the admin's batch would, in points."""

    ham: float
    spam: float
    after: str

    @property
    def is_within_bounds(self):
        return abs(self.ham) <= 0.5 and abs(self.spam) <= 3


class Mail:
    """A corpus, as messages to test with and others to teach."""

    def __init__(self, corpus):
        mail = [Submission(each.raw, each.is_spam, is_corpus_text=True) for each in corpus]
        random.Random(0).shuffle(mail)
        self.to_teach, self._tests = {}, {}
        for is_spam, most in _MOST_TESTED.items():
            own = [each for each in mail if each.is_spam == is_spam]
            cut = min(most, len(own) // 2)
            self._tests[is_spam] = [_prepared(each.raw) for each in own[:cut]]
            self.to_teach[is_spam] = own[cut:]

    def tagged_by(self, snapshot):
        """Percentages of the ham and of the spam."""
        model = ServedModel(snapshot)
        return [
            100 * sum(model.site_score(each).log_odds >= _TAG for each in tests) / len(tests)
            for tests in self._tests.values()
        ]


def _prepared(raw):
    message = read_message(raw, Site())
    return dataclasses.replace(message, document=hashed(message.document, DEFAULT_FEATURES))


class History:
    def __init__(self, mail, folder, seed, batch_sizes=(0, 30, 100, 300), runs=(5, 15, 40)):
        self._mail, self._folder, self._chance = mail, folder, random.Random(seed)
        self._batch_sizes, self._runs = batch_sizes, runs
        self._untaught = {
            label: self._chance.sample(own, len(own)) for label, own in mail.to_teach.items()
        }
        self._given = {}
        self._site = self._open("state")

    def gaps(self, steps):
        """After each step, and wherever a model serves while another is being built."""
        teach = [self._admins_batch, self._users_batch, self._mailboxes, self._moves]
        others = [self._undo, self._expire, self._restart, self._upgrade, self._move_house]
        for _ in range(steps):
            is_young = min(self._site.journal.counts()) == 0 or self._chance.random() < 0.6
            step = self._chance.choice(teach if is_young else others)
            if (meanwhile := step()) is not None:
                yield self._gap(meanwhile, f"{step.__name__}, before re-weighting")
            yield self._gap(self._site.builder.update(), step.__name__)

    def _gap(self, snapshot, after):
        tagged = self._mail.tagged_by(snapshot)
        shutil.rmtree(self._folder / "admin", ignore_errors=True)
        reference = self._open("admin")
        reference.learn([self._given[each] for each in self._site.labels()], force=True)
        expected = self._mail.tagged_by(reference.builder.update())
        reference.journal.close()
        ham, spam = (round(own - best, 2) for own, best in zip(tagged, expected, strict=True))
        return Gap(ham, spam, f"{after.strip('_')}: {self._site.journal.counts()}")

    def _open(self, name, **settings):
        return LocalSite(self._folder / name, model=ModelSettings(), **settings)

    def _take(self, is_spam, count):
        taken, self._untaught[is_spam] = (
            self._untaught[is_spam][:count],
            self._untaught[is_spam][count:],
        )
        self._given |= {read_message(each.raw, Site()).identity: each for each in taken}
        return taken

    def _batch(self):
        ham, spam = (self._chance.choice(self._batch_sizes) for _ in range(2))
        return self._take(False, ham) + self._take(True, spam)

    def _admins_batch(self):
        self._site.learn(self._batch())

    def _users_batch(self):
        user = Author("test", self._chance.choice(_USERS), is_user=True)
        teaching.learn(self._site.builder, self._batch(), user, force=False)

    def _mailboxes(self):
        def found(each):
            is_move = self._chance.random() < 0.2
            return dataclasses.replace(each, user=self._chance.choice(_USERS), is_move=is_move)

        self._site.learn(map(found, self._batch()))

    def _moves(self):
        """As the daemon takes them: each is live before a re-weighting that it calls for."""
        site, meanwhile = self._site, None
        author = self._chance.choice([ADMIN, *(Author("spamd", user) for user in _USERS)])
        for each in self._take(self._chance.random() < 0.5, self._chance.choice(self._runs)):
            site.builder.update()
            teaching.record_corrections(site.journal, site.scanner(), [each], author)
            meanwhile = site.builder.catch_up()
        return meanwhile

    def _undo(self):
        batches = self._site.journal.versions("kind = 'learn'")
        standing = {vote.batch for vote in self._site.journal.votes.standing()}
        if numbers := [each.number for each in batches if each.id in standing]:
            undo.undo_batch(self._site.builder, self._chance.choice(numbers), ADMIN)

    def _expire(self):
        most = int(self._chance.uniform(0.5, 0.98) * sum(self._site.journal.counts()))
        ageing = self._open(self._state_name, retention=RetentionSettings(max_messages=most))
        apply_retention(ageing.builder, ADMIN)

    def _restart(self):
        if self._chance.random() < 0.5:
            (self._site.config.state_dir / SNAPSHOT_NAME).unlink()
        self._site = self._open(self._state_name)

    def _upgrade(self):
        """The site was last weighed by other code."""
        with mock.patch.object(recipe, "_WEIGHING_REVISION", -self._chance.randrange(10**6)):
            self._site.builder.reweigh()
        self._site.learn(self._take(True, 1))

    def _move_house(self):
        write_backup(self._site.journal, self._folder / "backup")
        self._site = self._open(f"{self._state_name}+")
        undo.import_backup(self._site.builder, self._folder / "backup", ADMIN)

    @property
    def _state_name(self):
        return self._site.config.state_dir.name
