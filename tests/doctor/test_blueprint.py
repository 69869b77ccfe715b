import subprocess
import sys

from tests.support.requirements import PROJECT


def test_the_snippets_were_made_from_todays_blueprint():
    command = [sys.executable, PROJECT / "scripts/write_snippets.py", "--check"]
    assert subprocess.run(command, capture_output=True, text=True).stderr == ""
