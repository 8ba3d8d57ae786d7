import pytest


@pytest.fixture
def cold_process():
    """A function that forgets every loaded kernel, as a new process would have."""
    from cuinv.backends.cuda import kernels, loader

    def forget():
        kernels._plan.cache_clear()
        loader.load.cache_clear()

    forget()
    yield forget
    forget()
