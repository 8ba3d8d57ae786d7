"""What users do: train, matte a picture, and start up."""

from typing import Any

import numpy as np

import cuinv
from cuinv.cli import workloads
from cuinv.cli.contenders import Problem

from .race import CPU_LIBRARIES, GPU_LIBRARIES, Brief, large_batch, prepare, require_gpu


class Training(Brief):
    """Forward and backward, on float32 tensors."""

    params: Any = [4, 16], ["inv", "solve", "det", "cholesky"], ["cuinv", "torch"]
    param_names = "n", "op", "library"
    device = "cpu"

    def setup(self, n: int, op: str, library: str) -> None:
        import torch

        if on_gpu := self.device == "cuda":
            require_gpu()
            if not torch.cuda.is_available():
                raise NotImplementedError("this build of torch cannot use the GPU")
        batch = large_batch("float32", n, on_gpu) if on_gpu else 1_600_000 // n**2
        arrays = workloads.operands(op, "float32", n, batch)
        operands = [torch.from_numpy(a).to(self.device).requires_grad_() for a in arrays]
        function = getattr(cuinv if library == "cuinv" else torch.linalg, op)
        gradient = torch.ones_like(function(*operands))

        def call() -> None:
            torch.autograd.grad(function(*operands), operands, gradient)
            if on_gpu:
                torch.cuda.synchronize()

        self.call = call
        call()

    def time_forward_and_backward(self, *_: object) -> None:
        self.call()


class GpuTraining(Training):
    device = "cuda"


class Picture(Brief):
    """The window covariances of a 1080p picture, as in `python -m cuinv bench`."""

    params: Any = CPU_LIBRARIES
    param_names = ("library",)
    on_gpu, repeat = False, (1, 5, 2.0)

    def setup(self, library: str) -> None:
        if self.on_gpu:
            require_gpu()
        matrices = workloads.covariances(workloads.picture(1080, 1920, np.random.default_rng(0)))
        self.call = prepare(library, Problem((matrices.reshape(-1, 3, 3),), self.on_gpu))

    def time_inverse(self, _: str) -> None:
        self.call()


class GpuPicture(Picture):
    params, on_gpu = GPU_LIBRARIES, True


def timeraw_import() -> tuple[str, str]:
    """Beyond that of NumPy."""
    return "import cuinv", "import numpy"
