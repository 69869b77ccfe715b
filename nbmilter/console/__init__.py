"""The web console and the quarantine's notices, over the same operations as the commands."""
