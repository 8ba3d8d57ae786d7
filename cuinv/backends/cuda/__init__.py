"""NVIDIA GPUs: own kernels, compiled by NVRTC on first use and launched through CuPy."""
