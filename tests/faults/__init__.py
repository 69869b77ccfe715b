"""Faults injected under load, with every message accounted for. The soak shares these modules."""
