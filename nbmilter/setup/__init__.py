"""Wires nbmilter into a mail server, and carries over another filter's settings."""
