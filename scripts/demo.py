"""`make run`: serve into a Maildir in `.demo`, with the console and some sample mail."""

import argparse
import contextlib
import mailbox
import os
import random
import signal
import smtplib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sample_mail

from nbmilter.config.loader import load_config
from nbmilter.config.schema import Config
from nbmilter.config.values import TcpAddress
from nbmilter.setup.daemon import is_free, listeners

CONFIG = Path(".demo/nbmilter.yaml")
SETTINGS = """\
# Edits go live within two seconds. conf/nbmilter.yaml shows more keys.
state_dir: state
proxy:
  listen: 127.0.0.1:10025
  relay: maildir:Maildir
thresholds:
  tag: 0.9
  quarantine: 0.99
console:
  listen: 127.0.0.1:9726
  url: http://127.0.0.1:9726
lookback:
  text: all
quarantine:
  notices_from: postmaster@example.org
"""
INSTRUCTIONS = """
nbmilter is running with {config}. Ctrl-C stops it.

  Open the console at {console}
    Login:    admin
    Password: {password}

In another terminal:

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
SAMPLES_NOTE = """\
The model has learned made-up mail, and knows nothing of real mail.
For a clean start, remove .demo and run: make run SAMPLES=no
"""
_LESSONS = 150
_START_SECONDS = 60


def nbmilter(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "nbmilter", *arguments, "-c", str(CONFIG)]


def wants_samples(given: str | None) -> bool:
    if given or not sys.stdin.isatty():
        return given == "yes"
    return not input("Start with some made-up sample mail? [Y/n] ").lower().startswith("n")


def require_free_ports(config: Config) -> None:
    """Or a demo that runs would lose its password, or a real filter would get the samples."""
    for name, address in listeners(config):
        if isinstance(address, TcpAddress) and not is_free(address):
            sys.exit(f"{address} is in use. Stop what has it, or change {name}.listen in {CONFIG}.")


def teach_samples(chance: random.Random) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for label, kinds in (("spam", sample_mail.SPAM), ("ham", sample_mail.HAM)):
            box = mailbox.Maildir(Path(folder, label))
            for letter in sample_mail.letters(kinds, _LESSONS, chance):
                box.add(bytes(letter))
        sources = "--spam", f"{folder}/spam", "--ham", f"{folder}/ham"
        subprocess.run(nbmilter("learn", *sources), check=True)


def send_samples(proxy: smtplib.SMTP, chance: random.Random) -> None:
    letters = [
        *sample_mail.letters(sample_mail.HAM, 24, chance),
        *sample_mail.letters(sample_mail.SPAM, 10, chance),
        *sample_mail.doubtful_letters(6, chance),
    ]
    for letter in chance.sample(letters, len(letters)):
        proxy.send_message(letter)


def connect(daemon: "subprocess.Popen[bytes]", host: str, port: int) -> smtplib.SMTP:
    deadline = time.monotonic() + _START_SECONDS
    while daemon.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return smtplib.SMTP(host, port, "localhost", timeout=_START_SECONDS)
        time.sleep(0.2)
    sys.exit("nbmilter did not start; the lines above say why.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", choices=("yes", "no"), help="The default is to ask at first.")
    given, chance = parser.parse_args().samples, random.Random(0)
    has_samples = wants_samples(given) if given or not CONFIG.exists() else False
    if not CONFIG.exists():
        CONFIG.parent.mkdir(exist_ok=True)
        CONFIG.write_text(SETTINGS)
    config = load_config(CONFIG)
    require_free_ports(config)
    password = subprocess.check_output(nbmilter("console", "password", "--generate"), text=True)
    if has_samples:
        teach_samples(chance)
    with subprocess.Popen(nbmilter("serve")) as daemon, contextlib.suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, lambda *_: daemon.terminate())
        for address in config.proxy.listen[:1]:
            with connect(daemon, address.host, address.port) as proxy:
                if has_samples:
                    send_samples(proxy, chance)
        text = INSTRUCTIONS.format(
            config=CONFIG,
            console=config.console.url or "no address, as console.url is not set",
            password=password.strip(),
            nbmilter=os.path.relpath(Path(sys.executable).with_name("nbmilter")),
        )
        print(text, SAMPLES_NOTE * has_samples, sep="\n", flush=True)
        sys.exit(daemon.wait())


if __name__ == "__main__":
    main()
