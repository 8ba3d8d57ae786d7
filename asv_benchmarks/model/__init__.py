"""A throughput model of the inverse's kernels on an H100. Its times are modelled, not measured."""
