"""The comparison of ctypes tables with headers."""

from ctypes import (
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int64,
    c_size_t,
    c_uint,
    c_void_p,
)

import pytest

from gpusim import headers, toolchain

pytestmark = pytest.mark.simulator


class Pair(Structure):
    _fields_ = (("x", c_float), ("y", c_float))


class Single(Structure):
    _fields_ = (("x", c_float),)


# The parameters in C, in ctypes, and what is wrong with the latter.
CASES = {
    "right": ("int, size_t, long long, double", [c_int, c_size_t, c_int64, c_double], None),
    "pointers": ("const float* const[], Opaque*", [POINTER(c_void_p), c_void_p], None),
    "targets": ("const int*, Pair*, const char*", [POINTER(c_int), POINTER(Pair), c_char_p], None),
    "enums": ("Colour, Colour", [c_int, c_uint], None),
    "too_few": ("int, int", [c_int], "takes 2 arguments, not 1"),
    "too_many": ("", [c_int], "takes 0 arguments, not 1"),
    "narrow": ("int, long", [c_int, c_int], "argument 2 is int64, not c_int"),
    "wide_enum": ("Colour", [c_int64], "argument 1 is enum32, not c_long"),
    "sign": ("size_t", [c_int64], "argument 1 is uint64, not c_long"),
    "not_float": ("float", [c_int], "argument 1 is float32, not c_int"),
    "by_value": ("int*", [c_int64], "argument 1 is *int32, not c_long"),
    "by_pointer": ("long", [c_void_p], "argument 1 is int64, not c_void_p"),
    "target": ("long*", [POINTER(c_int)], "argument 1 is *int64, not LP_c_int"),
    "depth": ("int*", [POINTER(c_void_p)], "argument 1 is *int32, not LP_c_void_p"),
    "not_text": ("int*", [c_char_p], "argument 1 is *int32, not c_char_p"),
    "size": ("Pair*", [POINTER(Single)], "argument 1 is *struct64, not LP_Single"),
}


@pytest.fixture
def header(tmp_path):
    """Writes test.h, and returns the flag that finds it."""

    def write(text):
        (tmp_path / "test.h").write_text(text)
        return f"-I{tmp_path}"

    return write


def test_parameters(header):
    types = "struct Opaque; struct Pair { float x, y; }; enum Colour { RED };"
    flag = header(types + "".join(f"int {name}({case[0]});" for name, case in CASES.items()))
    table = {name: (c_int, case[1]) for name, case in CASES.items()}
    expected = {name: case[2] for name, case in CASES.items() if case[2]}
    assert headers.mismatches("test.h", table, flag) == expected


def test_results_and_names(header):
    flag = header("void quiet(); void silent(); int loud();\n#define alias quiet\n")
    table = dict.fromkeys(["quiet", "loud", "alias", "absent"], (None, []))
    assert headers.mismatches("test.h", {**table, "silent": (c_int, [])}, flag) == {
        "silent": "the result is void, not c_int",
        "loud": "the result is int32, not None",
        "alias": "a macro, not a symbol",
        "absent": "not declared",
    }


def test_flags_reach_the_compiler(header):
    flag = header("#ifdef WIDE\nlong f();\n#else\nint f();\n#endif\n")
    assert not headers.mismatches("test.h", {"f": (c_int, [])}, flag)
    assert headers.mismatches("test.h", {"f": (c_int, [])}, flag, "-DWIDE")


def test_constants_follow_a_changed_header(header):
    for value in 1, -116:
        flag = header(f"enum {{ A = 5 }};\n#define B {value}\n")
        assert headers.constants("test.h", ["A", "B"], flag) == {"A": 5, "B": value}


def test_a_missing_header():
    with pytest.raises(toolchain.CompileError, match=r"absent\.h"):
        headers.mismatches("absent.h", {})


def test_nvidias_headers_without_installing(run_python):
    child = run_python(
        "import gpusim, sys\n"
        "from ctypes import *\n"
        "create = c_int, [POINTER(c_void_p)]\n"
        "table = dict.fromkeys(['cublasCreate', 'cublasCreate_v2', 'cusolverDnCreate'], create)\n"
        "print(*gpusim.headers.mismatches('cusolverDn.h', table), 'gpusim.core' in sys.modules)\n"
    )
    assert child.stdout == "cublasCreate False\n", child.stderr
