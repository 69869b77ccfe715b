"""Rewrite the snippets in conf/postfix from doctor's blueprint. `--check` only compares."""

import sys
import textwrap
from pathlib import Path

from nbmilter.doctor.blueprint import BLUEPRINTS, Entry, Setting
from nbmilter.setup.trust import border_table

FOLDER = Path(__file__).parent.parent / "conf" / "postfix"


def snippets() -> dict[str, str]:
    made = {"authentication.header_checks": border_table({"mx.example.org": False})}
    for mode, blueprint in BLUEPRINTS.items():
        files = {
            "main.cf": "".join(map(_setting, blueprint.main)),
            "master.cf": "".join(map(_entry, blueprint.master)),
        }
        merges = " and ".join(f"{mode}.{name}" for name in files if files[name])
        head = _comment(blueprint.purpose) + _comment(f"Merge in {merges}, and reload Postfix.")
        made |= {f"{mode}.{name}": head + text for name, text in files.items() if text}
    return made


def _setting(setting: Setting) -> str:
    comment = f"\n{_comment(setting.comment)}" if setting.comment else ""
    return f"{comment}{setting.name} = {setting.value}".rstrip() + "\n"


def _entry(entry: Entry) -> str:
    options = (f"    -o {s.name}={s.value}\n" for s in entry.options if not s.is_obsolete)
    return f"\n{_comment(entry.comment)}{entry.line}\n{''.join(options)}"


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(text, 98, break_on_hyphens=False))


def main() -> None:
    for name, text in snippets().items():
        if "--check" not in sys.argv:
            (FOLDER / name).write_text(text)
        elif (FOLDER / name).read_text() != text:
            sys.exit(f"conf/postfix/{name} is out of date; run scripts/write_snippets.py")


if __name__ == "__main__":
    main()
