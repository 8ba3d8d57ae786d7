"""Runs ATen operators on "cuda" tensors: the CPU kernel, on the same bytes, in stream order."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from . import memory, streams
from .state import config
from .torch_cuda import current_stream

aten = torch.ops.aten

_CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_DEFAULT_INCLUDED_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.BackendSelect)
_DEFAULT_EXCLUDED_KEYS = torch._C._dispatch_tls_local_exclude_set()
_RESULT_DEPENDS_ON_DATA = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.cdouble}

# Registrations last as long as these objects.
_all_namespaces = torch.library.Library("_", "IMPL")
_aten_namespace = torch.library.Library("aten", "IMPL")


def install() -> None:
    _all_namespaces.fallback(_dispatch, "CUDA")
    _aten_namespace.impl("copy_", lambda *args: _dispatch(aten.copy_.default, *args), "CUDA")
    _aten_namespace.impl("resize_", _resize, "CUDA")
    _aten_namespace.impl("record_stream", lambda tensor, stream: None, "CUDA")  # nothing is reused


@contextlib.contextmanager
def _plain_dispatch() -> Iterator[None]:
    """Hides the caller's autograd, autocast, transforms and modes from the CPU kernels."""
    with (
        torch._C._ForceDispatchKeyGuard(_DEFAULT_INCLUDED_KEYS, _DEFAULT_EXCLUDED_KEYS),
        torch._C._AutoDispatchBelowADInplaceOrView(),
        torch._C.DisableTorchFunction(),
    ):
        yield


def _dispatch(operator: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    if operator.namespace != "aten":
        raise NotImplementedError(f"{operator} has no kernel for the CUDA backend")
    changes_view = operator.is_view or torch.Tag.inplace_view in operator.tags
    with _plain_dispatch():
        if changes_view or operator is aten.is_set_to.default:  # these touch no data
            return operator.redispatch(_CPU_KEYS, *args, **kwargs)
        return _Call(operator, args, kwargs).submit()


def _resize(
    tensor: torch.Tensor, size: Sequence[int], memory_format: torch.memory_format | None = None
) -> torch.Tensor:
    old = tensor.untyped_storage()
    needed = (tensor.storage_offset() + torch.Size(size).numel()) * tensor.element_size()
    if 0 < old.nbytes() < needed:  # the CPU kernel would pass device pointers to memcpy
        grown = torch.empty(needed, dtype=torch.uint8, device=tensor.device)
        grown[: old.nbytes()] = grown.new_empty(0).set_(old)
        tensor.set_(grown.untyped_storage(), tensor.storage_offset(), size)
    with torch.cuda.device(tensor.device):
        return aten.resize_.default.redispatch(_CPU_KEYS, tensor, size, memory_format=memory_format)


@dataclasses.dataclass(frozen=True)
class _Place:
    """Where a tensor lies. Like the argument of a queued kernel, it does not keep it alive."""

    pointer: int
    storage_bytes: int
    offset: int
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    is_conj: bool
    is_neg: bool

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Self:
        storage = tensor.untyped_storage()
        layout = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
        return cls(storage.data_ptr(), storage.nbytes(), *layout, tensor.is_conj(), tensor.is_neg())

    def on_host(self) -> torch.Tensor:
        """Returns a CPU tensor that shares these bytes."""
        tensor = torch.empty(0, dtype=self.dtype, device="cpu")
        if self.pointer:
            address = memory.host_address(self.pointer, self.storage_bytes)
            storage = torch._C._construct_storage_from_data_pointer(
                address, tensor.device, self.storage_bytes
            )
            tensor.set_(storage, self.offset, self.shape, self.strides)
        else:
            tensor.resize_(self.shape)
        torch._C._set_conj(tensor, self.is_conj)
        torch._C._set_neg(tensor, self.is_neg)
        return tensor


class _HostKernel:
    """The part of a call that may run later. It holds no CUDA tensor, only their places."""

    def __init__(self, operator: OpOverload, arguments: dict[str, Any]) -> None:
        def capture(tensor: torch.Tensor) -> _Place | torch.Tensor:
            if tensor._is_zerotensor():  # it has no memory
                return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")
            if tensor.is_cuda:
                return _Place.of(tensor)
            return tensor if operator is aten.copy_.default else tensor.clone()  # taken by value

        self._operator = operator
        self._arguments = tree_map_only(torch.Tensor, capture, arguments)
        if "device" in arguments:
            self._arguments["device"] = torch.device("cpu")
        parameters = operator._schema.arguments
        self._written = [parameter.name for parameter in parameters if parameter.is_write]
        self.outs = [
            parameter.name
            for parameter in parameters
            if parameter.is_out and isinstance(self._arguments[parameter.name], _Place)
        ]

    def run(self, dry: bool = False) -> list[Any]:
        """Returns the results, on the CPU. A dry run changes no argument."""
        arguments = tree_map_only(_Place, _Place.on_host, self._arguments)
        if dry and isinstance(arguments.get("index"), torch.Tensor):  # it may not be there yet
            arguments["index"] = torch.zeros_like(arguments["index"])
        for name in self._written:
            if name in self.outs:  # the kernel may want to resize it, and warns unless it is empty
                arguments[name] = arguments[name].new_empty(0)
            elif dry:
                arguments[name] = tree_map_only(torch.Tensor, torch.clone, arguments[name])
        result = self._operator(**arguments)
        return [result] if len(self._operator._schema.returns) == 1 else list(result or ())


class _Call:
    """One call of an operator that reads or writes data."""

    def __init__(self, operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self._operator = operator
        self._arguments = _arguments_by_name(operator, args, kwargs)
        self._tensors = [
            leaf for leaf in tree_leaves(self._arguments) if isinstance(leaf, torch.Tensor)
        ]
        # Except in a copy, a CPU scalar goes with any device.
        is_copy = operator is aten.copy_.default
        self._devices = {
            tensor.device for tensor in self._tensors if tensor.is_cuda or tensor.dim() or is_copy
        }
        if len(self._devices) > 1 and not is_copy and "indices" not in self._arguments:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {operator} found "
                + " and ".join(sorted(map(str, self._devices)))
            )
        on_gpu = (tensor.device for tensor in self._tensors if tensor.is_cuda)
        self._device = next(on_gpu, self._arguments.get("device"))
        self._kernel = _HostKernel(operator, self._arguments)

    def submit(self) -> Any:
        """Returns the operator's CUDA results, whose contents may have to wait for the stream."""
        kernel = self._kernel
        with torch.cuda.device(self._device):
            stream = current_stream()
            values = self._dry_run(stream)
            postponed = values is not None
            if values is None:
                values = kernel.run()
            results, destinations = self._make_results(values)
            if postponed:
                stream.enqueue(_plain_dispatch()(lambda: _store(kernel.run(), destinations)))
            else:
                _store(values, destinations)
        return results[0] if len(results) == 1 else tuple(results) or None

    def _dry_run(self, stream: streams.Stream) -> list[Any] | None:
        """Returns results of the right shapes if the work can wait; if not, runs its producers."""
        if self._host_must_wait():
            stream.synchronize()
        elif config.deferred or stream.is_capturing:
            try:
                return self._kernel.run(dry=True)
            except (RuntimeError, IndexError):  # perhaps it choked on inputs that were not ready
                stream.synchronize()
        for device in self._devices:
            if device.type == "cuda":
                current_stream(device.index).flush()
        return None

    def _host_must_wait(self) -> bool:
        if len(self._devices) > 1:
            return True
        if "indices" in self._arguments:  # only a mask makes the shape depend on the data
            masks = any(tensor.dtype in (torch.bool, torch.uint8) for tensor in self._tensors)
            if not masks:
                return False
        return not _RESULT_DEPENDS_ON_DATA.isdisjoint(self._operator.tags)

    def _make_results(self, values: list[Any]) -> tuple[list[Any], list[Any]]:
        """Returns what the caller gets for each value, and the places to copy it to, if any."""
        results, destinations = [], []
        for value, returned in zip(values, self._operator._schema.returns, strict=True):
            if returned.alias_info:
                name = self._aliased_argument(returned)
                result, needs_copy = self._arguments[name], name in self._kernel.outs
                if needs_copy and result.shape != value.shape:
                    _resize(result, value.shape).as_strided_(value.shape, value.stride())
            else:
                result, needs_copy = tree_map_only(torch.Tensor, self._empty_like, value), True
            results.append(result)
            destinations.append(
                tree_map_only(torch.Tensor, _Place.of, result) if needs_copy else None
            )
        return results, destinations

    def _empty_like(self, value: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(value, device=self._device)

    def _aliased_argument(self, returned: torch.Argument) -> str:
        return next(
            parameter.name
            for parameter in self._operator._schema.arguments
            if parameter.is_write
            and parameter.alias_info.before_set == returned.alias_info.before_set
        )


def _arguments_by_name(
    operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    parameters = operator._schema.arguments
    arguments = {parameter.name: value for parameter, value in zip(parameters, args, strict=False)}
    arguments.update(kwargs)
    for parameter in parameters:  # a number that was wrapped in a tensor arrives unwrapped
        value = arguments.get(parameter.name)
        if type(value) in _NUMBER_DTYPES and isinstance(parameter.type, torch.TensorType):
            dtype = _NUMBER_DTYPES[type(value)]
            arguments[parameter.name] = torch.tensor(value, dtype=dtype, device="cpu")
    return arguments


def _store(values: list[Any], destinations: list[Any]) -> None:
    for value, destination in zip(values, destinations, strict=True):
        for tensor, place in zip(tree_leaves(value), tree_leaves(destination), strict=False):
            if isinstance(place, _Place):
                place.on_host().copy_(tensor)
