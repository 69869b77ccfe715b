"""The careless site of the benchmarks, small enough for every run."""

from benchmarks.careless_site import VANDAL, open_site, run
from benchmarks.corpus import read_index
from tests.support.requirements import need_corpus


def test_thirty_careless_users_and_a_vandal_leave_the_filter_accurate(tmp_path):
    entries = read_index(need_corpus("csdmc")).entries
    with open_site(tmp_path, entries[:500]) as site:
        before, after = run(site, entries[500:1300], round_size=175)
        assert site.moves[VANDAL] >= 95
        for period in (before, after):
            assert period.tagged("ham") <= 0.02 and period.tagged("spam") >= 0.85
        users = [row for row in site.daemon.json("model", "teachers") if row["teacher"] == "user"]
        taught = {row["name"]: row["spam"] + row["ham"] for row in users}
        assert taught == site.moves_passed_on()
