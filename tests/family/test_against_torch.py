"""Shapes, broadcasting and values on generated input: whatever torch accepts, and nothing else."""

import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import cuinv
from support.functions import CASES, FIRST, by_torch
from support.matrices import FULL, SINGLE_AND_DOUBLE, gaussian
from support.sites import assert_close

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=500 if FULL else 25)
batches = st.lists(st.sampled_from([1, 2, 3, 1, 2, 3, 0]), max_size=3).map(tuple)
common = {
    "n": st.sampled_from([0, 1, 2, 3, 3, 5, 9, 34]),
    "dtype": st.sampled_from(SINGLE_AND_DOUBLE),
    "wrap": st.sampled_from([np.asarray, torch.tensor]),
    "backend": st.sampled_from(["kernel", "lapack"]),
}


def uniqueness(case):
    """For each result, whether there is only one right answer."""
    operands = case.operands((), 2, "float64")
    return [
        x is not None for x in case.expected(operands) or [None] * len(case.call(cuinv, operands))
    ]


def assert_as_torch(case, operands, n, wrap, backend):
    with cuinv.backend("lapack" if backend in case.lacking else backend):
        try:
            expected = by_torch(case, operands)
        except RuntimeError:
            with pytest.raises(cuinv.ShapeError):
                case.call(cuinv, map(wrap, operands))
            return
        results = case.call(cuinv, map(wrap, operands))
    for found, wanted, is_unique in zip(results, expected, uniqueness(case), strict=True):
        assert found.shape == wanted.shape
        if is_unique:
            assert_close(np.asarray(found), wanted, 3 * n, case)


@pytest.mark.parametrize("case", CASES, ids=str)
@seeded
@given(batch=batches, **common)
def test_values(case, batch, n, dtype, wrap, backend):
    assert_as_torch(case, case.operands(batch, n, dtype), n, wrap, backend)


SOLVES = [c for c in CASES if re.search("sides|vectors", c.kinds) and c.name != "lstsq"]


@pytest.mark.parametrize("case", SOLVES, ids=str)
@settings(seeded, max_examples=4 * seeded.max_examples)
@given(batch=batches, of_b=batches, k=st.sampled_from([None, 0, 1, 3, 40]), **common)
def test_broadcasting(case, batch, of_b, k, n, dtype, wrap, backend):
    operands = case.operands(batch, n, dtype)
    core = (n,) if k is None else (n, k) if case.options.get("left", True) else (k, n)
    operands[0 if case.matrices else -1] = gaussian(of_b + core, dtype)
    assert_as_torch(case, operands, n, wrap, backend)


@settings(seeded, max_examples=4 * seeded.max_examples)
@given(batch=batches, of_b=batches, k=st.sampled_from([None, 0, 1, 3, 40]), **common)
def test_lstsq_broadcasts_as_solve_does(batch, of_b, k, n, dtype, wrap, backend):
    """Torch's own takes fewer shapes, and can crash if there are no right-hand sides."""
    core = (n,) if k is None else (n, k)
    operands = FIRST["solve"].operands(batch, n, dtype)[0], gaussian(of_b + core, dtype)
    with cuinv.backend(backend):
        try:
            (expected,) = by_torch(FIRST["solve"], operands)
        except RuntimeError:
            with pytest.raises(cuinv.ShapeError):
                cuinv.lstsq(*map(wrap, operands))
            return
        x, _, rank, values = map(np.asarray, cuinv.lstsq(*map(wrap, operands), driver="gelsd"))
    assert_close(x, expected, 3 * n + 25 * (backend == "lapack"))  # see `svd_slack`
    assert (rank.shape, values.shape, (rank == n).all()) == (batch, (*batch, n), True)
