"""Timings of betahat beside its peers. Run `python -m benchmarks --help`."""
