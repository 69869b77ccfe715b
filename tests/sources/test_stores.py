"""Each mail store in stores/, taught to an empty site."""

from pathlib import Path

import pytest
import yaml

from tests.support.learner import Learner

STORES = Path(__file__).parent / "stores"
EXPECTED = yaml.safe_load((STORES / "expected.yaml").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_store_is_learned_rightly_or_refused(tmp_path, name):
    case, site = EXPECTED[name], Learner(tmp_path)
    options = [word.replace("DIR", str(STORES / name)) for word in case["learn"].split()]
    if case.get("refused") or case.get("or_refused"):
        assert "--doveadm" in site.refusal("learn", *options)
        assert site.counts() == (0, 0)
        return
    site.run("learn", *options)
    assert site.counts() == (case.get("spam", 0), case.get("ham", 0))
    text = " ".join(f"{each.subject} {each.text}".lower() for _, each in site.lessons())
    assert [words for words in case.get("sees", []) if words not in text] == []
    assert [words for words in case.get("hides", []) if words in text] == []
    assert not any("x-gm" in each.headers.lower() for _, each in site.lessons())


def test_every_store_has_its_result():
    assert {f"{path.name}/" for path in STORES.iterdir() if path.is_dir()} == set(EXPECTED)
