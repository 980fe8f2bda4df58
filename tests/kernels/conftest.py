import pytest
import torch

from dbn import kernels


@pytest.fixture(params=["auto", "torch"])
def path(request):
    with kernels.use(request.param):
        yield request.param


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.fixture(autouse=True)
def compiled_by_default(monkeypatch):
    monkeypatch.delenv("DBN_KERNELS", raising=False)
    monkeypatch.delenv("DBN_PRECISION", raising=False)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
