"""Backends fill outputs from descriptions of memory. They know no array library."""
