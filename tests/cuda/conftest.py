import pytest

from cuinv import plans


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def cold_process():
    """A function that forgets every loaded kernel, as a new process would have."""
    from cuinv.backends.cuda import launcher

    def forget():
        plans.cache.clear()
        launcher.load.cache_clear()

    forget()
    yield forget
    forget()
