"""Benchmarks and reproductions. Run them from the root of a checkout, with `python -m`."""
