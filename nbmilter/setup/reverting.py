"""Takes an edit back out of a file that someone may have changed since."""

import difflib
import re
from collections.abc import Callable, Iterator, Mapping

from nbmilter.doctor.postfix import Postfix, list_items
from nbmilter.setup import yaml_text
from nbmilter.setup.files import Edit, read_text
from nbmilter.setup.postconf import FILES, copies_of

_Settings = Mapping[str, str]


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
        texts = {each: read_text(edit.path.with_name(each)) or "" for each in FILES}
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
    was: _Settings,
    became: _Settings,
    now: _Settings,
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
