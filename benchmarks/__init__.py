"""Benchmarks, run as `scripts/benchmark NAME`, and the helpers that they share."""
