"""An objective turns a batch into an update, and owns whatever state that needs."""

from abc import ABC, abstractmethod

import torch
from torch import Generator, Tensor, nn

from dbn.training.optimizer import Optimizer


class Objective(ABC):
    settles_at = 0.0
    """The progress before which validation figures say nothing, so that early stopping must wait."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.state: dict[str, Tensor] = {}
        """Chains, offsets and the like. A checkpoint holds this, and nothing else of the objective."""

    @abstractmethod
    def step(self, batch: Tensor, optimizer: Optimizer, progress: float, generator: Generator) -> None:
        """Make one update. `progress` runs from 0 to just below 1. Autograd is off."""

    def refresh(self) -> None:  # noqa: B027
        """The loop has overwritten the parameters: drop whatever was derived from them."""

    def readings(self) -> dict[str, float]:
        """Figures of the latest updates that belong in the history, such as a swap rate."""
        return {}


class LossObjective(Objective):
    """Descends a differentiable loss."""

    @abstractmethod
    def loss(self, batch: Tensor, progress: float, generator: Generator) -> Tensor: ...

    def step(self, batch: Tensor, optimizer: Optimizer, progress: float, generator: Generator) -> None:
        parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        with torch.enable_grad():
            gradients = torch.autograd.grad(
                -self.loss(batch, progress, generator), parameters, allow_unused=True
            )
        for parameter, gradient in zip(parameters, gradients, strict=True):
            if gradient is not None:
                optimizer.ascend(parameter, gradient)
