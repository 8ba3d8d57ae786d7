"""Callers of cuinv.linalg that fit it into other libraries."""
