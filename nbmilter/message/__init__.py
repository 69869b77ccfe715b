"""Mail as bytes: its header, identity, sender and route, edits and the seal."""
