import pytest


@pytest.fixture
def cold_process():
    """A function that forgets every loaded kernel, as a new process would have."""
    from cuinv.backends.cuda import kernels

    kernels._plan.cache_clear()
    yield kernels._plan.cache_clear
    kernels._plan.cache_clear()
