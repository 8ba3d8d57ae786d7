"""cuinv and its peers, each as a call that works on operands already on the device, and waits."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import cuinv
from cuinv.cli import workloads


class Problem(NamedTuple):
    operands: tuple[NDArray[Any], ...]  # with one batch axis
    on_gpu: bool
    op: str = "inv"

    @property
    def batch(self) -> int:
        return len(self.operands[0])

    def first(self, count: int) -> "Problem":
        return self._replace(operands=tuple(operand[:count] for operand in self.operands))


Trial = Callable[[], Any]
Contender = Callable[[Problem], Trial]  # raises NotImplementedError if it has no such operation


def ours(problem: Problem) -> Trial:
    return _on_arrays(_find(cuinv, problem.op), problem)


def compile_together(cases: Iterable[tuple[str, str, int]]) -> None:
    """Makes a first call on the GPU for each operation, dtype and n, on every core."""

    def first_call(case: tuple[str, str, int]) -> None:
        with suppress(RuntimeError):  # it comes again, and is reported, when the case is timed
            ours(Problem(workloads.operands(*case, batch=2), True, case[0]))()

    with ThreadPoolExecutor(cuinv.get_num_threads()) as pool:
        list(pool.map(first_call, cases))


def to_device(matrices: NDArray[Any], on_gpu: bool) -> Any:
    if not on_gpu:
        return matrices
    import cupy

    return cupy.asarray(matrices)


def installed_peers(on_gpu: bool) -> dict[str, Contender]:
    peers = {"cupy": _cupy} if on_gpu else {"numpy": _numpy, "scipy": _scipy}
    return peers | {
        name: peer for name, peer in (("torch", _torch), ("jax", _jax)) if find_spec(name)
    }


def copy(problem: Problem) -> Trial:
    """Not a contender, but the limit that memory sets for them all."""
    return _on_arrays(lambda a: a.copy(), problem)


def _find(module: Any, op: str) -> Callable[..., Any]:
    """The form that does not check for failures, where there is one."""
    function: Callable[..., Any] | None = getattr(module, f"{op}_ex", getattr(module, op, None))
    if function is None:
        raise NotImplementedError(f"{module.__name__} has no {op}")
    return partial(function, upper=False) if op == "solve_triangular" else function


def _on_arrays(function: Callable[..., Any], problem: Problem) -> Trial:
    operands = [to_device(operand, problem.on_gpu) for operand in problem.operands]

    def call() -> Any:
        result = function(*operands)
        if problem.on_gpu:
            operands[0].device.synchronize()
        return result

    return call if problem.on_gpu else partial(function, *operands)


# No peer takes half precision, so each gets the two casts that its users would write.
def _via_single(function: Callable[..., Any], problem: Problem) -> Callable[..., Any]:
    if problem.operands[0].dtype != "float16":
        return function
    return lambda *operands: function(*[a.astype("float32") for a in operands]).astype("float16")


def _numpy(problem: Problem) -> Trial:
    return _on_arrays(_via_single(_find(np.linalg, problem.op), problem), problem)


def _scipy(problem: Problem) -> Trial:
    import scipy.linalg

    if problem.op in ("lu_solve", "solve_triangular"):
        raise NotImplementedError(f"SciPy's {problem.op} has other arguments")
    function = partial(_find(scipy.linalg, problem.op), check_finite=False)
    return _on_arrays(_via_single(function, problem), problem)


def _cupy(problem: Problem) -> Trial:
    import cupy

    return _on_arrays(_via_single(_find(cupy.linalg, problem.op), problem), problem)


def _torch(problem: Problem) -> Trial:
    import torch

    if problem.on_gpu and not torch.cuda.is_available():
        raise NotImplementedError("this build of torch cannot use the GPU")
    function, device = _find(torch.linalg, problem.op), "cuda" if problem.on_gpu else "cpu"
    operands = [torch.from_numpy(operand).to(device) for operand in problem.operands]
    is_half = operands[0].dtype == torch.float16

    def call() -> None:
        if is_half:
            result = function(*[operand.float() for operand in operands])
            (result[0] if isinstance(result, tuple) else result).half()
        else:
            function(*operands)
        if problem.on_gpu:
            torch.cuda.synchronize()

    return call


def _jax(problem: Problem) -> Trial:
    # Otherwise it takes most of the GPU's memory from the others.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_enable_x64", True)
    function = _via_single(_find(jax.numpy.linalg, problem.op), problem)
    operands = jax.device_put(problem.operands, jax.devices("gpu" if problem.on_gpu else "cpu")[0])
    compiled = jax.jit(function).lower(*operands).compile()
    return lambda: jax.block_until_ready(compiled(*operands))
