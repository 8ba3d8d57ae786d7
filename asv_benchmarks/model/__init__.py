"""A model of the CUDA kernels on three GPUs. Its times are modelled, not measured."""
