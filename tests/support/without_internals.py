"""A pytest plugin that makes cuinv take torch for one that lacks the private API."""

import sys

sys.modules["cuinv.bridges.torch.internals"] = None
