"""Kernels keep copies and addresses, which must follow whatever happens to the tensors."""

import pytest
import torch
from torch.testing import assert_close

from dbn import kernels
from dbn.kernels import ContrastiveStep, Outer, Rule, WeightMatrix

RULE = Rule(False, 0.5, 0.9, 0.0, 1)


def assert_current(matrix):
    for product, weight in ((matrix.up, matrix.weight), (matrix.down, matrix.weight.T)):
        assert_close(product(torch.eye(len(weight), dtype=weight.dtype)), weight.detach())


def step_on(matrix):
    lower, upper = matrix.weight.shape
    moments = [[torch.zeros(lower, upper)], [torch.zeros(lower)], [torch.zeros(upper)]]
    return ContrastiveStep(matrix, (torch.zeros(lower), torch.zeros(upper)), moments)


KERNEL_WRITES = {
    "flat": lambda w: kernels.ascend(w, torch.ones(6, 5), [torch.zeros(6, 5)], RULE),
    "matrix": lambda w: WeightMatrix(w).ascend(
        [Outer(torch.ones(4, 6), torch.ones(4, 5), 1)], [torch.zeros(6, 5)], RULE
    ),
    "transposed": lambda w: WeightMatrix(w.T).ascend(torch.ones(5, 6), [torch.zeros(6, 5).T], RULE),
    "fused": lambda w: step_on(WeightMatrix(w))(torch.ones(4, 6), 1, RULE, torch.Generator().manual_seed(0)),
}
CHANGES = KERNEL_WRITES | {
    "in place": lambda w: w.mul_(2),
    "through a view": lambda w: w[2].zero_(),
    "new memory, twice": lambda w: [setattr(w, "data", w + 1) for _ in range(2)],
    "another dtype": lambda w: setattr(w, "data", w.double() + 1),
    "another shape": lambda w: setattr(w, "data", w.data.T),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@torch.no_grad()
def test_a_matrix_follows_its_weight(change, generator):
    matrix = WeightMatrix(torch.nn.Parameter(torch.randn(6, 5, generator=generator)))
    assert_current(matrix)
    change(matrix.weight)
    assert_current(matrix)


@torch.inference_mode()
def test_a_matrix_follows_an_inference_tensor(generator):
    matrix = WeightMatrix(torch.randn(6, 5, generator=generator))
    for change in (CHANGES["in place"], *KERNEL_WRITES.values()):
        assert_current(matrix)
        change(matrix.weight)
    assert_current(matrix)


@pytest.mark.parametrize("write", KERNEL_WRITES.values(), ids=KERNEL_WRITES)
def test_autograd_sees_what_a_kernel_wrote(write):
    weight = torch.nn.Parameter(torch.ones(6, 5))
    loss = weight.square().sum()
    with torch.no_grad():
        write(weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_matrix_that_writes_keeps_its_copies(generator):
    matrix = WeightMatrix(torch.randn(6, 5, generator=generator))
    copy = matrix.packed(False)
    matrix.ascend(torch.ones(6, 5), [torch.zeros(6, 5)], RULE)
    step_on(matrix)(torch.ones(4, 6), 1, RULE, generator)
    assert matrix.packed(False) is copy
    assert_current(matrix)


def test_a_fused_step_follows_tensors_that_moved():
    def trained(moves):
        step, generator, left = step_on(WeightMatrix(torch.zeros(6, 5))), torch.Generator().manual_seed(0), []
        for _ in range(3):
            assert step(torch.ones(4, 6), 1, RULE, generator) is not None
            for tensor in (step.matrix.weight, *step.biases, step.moments[0][0]) if moves else ():
                left.append(tensor.data)
                tensor.data = tensor.clone()
        return step.matrix.weight, step.biases, step.moments

    assert_close(trained(True), trained(False), rtol=0, atol=0)
