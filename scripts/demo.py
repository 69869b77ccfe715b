"""`make run`: serve with the starter model, into a Maildir in `.demo`, and say what to try."""

import os
import sys
from pathlib import Path

CONFIG = Path(".demo/nbmilter.yaml")
SETTINGS = """\
# Edits go live within two seconds. conf/nbmilter.yaml shows more keys.
state_dir: state
proxy:
  listen: 127.0.0.1:10025
  relay: maildir:Maildir
thresholds:
  tag: 0.9
"""
INSTRUCTIONS = """\
nbmilter is starting with {config}. Ctrl-C stops it. In another terminal:

  Send a test message:
    python3 -c "import smtplib; smtplib.SMTP('127.0.0.1', 10025).sendmail('me@example.org', \
'you@example.org', 'Subject: Hello\\n\\nLunch at noon?')"
  Read it, with its X-Spam headers:
    cat .demo/Maildir/new/*
  See the metrics:
    curl http://127.0.0.1:9725/metrics
  Teach it your own mail:
    {nbmilter} learn -c {config} --spam JUNK_FOLDER --ham INBOX
"""


def main() -> None:
    if not CONFIG.exists():
        CONFIG.parent.mkdir(exist_ok=True)
        CONFIG.write_text(SETTINGS)
    nbmilter = os.path.relpath(Path(sys.executable).with_name("nbmilter"))
    print(INSTRUCTIONS.format(config=CONFIG, nbmilter=nbmilter), flush=True)
    os.execv(sys.executable, [sys.executable, "-m", "nbmilter", "serve", "-c", str(CONFIG)])


if __name__ == "__main__":
    main()
