"""The gradient that an objective takes, read off from one plain step."""

import copy

import torch

from dbn.training.learners.base import LayerRole
from dbn.training.learners.contrastive import Contrastive
from dbn.training.optimizer import Optimizer
from dbn.training.settings import LayerSettings


def step_taken(model, step):
    """The change that `step(model, optimizer)` makes in a copy, at rate 1 and with no momentum."""
    moved = copy.deepcopy(model)
    optimizer = Optimizer(moved, adam=False, momentum=0.0, decay=0.0)
    optimizer.prepare(1.0, 1)
    with torch.no_grad():
        step(moved, optimizer)
    before = dict(model.named_parameters())
    return {name: (after - before[name]).detach().double() for name, after in moved.named_parameters()}


def autograd_of(model, objective):
    """The gradient of `objective(a float64 copy)` in each trainable parameter."""
    precise = copy.deepcopy(model).double()
    named = {name: parameter for name, parameter in precise.named_parameters() if parameter.requires_grad}
    gradients = torch.autograd.grad(objective(precise), list(named.values()), allow_unused=True)
    return {name: gradient for name, gradient in zip(named, gradients, strict=True) if gradient is not None}


def assert_same_gradient(taken, expected, tolerance):
    for name, gradient in expected.items():
        assert (taken[name] - gradient).abs().max() < tolerance, name


def contrastive(rbm, method, role=None, **settings):
    return Contrastive(rbm, LayerSettings(**settings), role or LayerRole(), method)
