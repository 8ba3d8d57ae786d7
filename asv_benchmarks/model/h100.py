"""The time of a kernel on an H100 SXM, if only its busiest resource held it back.

That is a lower bound: it leaves out waits for memory, shuffles and barriers, the instruction cache
and the last partial wave. None of it has been checked against hardware.
"""

from collections import defaultdict
from typing import NamedTuple

from . import sass
from .profile import Profile

_SM_CLOCKS_PER_NS = 132 * 1.75
_BYTES_PER_NS = 3000  # nine tenths of the rated bandwidth
_INFO_BYTES = 4

# Warp instructions that an SM starts in a clock. "shared" counts passes through the pipe that
# serves shared memory, shuffles and the L1 cache. The rate of "special" is assumed.
_RATES = {"issue": 4, "fp32": 4, "imad": 2, "fp64": 2, "alu": 2, "special": 0.5, "shared": 1}
_MEMORY = {"LDS", "STS", "LDG", "STG", "LDL", "STL", "LD", "ST"}
_CONTROL = "BRA BSSY BSYNC EXIT NOP WARPSYNC BAR CALL YIELD S2R S2UR R2UR LDC ENDCOLLECTIVE"
_COSTS: dict[str, dict[str, int]] = {
    name: cost
    for names, cost in [
        ("FFMA FMUL FADD", {"fp32": 1}),
        ("IMAD HFMA2", {"fp32": 1, "imad": 1}),
        ("DFMA DMUL DADD DSETP", {"fp64": 1}),
        ("MUFU FLO POPC BREV I2F F2I F2F", {"special": 1}),
        ("SHFL", {"shared": 1}),
        ("REDUX", {"shared": 2}),  # assumed
        (_CONTROL, {}),
    ]
    for name in names.split()
}


class Estimate(NamedTuple):
    nanoseconds: dict[str, float]  # for each matrix, by resource
    limit: float  # for its bytes or for its flops, whichever take longer

    @property
    def busiest(self) -> str:
        return max(self.nanoseconds, key=self.nanoseconds.__getitem__)

    @property
    def ratio(self) -> float:
        return self.nanoseconds[self.busiest] / self.limit


def estimate(kernel: Profile) -> Estimate:
    work: defaultdict[str, float] = defaultdict(float, shared=kernel.bank_conflicts)
    for opcode, count in kernel.instructions.items():
        for pipe, cost in ({"issue": 1} | _cost(opcode)).items():
            work[pipe] += count * cost
    times = {pipe: amount / _RATES[pipe] / _SM_CLOCKS_PER_NS for pipe, amount in work.items()}
    # However idle the pipes are, each warp must sit out its own stalls.
    times["latency"] = kernel.stalls / resident_warps(kernel) / _SM_CLOCKS_PER_NS

    dtype, n = kernel.dtype, kernel.n
    warp_fmas = n**3 * (4 if dtype.is_complex else 1) / 32
    arithmetic = warp_fmas / _RATES["fp64" if dtype.real == "float64" else "fp32"]
    traffic = 2 * n * n * dtype.itemsize + _INFO_BYTES
    limit = max(traffic / _BYTES_PER_NS, arithmetic / _SM_CLOCKS_PER_NS)
    return Estimate(times | {"memory": kernel.global_bytes / _BYTES_PER_NS}, limit)


def resident_warps(kernel: Profile) -> int:
    """On an SM. The fewer there are, the less the estimate should be trusted."""
    warps = kernel.launch.threads // 32
    by_registers = 4 * (512 // (-(-kernel.registers // 8) * 8)) // warps
    by_shared_memory = (228 << 10) // (kernel.shared_bytes + 1024)
    return warps * min(32, 64 // warps, by_registers, by_shared_memory)


def _cost(opcode: str) -> dict[str, int]:
    name = opcode.partition(".")[0]
    if name in _MEMORY:  # a pass per register, even for a broadcast or for idle lanes
        return {"shared": sass.words(opcode)}
    is_uniform = name.startswith("U")  # on a path of its own, once for the warp
    return _COSTS.get(name, {} if is_uniform else {"alu": 1})
