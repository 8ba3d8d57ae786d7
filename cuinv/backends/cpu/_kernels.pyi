from collections.abc import Sequence

def instruction_sets() -> list[str]: ...
def inverse(
    instruction_set: str,
    input: int,
    input_format: str,
    is_complex: bool,
    shape: Sequence[int],
    strides: Sequence[int],
    output: int,
    output_format: str,
    info: int,
    threads: int,
    /,
) -> int: ...
