"""Drivers for the filters we compare with: Bayes alone, in private folders, with no network tests.

Each module has `version()` and `online_scores(entries)`, which starts from an empty database and
scores each message before learning it. A higher score means spam; the scales differ.
"""
