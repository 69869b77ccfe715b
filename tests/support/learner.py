"""`nbmilter learn` and its kin, run in this process on a state folder of their own."""

import json

from click.testing import CliRunner

from nbmilter.cli import nbmilter
from nbmilter.store.journal import Journal


class Learner:
    def __init__(self, folder, settings=""):
        self.state_dir = folder / "state"
        self.config = folder / "nbmilter.yaml"
        self.config.write_text(f"state_dir: {self.state_dir}\n{settings}")

    def attempt(self, *arguments, input=None):
        arguments = [*map(str, arguments), "-c", str(self.config)]
        return CliRunner().invoke(nbmilter, arguments, input=input, catch_exceptions=False)

    def run(self, *arguments, input=None):
        result = self.attempt(*arguments, input=input)
        assert result.exit_code == 0, result.output
        return result.stdout

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def refusal(self, *arguments, input=None):
        result = self.attempt(*arguments, input=input)
        assert result.exit_code != 0, result.output
        return result.stderr

    def lessons(self):
        """The label and the document of each."""
        with Journal(self.state_dir) as journal:
            return [(each.is_spam, journal.document(each)) for each in journal.lessons()]

    def counts(self):
        with Journal(self.state_dir) as journal:
            return journal.counts()
