import pytest

from cuinv import dispatch


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def kernels_only(cuda_kernel_site, monkeypatch):
    monkeypatch.delattr("cuinv.library_route.run")  # or a refused shape would pass unnoticed
    return cuda_kernel_site


@pytest.fixture
def cold_process():
    """A function that forgets every loaded kernel, as a new process would have."""
    from cuinv.backends.cuda import launcher

    def forget():
        dispatch.forget_plans()
        launcher.load.cache_clear()

    forget()
    yield forget
    forget()
