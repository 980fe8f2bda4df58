"""Couplings whose two directions differ, so that they have fields but no energy."""

from torch import Tensor

from dbn.couplings.base import Coupling


class Untied(Coupling):
    """Up by recognition weights, and down by generative ones, which are upside down."""

    def __init__(self, recognition: Coupling, generation: Coupling) -> None:
        super().__init__(recognition.weight, recognition.shape)
        self.recognition, self.generation = recognition, generation
        self.geometry, self.uses, self.channels = recognition.geometry, recognition.uses, recognition.channels

    def up(self, lower: Tensor, bias: Tensor) -> Tensor:
        return self.recognition.up(lower, bias)

    def down(self, upper: Tensor, bias: Tensor) -> Tensor:
        return self.generation.up(upper, bias)

    def allow_rounding(self) -> None:
        self.recognition.allow_rounding()
        self.generation.allow_rounding()


class Amplified(Coupling):
    """Each direction's whole field has its own gain."""

    def __init__(self, plain: Coupling, up_gain: float, down_gain: Tensor | float = 1.0) -> None:
        super().__init__(plain.weight, plain.shape)
        self.plain, self.up_gain, self.down_gain = plain, up_gain, down_gain

    def up(self, lower: Tensor, bias: Tensor) -> Tensor:
        return self.up_gain * self.plain.up(lower, bias)

    def down(self, upper: Tensor, bias: Tensor) -> Tensor:
        return self.down_gain * self.plain.down(upper, bias)

    @property
    def matrix(self) -> Tensor:
        return self.up_gain * self.plain.matrix
