"""`nbmilter setup`."""

import click


@click.group("setup")
def setup_command() -> None:
    """Connect nbmilter to systemd, Postfix, Dovecot and your monitoring."""
