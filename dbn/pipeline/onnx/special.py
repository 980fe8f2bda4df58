"""A stand-in for the special function that rectified units need and ONNX lacks."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# The Chebyshev fit of Numerical Recipes, highest power first. Its relative error is below 1.2e-7.
_FIT = (0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807, -0.18628806, 0.09678418, 0.37409196,
        1.00002368, -1.26551223)  # fmt: skip


def _erfcx(values: Tensor) -> Tensor:
    """For values of 0 or more."""
    fraction = 2 / (2 + values)
    total = _FIT[0] * fraction + _FIT[1]
    for coefficient in _FIT[2:]:
        total = total * fraction + coefficient
    return fraction * total.exp()


class PlainFunctions(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_erfcx if function is torch.special.erfcx else function)(*args, **kwargs or {})
