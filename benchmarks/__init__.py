"""Measurements that anyone can rerun on a TREC corpus. See docs/benchmarks.md."""
