"""Servers, clients and mail that tests and benchmarks share."""
