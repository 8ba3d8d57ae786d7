"""The routines, under their operations' names.

Each takes the task, then a chunk of each operand in working precision, and returns the results.
"""

# ruff: noqa: F401
from cuinv.backends.cpu.lapack.determinants import cofactor, det, slogdet
from cuinv.backends.cpu.lapack.factors import cholesky, lu_factor, row_order
from cuinv.backends.cpu.lapack.inverse import inv
from cuinv.backends.cpu.lapack.solves import lu_solve, solve, solve_slogdet, solve_triangular
