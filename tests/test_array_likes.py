"""Objects with `__array__`, as pandas and xarray have, count as NumPy arrays."""

from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import torch

import cuinv
from support.functions import ONE_EACH

A = np.array([[2, 1], [1, 1]])


class Table:
    """It has nothing else, not even a shape or a length."""

    def __init__(self, values):
        self._values = values

    def __array__(self, dtype=None, copy=None):
        return np.asanyarray(self._values, dtype)


class Labelled(Table):
    """As xarray's DataArray, which wraps an array of any library."""

    @property
    def data(self):
        return self._values

    def __dask_graph__(self):
        return self._values.__dask_graph__() if isinstance(self._values, da.Array) else None


class Exporting(Table):
    """With DLPack, but no namespace to hand a result back to."""

    kind = 1

    def __dlpack__(self, **options):
        raise AssertionError

    def __dlpack_device__(self):
        return self.kind, 0


class OnAGpu(Exporting):
    kind = 2


class WithCudaInterface(Table):
    __cuda_array_interface__ = property(lambda self: {})


class SparseFrame(Table):
    sparse = SimpleNamespace(to_dense=None)


class Unwilling:
    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("no implicit conversion")


@pytest.mark.parametrize("case", ONE_EACH, ids=str)
@pytest.mark.parametrize("kind", [Table, Labelled, Exporting])
def test_each_operand_of_each_function(case, kind):
    operands = case.operands((2,), 3, "float32")
    expected = case.call(cuinv, operands)
    for which in [*[[i] for i in range(len(operands))], range(len(operands))]:
        found = case.call(cuinv, [kind(a) if i in which else a for i, a in enumerate(operands)])
        for x, wanted in zip(found, expected, strict=True):
            assert type(x) is np.ndarray
            np.testing.assert_array_equal(x, wanted, strict=True)


def test_integers_are_as_in_a_list():
    np.testing.assert_array_equal(cuinv.inv(Table(A)), [[1.0, -1], [-1, 2]], strict=True)
    np.testing.assert_array_equal(cuinv.matrix_power(Table(A), 2), A @ A, strict=True)
    for dtype in np.int8, np.int64:
        assert cuinv.lu_solve(np.eye(2), Table(dtype([2, 2])), A).tolist() == A[::-1].tolist()


def test_tolerances_out_and_explain():
    assert cuinv.pinv(np.diag([4.0, 1]), atol=Table(2)).tolist() == [[0.25, 0], [0, 0]]
    for function in cuinv.inv, cuinv.pinv:
        out = np.empty((2, 2))
        assert function(Table(A), out=out) is out
        with pytest.raises(cuinv.DTypeError, match="out must be a NumPy array"):
            function(A, out=Table(out))
    assert cuinv.explain(Table(A)) == cuinv.explain(A)


def test_beside_a_dask_array():
    a = da.from_array(np.stack([np.diag([4.0, 1])] * 3), chunks=(1, 2, 2))
    assert cuinv.solve(a, Table([4, 1])).compute().tolist() == [[1, 1]] * 3
    assert cuinv.lu_solve(a, Table([[1, 2]] * 3), Table([[4], [1]])).compute().sum() == 6
    assert cuinv.pinv(a, atol=Table([0, 2, 5])).compute().sum((1, 2)).tolist() == [1.25, 0.25, 0]


def test_not_beside_a_tensor():
    with pytest.raises(cuinv.DTypeError, match="B must be from the same library"):
        cuinv.solve(torch.eye(2), Table(A))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Table(np.ma.masked_equal(A, 1)), "must not be masked"),
        (Labelled(scipy.sparse.csr_array(A)), "must be dense"),
        (SparseFrame(A), "must be dense"),
        (Labelled(da.from_array(A)), "backed by Dask"),
        (OnAGpu(A), "not in the host's memory"),
        (WithCudaInterface(A), "not in the host's memory"),
        (Labelled(OnAGpu(A)), "not in the host's memory"),
        (Table([["a", "b"], ["c", "d"]]), "got <U1"),
        (Unwilling(), "NumPy cannot read: no implicit conversion"),
    ],
)
def test_what_stays_refused(value, message):
    for call in (
        lambda: cuinv.inv(value),
        lambda: cuinv.matrix_power(value, 2),
        lambda: cuinv.solve(A, value),
        lambda: cuinv.solve(da.from_array(A), value),
    ):
        with pytest.raises(cuinv.DTypeError, match=message):
            call()
