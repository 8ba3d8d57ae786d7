"""What is accepted, and how the rest is refused."""

import numpy as np
import pytest
import scipy.sparse
import torch

import cuinv
from cuinv import DTypeError, ShapeError

FUNCTIONS = {"inv": "A", "inv_ex": "A", "inverse": "input", "explain": "A"}


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((), r"must have at least 2 dimensions, got shape \(\)"),
        ((3,), r"must have at least 2 dimensions, got shape \(3,\)"),
        ((5, 2, 3), r"must be square .* got shape \(5, 2, 3\): 2 by 3"),
    ],
)
def test_bad_shapes(library, function, shape, message):
    with pytest.raises(ShapeError, match=rf"^cuinv\.{function}: {FUNCTIONS[function]} {message}"):
        getattr(cuinv, function)(library.put(np.ones(shape, np.float32)))


@pytest.mark.filterwarnings("ignore::UserWarning")  # torch calls several of these prototypes
@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: np.eye(2).astype(object), DTypeError, "got object"),
        (lambda: np.array([["a", "b"], ["c", "d"]]), DTypeError, "got <U1"),
        (lambda: np.zeros((2, 2), "datetime64[s]"), DTypeError, "got datetime64"),
        (lambda: np.zeros((2, 2), "f,f"), DTypeError, r"got \[\("),
        (lambda: np.zeros((2, 2), "float8_e5m2"), DTypeError, "got float8_e5m2"),
        (lambda: np.ma.masked_equal(np.eye(2), 0), DTypeError, "got a MaskedArray"),
        (lambda: [np.ma.masked_equal(np.eye(2), 0)], DTypeError, "got a MaskedArray"),
        (lambda: scipy.sparse.csr_array(np.eye(2)), DTypeError, "got a sparse scipy.csr_array"),
        (lambda: [[1, 2], [3]], ShapeError, "ragged"),
        (lambda: [[1, None], [3, 4]], DTypeError, "got object"),
        (lambda: [torch.eye(2)], DTypeError, "holds a torch.Tensor"),
        (lambda: 2.0, ShapeError, r"got shape \(\)"),
        (lambda: None, DTypeError, "got NoneType"),
        (lambda: "matrix", DTypeError, "got str"),
        (lambda: torch.eye(2).long(), DTypeError, "got torch.int64"),
        (lambda: torch.eye(2).to_sparse(), DTypeError, "got layout torch.sparse_coo"),
        (lambda: torch.eye(2).to_sparse_csr(), DTypeError, "got layout torch.sparse_csr"),
        (lambda: torch.nested.nested_tensor([torch.eye(2)]), DTypeError, "got a nested tensor"),
        (
            lambda: torch.masked.masked_tensor(torch.eye(2), torch.eye(2) > 0),
            DTypeError,
            "got a MaskedTensor",
        ),
    ],
)
def test_bad_kinds(make, error, message):
    with pytest.raises(error, match=rf"^cuinv\.inv: A .*{message}"):
        cuinv.inv(make())


def test_errors_are_of_the_usual_classes():
    assert issubclass(ShapeError, ValueError)
    assert issubclass(DTypeError, TypeError)
    for error in ShapeError, DTypeError, cuinv.BackendError, cuinv.LinAlgError:
        assert issubclass(error, RuntimeError)


def test_a_flag_must_be_a_bool():
    with pytest.raises(DTypeError, match="check_errors must be a bool, got 'no'"):
        cuinv.inv_ex(np.eye(2), check_errors="no")


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64"])
def test_integers_give_float64(route, dtype):
    x = route.inv(np.array([[1, 1], [0, 1]], dtype))
    assert x.dtype == np.float64
    assert x.tolist() == [[1, -1], [0, 1]]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_numpy_matrix_stays_one():
    a = np.matrix([[2, 1], [1, 1]])
    assert (cuinv.inv(a) * a).tolist() == [[1, 0], [0, 1]]
    assert type(cuinv.inv(a)) is np.matrix


@pytest.mark.parametrize("wrap", [list, tuple, lambda a: np.array(a).view(np.recarray)])
def test_lists_and_subclasses_give_plain_arrays(wrap):
    x = cuinv.inv(wrap([[2, 1], [1, 1]]))
    assert type(x) is np.ndarray
    assert x.tolist() == [[1, -1], [-1, 2]]


def test_arguments_have_torchs_names():
    a = np.eye(2) * 2
    result = cuinv.inv_ex(A=a, check_errors=True, out=None)
    assert result._fields == ("inverse", "info")
    assert result.inverse[0, 0] == cuinv.inv(A=a)[0, 0] == cuinv.inverse(input=a)[0, 0] == 0.5
