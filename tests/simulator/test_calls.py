"""Functions that the compiler does not inline."""

import numpy as np
import pytest

cp = pytest.importorskip("cupy")
pytestmark = pytest.mark.simulator


def test_cudas_power_in_double_precision():
    x = np.geomspace(1e-3, 1e22, 40)
    np.testing.assert_allclose((cp.asarray(x) ** -0.3).get(), x**-0.3, rtol=1e-15)


def test_calls_that_nest_diverge_and_pass_structs(kernel):
    functions = """
        struct Pair { int whole; double part; };
        __device__ __noinline__ int steps(int x) {
          int count = 0;
          for (; x > 1; x /= 2) count++;
          return count;
        }
        __device__ __noinline__ Pair split(Pair given) {
          if (given.whole % 2) return given;
          return {steps(given.whole) + steps(3 * given.whole), given.part / 4};
        }
        __device__ __noinline__ void add(double* to, double x) { to[threadIdx.x] += x; }"""
    body = """
        if (t % 3) add(out, steps(t));
        const Pair found = split({t, out[t]});
        add(out, found.whole + found.part);"""
    out = cp.zeros(40)
    kernel("double* out", body, functions)((1,), (40,), (out,))
    t = np.arange(40)
    steps, thrice = (np.floor(np.log2(np.maximum(x, 1))) for x in (t, 3 * t))
    first = np.where(t % 3, steps, 0)
    expected = first + np.where(t % 2, t + first, steps + thrice + first / 4)
    np.testing.assert_array_equal(out.get(), expected)


def test_recursion_is_refused(kernel):
    function = "__device__ __noinline__ int f(int x) { return x < 2 ? x : f(x - 1) * f(x - 2); }"
    with pytest.raises(NotImplementedError, match="does not simulate `call"):
        kernel("int* out", "*out = f(t);", function)
