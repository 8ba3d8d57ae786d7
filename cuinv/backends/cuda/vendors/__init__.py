"""cuBLAS, cuSOLVER and MAGMA through ctypes: a module for each, and what they share."""
