"""torch tensors. Plain ones go straight to a backend, the rest through the dispatcher."""

from cuinv.backends import interrupts

with interrupts.deferred():
    from cuinv.bridges.torch.casting import without_autocast
    from cuinv.bridges.torch.dispatch import TORCH

__all__ = ["TORCH", "without_autocast"]
