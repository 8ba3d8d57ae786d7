"""Import this before `torch.export.load`, to register the ops that a saved program may hold.

Nothing else needs it: the first call on a tensor registers them too.
"""

import cuinv.bridges.torch  # noqa: F401
