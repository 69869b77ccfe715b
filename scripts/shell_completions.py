"""Write click's completion scripts for bash, fish and zsh into a folder."""

import sys
from pathlib import Path

from click.shell_completion import BashComplete, FishComplete, ZshComplete

from nbmilter.cli import nbmilter

# A SOURCE is plain text to click, which would offer nothing. Each edit falls back to file names.
_SCRIPTS = {
    "bash/nbmilter": (BashComplete, "complete -o nosort", "complete -o default -o nosort"),
    "fish/nbmilter.fish": (FishComplete, "complete --no-files", "complete"),
    "zsh/_nbmilter": (
        ZshComplete,
        '    if [ -n "$completions" ]; then',
        "    (( $#completions + $#completions_with_descriptions )) || _files\n"
        '    if [ -n "$completions" ]; then',
    ),
}


def main() -> None:
    for name, (shell, old, new) in _SCRIPTS.items():
        path = Path(sys.argv[1], name)
        path.parent.mkdir(exist_ok=True)
        script = shell(nbmilter, {}, "nbmilter", "_NBMILTER_COMPLETE").source()
        path.write_text(script.replace(old, new))


if __name__ == "__main__":
    main()
