"""What cuBLAS and cuSOLVER have in common: real headers, sonames, versions and handles."""

import ctypes
import dataclasses
import functools
import os
import re
from types import SimpleNamespace

import numpy as np

from .. import devices, headers, streams
from .call import Call, InvalidValue, live, stream_of
from .library import Library
from .operands import on_host
from .records import Handle


@dataclasses.dataclass(kw_only=True)
class NvidiaLibrary(Library):
    name: str
    header: str
    version_header: str

    @functools.cached_property
    def version(self) -> list[int]:
        """Major, minor and patch, read without the compiler so that a warm start needs none."""
        path = headers.find(self.version_header)
        assert path, "why_unavailable has looked for it"
        numbers = dict(
            re.findall(rf"#define {self.name.upper()}_VER_(\w+) (\d+)", path.read_text())
        )
        return [int(numbers[part]) for part in ("MAJOR", "MINOR", "PATCH")]

    def preload(self) -> None:
        """Loads it under the real soname, so that whoever asks for the real one is given this."""
        soname = f"lib{self.name}.so.{self.version[0]}"
        library = self._build(f"-Wl,-soname,{soname}")
        if ctypes.CDLL(soname, os.RTLD_NOLOAD)._handle != library._handle:
            raise RuntimeError(f"gpusim.install() must come before {soname} is loaded")

    def offer_through_pathfinder(self) -> None:
        """Leaves the soname to the real library, without which a GPU build of torch cannot load."""
        from cuda import pathfinder

        found, load = (
            SimpleNamespace(abs_path=self._build()._name),
            pathfinder.load_nvidia_dynamic_lib,
        )
        pathfinder.load_nvidia_dynamic_lib = lambda name: found if name == self.name else load(name)

    def _build(self, *flags: str) -> ctypes.CDLL:
        # With C linkage, a definition that differs from the header's declaration is an error.
        preamble = f"#include <{self.header}>  // {self.version}\n"
        preamble += "".join(f"static_assert(sizeof &{symbol});\n" for symbol in self.exports)
        return self.build(preamble, [*headers.include_flags(), *flags])

    def create(self, call: Call, out: int) -> None:
        streams.forbid_during_capture("handle creation")
        slot = on_host(out, np.uint64)
        slot[0] = self.handles.add(Handle(devices.current()))

    def destroy(self, call: Call, handle: int) -> None:
        live(self.handles, handle)
        self.handles.remove(handle)

    def set_stream(self, call: Call, handle: int, stream: int) -> None:
        state = live(self.handles, handle)
        stream_of(stream, state.device)
        state.stream = stream

    def get_property(self, call: Call, which: int, out: int) -> None:
        if which not in range(len(self.version)):
            raise InvalidValue("which", which)
        on_host(out, np.int32)[0] = self.version[which]
