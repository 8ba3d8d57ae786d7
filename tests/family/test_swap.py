"""`import cuinv as linalg` stands for the installed `torch.linalg`."""

import inspect

import pytest
import torch

import cuinv
from support.functions import FIRST

NAMES = [name for name, f in vars(torch.linalg).items() if callable(f) and name[0] != "_"]
FUNCTIONS = [name for name in NAMES if name.islower()]


def test_every_name_is_there():
    assert {"LinAlgError", "inv", "vecdot"} <= set(NAMES) <= set(cuinv.__all__)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_call_that_torchs_parser_takes_fits_the_signature(name):
    """The parser is made from the schemas, and does not always use the manual's names."""
    ours = inspect.signature(getattr(cuinv, name)).parameters
    positional = [p.name for p in ours.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    packet = getattr(torch.ops.aten, f"linalg_{name}")
    schemas = [getattr(packet, overload)._schema.arguments for overload in packet.overloads()]
    takes_out = any(a.is_out for arguments in schemas for a in arguments)
    is_left_out = name in ("matrix_exp", "matrix_sqrth")  # by the parser
    assert ("out" in ours) == (takes_out and not is_left_out)
    for arguments in schemas:
        for place, a in enumerate(a for a in arguments if not a.is_out):
            keyword = "input" if a.name == "self" else a.name
            assert keyword in ours
            assert a.kwarg_only or positional[place] == keyword
            if a.has_default_value():
                default = ours[keyword].default
                assert (list(default) if type(default) is tuple else default) == a.default_value


@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_have_torchs_fields_shapes_and_dtypes(name):
    case = FIRST[name]
    operands = [torch.tensor(a) for a in case.operands((2,), 3, "float32")]
    ours, theirs = (case.bound(getattr(m, name))(*operands) for m in (cuinv, torch.linalg))
    assert getattr(ours, "_fields", None) == getattr(theirs, "__match_args__", None)
    ours, theirs = (x if isinstance(x, tuple) else (x,) for x in (ours, theirs))
    assert [(x.shape, x.dtype) for x in ours] == [(x.shape, x.dtype) for x in theirs]


def test_numpys_spellings_of_the_axes_work_as_in_torch():
    a = torch.arange(18.0).reshape(3, 2, 3)
    for name, operands, options in [
        ("norm", [a], {"axis": 1, "keepdims": True}),
        ("vector_norm", [a], {"axis": 0}),
        ("matrix_norm", [a], {"axis": (0, 1), "keepdims": True}),
        ("vecdot", [a, a], {"axis": 1}),
        ("cross", [a, a * a], {"axis": 0}),
    ]:
        found, expected = (getattr(la, name)(*operands, **options) for la in (cuinv, torch.linalg))
        torch.testing.assert_close(found, expected)
    with pytest.raises(TypeError, match="axis"):
        cuinv.norm(a, dim=0, axis=1)
