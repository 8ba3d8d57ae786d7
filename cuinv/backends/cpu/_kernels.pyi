from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from cuinv.arrays import Context

def address(array: Any, /) -> int: ...
def sum_of_squares(array: Any, /) -> float | None: ...
def instruction_sets() -> list[str]: ...
def forwarder_type(base: type, /) -> Callable[[type, Any, Any, Any, Any, type], Any]: ...

class Plan:
    def __init__(
        self,
        instruction_set: str,
        op: str,
        operands: Sequence[tuple[str, bool, Sequence[int], Sequence[int]]],
        results: Sequence[tuple[tuple[str, bool, Sequence[int], Sequence[int]], int]],
        options: int,
        count: int,
        slices: tuple[int, int],
        keeps_gil: bool,
        /,
    ) -> None: ...
    def __call__(self, addresses: list[int], context: Context, /) -> bool: ...
    def run(
        self,
        addresses: list[int],
        scalars: Sequence[float],
        threads: int,
        openmp: int,
        shares: int,
        /,
    ) -> bool: ...

class DeviceLaunch:
    def __init__(
        self,
        usual: Callable[[list[int], Context], bool],
        driver: Sequence[Callable[..., Any]],
        grid: tuple[int, int, int, int],
        fixed: Sequence[bytes],
        absent: Sequence[int],
        checks: bool,
        thread: object,
        /,
    ) -> None: ...
    def __call__(self, addresses: list[int], context: Context, /) -> bool: ...

class Reader: ...
class NumpyReader(Reader): ...

class CallbackReader(Reader):
    def __init__(self, words: Callable[[Any], Any], address: Callable[[Any], int], /) -> None: ...

class TensorReader(Reader):
    def __init__(
        self,
        exchange: object,
        watchers: Sequence[Callable[[], object]],
        oddities: Sequence[Callable[[Any], object]],
        rarities: Sequence[Callable[[Any], object]],
        autocasts: Sequence[Callable[[], object]],
        is_grad_enabled: Callable[[], bool],
        /,
    ) -> None: ...

class TensorAllocator:
    def __init__(
        self, functions: Sequence[int], shape: Sequence[int], dtype: int, device_type: int, /
    ) -> None: ...
    def __call__(self) -> Any: ...

class Replay:
    capacity: ClassVar[int]
    def __init__(
        self,
        given: int,
        allocations: Sequence[tuple[Callable[[], Any] | bool, Reader, int]],
        steps: Sequence[tuple[Callable[..., bool], Sequence[int], Sequence[float], bool]],
        returned: Sequence[int | None],
        context: Callable[[], Context | None],
        guard: Callable[[list[Any], list[int]], bool] | None,
        finish: Callable[[tuple[Any, ...]], Any] | None,
        /,
    ) -> None: ...

class Shortcuts:
    def __init__(self, learn: Callable[..., tuple[Any, Any]], record: type, /) -> None: ...
    def add_reader(self, kind: type, reader: Reader, /) -> None: ...
    def add_setting(self, setting: object, /) -> None: ...
    def clear(self) -> None: ...
    def call(self, function: Any, args: tuple[Any, ...], options: dict[str, Any], /) -> Any: ...

class Libtorch:
    def __init__(self, find: Callable[[str], int], /) -> None: ...

class Recipe:
    def __init__(
        self,
        given: int,
        outputs: Sequence[tuple[Sequence[int], Sequence[int], int]],
        workspaces: Sequence[int],
        steps: Sequence[tuple[object, Sequence[int], Sequence[float], bool]],
        watch: tuple[int, int, int, int, int] | None,
        /,
    ) -> None: ...

class AtenKernel:
    def make_entry(self) -> int: ...
    @staticmethod
    def set_dormant(is_dormant: bool, /) -> None: ...

class Gate(AtenKernel):
    def __init__(
        self,
        torch: Libtorch,
        signature: tuple[str, int],
        exits: tuple[int, int, int],
        excluded: int,
        dtypes: Sequence[int],
        wants_derivatives: bool,
        /,
    ) -> None: ...

class InfoCheck(AtenKernel):
    def __init__(
        self, torch: Libtorch, signature: tuple[str, int], exits: tuple[int, int, int], /
    ) -> None: ...

class Override(AtenKernel):
    def __init__(
        self,
        torch: Libtorch,
        signature: tuple[str, int],
        exits: tuple[int, int, int],
        index: int,
        /,
    ) -> None: ...
    @staticmethod
    def count_in(tally: int, /) -> None: ...
    @staticmethod
    def keep(recipe: Recipe | None, /) -> None: ...
    @staticmethod
    def forget() -> None: ...
