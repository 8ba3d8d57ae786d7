"""Reads a user's matrices from a file that NumPy or torch saved. No code in the file is run."""

import pickle
from collections.abc import Iterator, Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import ml_dtypes
import numpy as np

from cuinv.testing.measures import Array

T = TypeVar("T")

_MOST_NAMES = 20  # that an error lists
# A checkpoint often holds a NumPy scalar, such as its best loss, beside the tensors.
_SCALAR_MAKERS = "numpy._core.multiarray.scalar", "numpy.core.multiarray.scalar", "numpy.dtype"


class _Ignored:
    """Stands in for a NumPy scalar or dtype, so that the file's bytes never reach NumPy."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


class FileError(ValueError):
    """The file is of no use, and the message says why."""


def read(path: Path, key: str | None = None) -> Array:
    """Returns the array named `key`, which may be left out if the file holds only one."""
    is_torchs = path.suffix.lower() in (".pt", ".pth")
    try:
        array = _read_torch(path, key) if is_torchs else _read_numpy(path, key)
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # a damaged file can raise nearly anything
        kind = "torch" if is_torchs else ".npy or .npz"
        raise FileError(f"{path} is not a usable {kind} file of numbers: {error}") from None
    if array.dtype == "V2":
        raise FileError(
            f"{path} holds two-byte numbers of no known type. NumPy forgets bfloat16 when it "
            "saves, so save a tensor with torch.save, or convert the array to float32"
        )
    return array


def _read_numpy(path: Path, key: str | None) -> Array:
    with path.open("rb") as file:
        if not file.peek(2).startswith(b"PK"):
            return _choose(path, {"": np.lib.format.read_array(file, allow_pickle=False)}, key)
        with np.load(file, allow_pickle=False) as archive:
            if any(name.endswith("data.pkl") for name in archive):
                raise FileError(f"torch saved {path}, so its name must end in .pt or .pth")
            return np.asarray(_choose(path, archive, key))


def _read_torch(path: Path, key: str | None) -> Array:
    if not find_spec("torch"):
        raise FileError(f"reading {path} needs torch, which is not installed")
    torch = import_module("torch")
    stand_ins = torch.serialization.safe_globals([(_Ignored, name) for name in _SCALAR_MAKERS])
    try:
        # Bad sparse indices could crash to_dense.
        with stand_ins, torch.sparse.check_sparse_tensor_invariants():
            stored = torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        cause = str(error.__context__ or error).partition(". ")[0]
        raise FileError(
            f"torch's safe loader refuses {path} ({cause}). The file is damaged, has a pickle "
            "protocol above 2, or holds objects that could run code. Save the tensor alone, with "
            "the defaults of torch.save"
        ) from None
    except RuntimeError as error:
        if "TorchScript" not in str(error):
            raise
        raise FileError(
            f"{path} is a TorchScript program. Save the tensor alone with torch.save"
        ) from None
    tensors = {name: x for name, x in _leaves(stored) if isinstance(x, torch.Tensor)}
    tensor = _choose(path, tensors, key).to_dense()
    if tensor.dtype == torch.complex32:
        raise FileError(f"{path} holds complex32, which NumPy lacks, so save it as complex64")
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.float().numpy(force=True), ml_dtypes.bfloat16)
    return np.asarray(tensor.numpy(force=True))


def _leaves(value: Any, *names: str) -> Iterator[tuple[str, Any]]:
    """Yields what nested dictionaries and lists hold, under names such as `model.poses.0`."""
    if isinstance(value, Mapping | list | tuple):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, *names, str(name))
    else:
        yield ".".join(names), value


def _choose(path: Path, arrays: Mapping[str, T], key: str | None) -> T:
    names = list(arrays)
    if not names:
        raise FileError(f"{path} holds no array")
    if key in names or (key is None and len(names) == 1):
        return arrays[names[0] if key is None else key]
    if names == [""]:
        raise FileError(f"{path} holds one array, which has no name, so leave out --key")
    trouble = "holds several arrays" if key is None else f"has no array named {key!r}"
    listed = ", ".join(names[:_MOST_NAMES])
    if len(names) > _MOST_NAMES:
        listed += f" and {len(names) - _MOST_NAMES:,} more. To time them together, stack them first"
    raise FileError(f"{path} {trouble}. Give --key one of these: {listed}")
