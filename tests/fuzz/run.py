"""Fuzz one of our parsers with atheris, which is not among the development dependencies.

    pip install atheris
    python -m tests.fuzz.run html|data|smtp|editing|milter|spamd [SECONDS]

A failing input is printed and saved as crash-HASH. Add it to test_findings.py, less its first
two bytes, which are the chunk sizes.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["nbmilter", "tests"]):
    from tests.fuzz.properties import TARGETS


def main(name, seconds="120"):
    check, pieces = TARGETS[name]

    def check_input(data):
        if len(data) >= 2:
            check(data[2:], [size + 1 for size in data[:2]])

    dictionary = Path(tempfile.gettempdir()) / f"nbmilter-fuzz-{name}.dict"
    escaped = ("".join(f"\\x{byte:02x}" for byte in piece) for piece in pieces)
    dictionary.write_text("".join(f'"{piece}"\n' for piece in escaped))
    options = [f"-max_total_time={seconds}", f"-dict={dictionary}", "-timeout=5"]
    atheris.Setup([sys.argv[0], *options], check_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
