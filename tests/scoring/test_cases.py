"""Each case in `cases/expected.json`, through the commands."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from nbmilter.cli import nbmilter

FOLDER = Path(__file__).with_name("cases")
CASES = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['file']}: {case['kind']}")
def test_case(case, tmp_path):
    def run(*words, user=None):
        words = [*words, "-c", config, *(["--user", user] if user else [])]
        result = CliRunner().invoke(nbmilter, list(map(str, words)))
        assert result.exit_code == 0, result.output
        return result.stdout

    config = tmp_path / "nbmilter.yaml"
    config.write_text(f"state_dir: {tmp_path / 'state'}\n{case['config']}")
    for label, name, user in case.get("teach", ()):
        run("learn", f"--{label}", FOLDER / name, user=user)
    explained = json.loads(run("explain", FOLDER / case["file"], "--json", user=case.get("user")))
    fields = [each["field"] for each in explained["evidence"]]
    assert eval(case["expect"], {"fields": fields, **explained}), explained
    weights = [each["weight"] for each in explained["evidence"]]
    assert sum(weights) == pytest.approx(explained["log_odds"])
