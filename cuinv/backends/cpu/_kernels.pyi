from collections.abc import Sequence
from typing import Any

def address(array: Any, /) -> int: ...
def instruction_sets() -> list[str]: ...

class Plan:
    def __init__(
        self,
        instruction_set: str,
        primitive: str,
        operands: Sequence[tuple[str, bool, Sequence[int], Sequence[int]]],
        results: Sequence[str],
        options: int,
        count: int,
        slices: tuple[int, int],
        /,
    ) -> None: ...
    def run(
        self, addresses: list[int], scalars: tuple[float, ...], threads: int, openmp: int, /
    ) -> bool: ...
