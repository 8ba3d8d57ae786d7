"""Samples and measures of error, shared by `check`, the tests and the benchmarks. Not public."""
