"""torch tensors. Plain ones go straight to a backend, the rest through the dispatcher."""

from cuinv.bridges.torch.dispatch import TORCH

__all__ = ["TORCH"]
