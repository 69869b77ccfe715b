"""The names that this module has always offered. The ledger lives with the other databases."""

from nbmilter.store.ledger import Ledger, Owner, Page, Settled

__all__ = ["Ledger", "Owner", "Page", "Settled"]
