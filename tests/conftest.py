import gc

import pytest
import torch

from dbn import kernels

# Test processes run side by side, and the models are too small to gain from threads.
torch.set_num_threads(1)
# Compiling and plotting make many objects, and each full collection walks all of torch's and Numba's too.
gc.set_threshold(50_000)


@pytest.fixture(params=["auto", "torch"])
def kernel_path(request):
    """Runs a test once on the compiled kernels and once on plain torch."""
    with kernels.use(request.param):
        yield request.param


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.fixture
def own_names():
    """Whatever a test registers is forgotten afterwards."""
    from dbn.couplings import COUPLINGS
    from dbn.pipeline.tasks.rows import RowsTask
    from dbn.registry import FAMILIES, METHODS

    before = {one: dict(one.classes) for one in (FAMILIES, METHODS, COUPLINGS, RowsTask.stages)}
    yield
    for registry, classes in before.items():
        registry.registered = classes
