"""Parts of the table in cuinv/testing, and what torch makes of a row."""

import inspect
from contextlib import contextmanager

import torch

import cuinv
from cuinv.linalg.public import FUNCTIONS
from cuinv.testing.measures import widen
from cuinv.testing.references import ldl_product
from cuinv.testing.table import CASES, FIRST

ONE_EACH = list(FIRST.values())
BATCHED = [case for case in CASES if case.batched]
LAZY = [case for case in BATCHED if FUNCTIONS[case.name].ranks]  # those that take Dask arrays
TAKING_OUT = [c for c in ONE_EACH if "out" in inspect.signature(getattr(cuinv, c.name)).parameters]
# The two inverses have kernels too, but also files of their own that try every size.
ALL_KERNELS = [case for case in ONE_EACH if case.one_kernel]
# Beyond their kernels, the decompositions go to the caller's library, and the rest to a vendor.
DECOMPOSITIONS = [case for case in ALL_KERNELS if FUNCTIONS[case.name].op.is_lenient]
KERNELS = [case for case in ALL_KERNELS if case not in DECOMPOSITIONS]
# The rows that hand their operands straight to a route. The rest are composed of these.
DIRECT = [c for c in CASES if FIRST[c.name].one_kernel or c.name in ("inv", "safe_inv")]
DIRECT += [case for case in CASES if case.name == "lu_factor_ex" and any(case.excess)]


@contextmanager
def one_thread():
    """After set_num_threads, torch's threaded LU of large matrices can give wrong pivots."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def torchs_module(case):
    """None if torch has no such function."""
    modules = [torch.linalg, torch][: 1 if case.name == "polar" else 2]  # torch.polar is another
    return next((m for m in modules if hasattr(m, case.name)), None)


@one_thread()
def by_torch(case, operands):
    """The results in double precision; the table's, where torch has none on the CPU."""
    tensors = [torch.tensor(widen(a)) for a in operands]
    if case.name == "solve_slogdet":  # for torch's rules of broadcasting
        results = torch.linalg.solve(*tensors), *torch.linalg.slogdet(tensors[0])
    elif case.name == "ldl_solve":  # torch's own can crash on operands that broadcast
        a = torch.tensor(ldl_product(widen(operands[0]), operands[1], **case.options))
        results = [torch.linalg.lu_solve(*torch.linalg.lu_factor(a), tensors[2])]
    elif torchs_module(case) and case.options.get("pivot", True):
        results = case.call(torchs_module(case), tensors)
    else:
        return case.expected(operands)
    if case.name == "lstsq" and not tensors[0].shape[-1] and results[1].numel():
        # With no unknowns all of B remains, where torch says that nothing does.
        results[1][...] = tensors[1].abs().square().sum(-2)
    return [x.numpy(force=True) for x in results]
