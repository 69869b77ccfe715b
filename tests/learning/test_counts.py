"""What `learn` prints adds up to what `status` shows."""

import random
import re

from tests.support.learner import Learner
from tests.support.mail import make_message, write_messages


def change_printed(output, label):
    learned = re.search(rf"Learned .*?(\d+) {label}", output)[1]
    lost = re.findall(rf"(\d+) {label} (?:relabelled|disputed|expired)", output)
    return int(learned) - sum(map(int, lost))


def test_through_copies_disputes_relabelling_and_expiry(tmp_path):
    site, chance = Learner(tmp_path, "retention: {max_messages: 100}"), random.Random(1)
    held, seen = {"spam": 0, "ham": 0}, ""
    steps = [("ann", 30, 0), ("bob", 30, 0), ("ann", 5, 0), (None, 25, 10), ("cy", 250, 20)]
    for step, (user, count, first) in enumerate([*steps, (None, 60, 80)]):
        rows = [
            (label, make_message(number, True).hex())
            for number in chance.choices(range(first, first + 30 + count // 5), k=count)
            for label in [("spam", "ham")[(number + step * (number % 3)) % 2]]
        ]
        (tmp_path / "rows").write_text("".join(f"{label},{text}\n" for label, text in rows))
        options = ["--user", user] if user else []
        output = site.run("learn", "--corpus", tmp_path / "rows", "--force", *options)
        status = site.json("status")
        for label in held:
            held[label] += change_printed(output, label)
            assert held[label] == status[f"{label}_messages"], output
        seen += output
    for words in ("add no lesson", "ham relabelled", "disputed", "expired"):
        assert words in seen


def test_json_counts_votes_and_lessons(tmp_path):
    site, raw = Learner(tmp_path), tmp_path / "message"
    raw.write_bytes(make_message(1, True))
    first, second = (site.json("learn", "--spam", raw, "--user", name) for name in ("ann", "bob"))
    assert (first["spam"], first["spam_lessons"]["learned"]) == (1, 1)
    assert (first["batch"], second["batch"]) == (1, 2)
    assert (second["spam"], second["spam_lessons"]["learned"]) == (1, 0)


def test_a_users_history_has_their_share_of_a_mailbox_run(tmp_path):
    site = Learner(tmp_path)
    for user, numbers in (("ann", range(3)), ("bob", range(2, 7))):
        (tmp_path / "mail" / user / "cur").mkdir(parents=True)
        write_messages(tmp_path / "mail" / user / ".Junk/cur", numbers, True)
    site.run("learn", "--mailboxes", tmp_path / "mail/%u")
    site.run("learn", "--user", "ann", "--ham", "-", input=make_message(0, True))
    site.run("model", "undo", "--user", "ann")
    rows = site.json("model", "history", "--user", "Ann")
    shown = [(row["version"], row["user"], row["spam"], row["ham"]) for row in rows]
    assert shown == [(1, "ann", 3, 0), (2, "ann", 0, 1)]
    assert site.json("model", "history", "--user", "cy") == []
    assert site.json("model", "history")[0]["spam"] == 8


def test_learn_names_its_batch_where_a_reweighting_follows(tmp_path):
    site = Learner(tmp_path, "model: {min_messages: 10}")
    for name, numbers in {"spam": range(12), "ham": range(12), "more": range(20, 30)}.items():
        (tmp_path / name).mkdir()
        write_messages(tmp_path / name, numbers, name != "ham")
    assert "This batch" not in site.run(
        "learn", "--spam", tmp_path / "spam", "--ham", tmp_path / "ham"
    )
    output = site.run("learn", "--spam", tmp_path / "more")
    assert "Version 3 in" in output and "This batch is version 2," in output
    site.run("model", "undo", 2)
    assert site.counts() == (12, 12)
