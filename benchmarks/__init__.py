"""Workloads, peers and timings. Not installed: run with `python -m benchmarks.NAME` from a checkout."""
