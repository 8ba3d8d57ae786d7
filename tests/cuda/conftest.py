import pytest

from cuinv import dispatch


@pytest.fixture
def cold_process():
    """A function that forgets every loaded kernel, as a new process would have."""
    from cuinv.backends.cuda import loader

    def forget():
        dispatch.forget_plans()
        loader.load.cache_clear()

    forget()
    yield forget
    forget()
