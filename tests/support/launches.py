"""The configurations of the CUDA kernels, found without making a call."""

from cuinv.backends import routes
from cuinv.backends.cuda import ops
from cuinv.backends.tasks import Task
from cuinv.ops.declaration import OPS
from cuinv.views import Device, View, dense_strides


def largest_n(dtype):
    """That the inverse's kernels take."""
    return routes.largest_n(OPS["inv"], "cuda", "kernel", dtype)


def configure(name, dtype, n, batch=1):
    """Returns the launch for dense matrices, and a result of their own dtype."""
    a = View(0, (batch, n, n), dense_strides((batch, n, n), dtype.itemsize), dtype, Device("cuda"))
    return ops.find(name)(Task(OPS[name], (a,) * len(OPS[name].operands), (a,), check=False))
