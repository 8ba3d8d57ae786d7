"""The CPU: own SIMD kernels, and LAPACK."""
