"""The record of what setup has edited, and taking that back, also from a file changed since."""

import dataclasses
import difflib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from nbmilter.doctor.postfix import Postfix, list_items
from nbmilter.setup import yaml_text
from nbmilter.setup.plan import RECORDS, Edit, Plan, PlanStep, edits_for, read_text
from nbmilter.setup.postconf import FILES, copies_of, texts_in

SET_ASIDE = ".before-undo"


class UndoRecord:
    """What `--undo` takes back. It lies beside the config, where the daemon cannot change it."""

    def __init__(self, config_path: Path, part: str, place: Path | None = None) -> None:
        name = re.sub(r"[^\w.]+", "-", f"{part}{place.resolve() if place else ''}")
        self.path = config_path.parent / RECORDS / f"{name}.json"
        self.config_path = config_path

    def edits(self) -> list[Edit]:
        """A damaged record counts as one that is gone."""
        try:
            saved = json.loads(read_text(self.path) or "[]")
            return [Edit(**each | {"path": Path(each["path"])}) for each in saved]
        except (ValueError, TypeError, KeyError):
            return []

    def including(self, edits: Iterable[Edit]) -> Edit:
        """Of the record itself, so that it holds these edits too."""
        known = {edit.path: edit for edit in self.edits()}
        for edit in edits:
            before = edit.before
            if edit.path in known:
                before = reverted(known[edit.path], before, edit.path == self.config_path)
            known[edit.path] = dataclasses.replace(edit, before=before)
        text = json.dumps(list(map(dataclasses.asdict, known.values())), default=str, indent=1)
        return Edit(self.path, read_text(self.path), text, 0o600)


def records_of(config_path: Path) -> list[UndoRecord]:
    """The newest first."""
    paths = (config_path.parent / RECORDS).glob("*.json")
    return [
        UndoRecord(config_path, p.stem) for p in sorted(paths, key=lambda p: -p.stat().st_mtime)
    ]


def undoing(records: Iterable[UndoRecord]) -> list[Edit]:
    """A file that setup made, and someone has edited since, is set aside."""
    edits: dict[Path, Edit] = {}
    for record in records:
        for edit in reversed(record.edits()):
            found = read_text(edit.path)
            now = edits[edit.path].after if edit.path in edits else found
            then = reverted(edit, now, edit.path == record.config_path)
            edits[edit.path] = Edit(edit.path, found, then, edit.mode)
            if then is None and now not in (None, edit.after):
                aside = set_aside(edit.path)
                edits[aside] = Edit(aside, read_text(aside), now, edit.mode)
    return [edit for edit in edits.values() if edit.before != edit.after]


def set_aside(path: Path) -> Path:
    """A name that no `*.conf` matches."""
    return path.with_name(path.name + SET_ASIDE)


def recorded(plan: Plan, record: UndoRecord) -> Plan:
    """The record comes first and goes last, so that `--undo` works even after a power cut."""
    first = [PlanStep([record.including(plan.edits)])] if plan.edits else []
    return Plan([*first, *plan.steps], plan.notes)


def forgetting(plan: Plan, records: Iterable[UndoRecord]) -> Plan:
    last = PlanStep(edits_for(dict.fromkeys(record.path for record in records), 0o600))
    return Plan([*plan.steps, last], plan.notes)


def reverted(edit: Edit, now: str | None, is_our_config: bool) -> str | None:
    """The file without the edit. What was changed since stays, but for a file wholly ours."""
    if now in (edit.before, edit.after):
        return edit.before
    if now is None:
        return None
    if edit.before is None or edit.after is None:
        return now if is_our_config else edit.before
    if is_our_config:
        was, became, is_now = map(yaml_text.spellings, (edit.before, edit.after, now))
        for name, spelling in _changes(was, became, is_now, lambda _: None):
            now = yaml_text.respelled(now, name, spelling)
        return now
    if (name := edit.path.name) in FILES:
        was, became, is_now = (_written(name, text) for text in (edit.before, edit.after, now))
        texts = texts_in(edit.path.parent)
        with copies_of(texts | {name: edit.before}) as earlier, copies_of({name: now}) as copies:

            def without_ours(key: str) -> str | None:
                theirs = list_items(was.get(key, "")) + _in_force(key, earlier.postfix)
                return _without_added_items(theirs, became.get(key, ""), is_now[key])

            copies.change(dict(_changes(was, became, is_now, without_ours)))
            return copies.text(name)
    return _lines_put_back(edit.before, edit.after, now)


def _lines_put_back(before: str, after: str, now: str) -> str:
    """Wherever the lines that the edit wrote still stand."""
    was, became = before.splitlines(), after.splitlines()
    for kind, i, j, k, end in difflib.SequenceMatcher(None, was, became, False).get_opcodes():
        if kind in ("insert", "replace"):
            theirs, ours = ("\n".join(["", *lines, ""]) for lines in (was[i:j], became[k:end]))
            now = f"\n{now}".replace(ours, theirs, 1)[1:]
    return now


def _written(name: str, text: str) -> dict[str, str]:
    with copies_of({name: text}) as copies:
        return copies.written


def _changes(
    was: Mapping[str, str],
    became: Mapping[str, str],
    now: Mapping[str, str],
    merge: Callable[[str], str | None],
) -> Iterator[tuple[str, str | None]]:
    """Removals come first. `merge` may have a value for a setting that was changed again."""
    for name in sorted(was.keys() | became.keys(), key=lambda name: (name in was, name)):
        if was.get(name) == became.get(name):
            continue
        if now.get(name) == became.get(name):
            yield name, was.get(name)
        elif name in now and (merged := merge(name)) is not None:
            yield name, merged


def _in_force(key: str, postfix: Postfix) -> list[str]:
    entry, _, name = key.rpartition("/")
    settings = next((s.settings for s in postfix.services if s.key == entry), postfix.settings)
    return list_items(settings.get(name, ""))


def _without_added_items(theirs: list[str], became: str, now: str) -> str | None:
    """Setup also spells out what a setting had by default or by `$name`. That is not ours."""
    added = {item for item in list_items(became) if item not in theirs and item[0] != "$"}
    items = list_items(now)
    if added.isdisjoint(items):
        return None
    separator = ", " if re.search(r"\s", now) else ","
    return separator.join(item for item in items if item not in added)
