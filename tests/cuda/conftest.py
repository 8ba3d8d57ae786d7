import pytest

from cuinv import plans


@pytest.fixture
def cold_process():
    """A function that forgets every loaded kernel, as a new process would have."""
    from cuinv.backends.cuda import loader

    def forget():
        plans.cache.clear()
        loader.load.cache_clear()

    forget()
    yield forget
    forget()
