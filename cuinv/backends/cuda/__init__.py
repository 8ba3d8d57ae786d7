"""NVIDIA GPUs: own kernels, compiled by NVRTC on first use, and the vendors' libraries."""
