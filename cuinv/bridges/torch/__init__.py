"""torch tensors. Plain ones go straight to a backend, the rest through the dispatcher."""

from cuinv.backends import interrupts

with interrupts.deferred():
    import cuinv.bridges.torch.ops  # noqa: F401 (it registers them)
    from cuinv.bridges.torch.bridge import TORCH
    from cuinv.bridges.torch.casting import without_autocast

__all__ = ["TORCH", "without_autocast"]
