"""torch's modes inside the package, whatever they are around the call."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def plain_modes() -> Iterator[None]:
    """No autograd, inference mode or autocast in this thread meanwhile. It also serves as a decorator."""
    with torch.inference_mode(False), torch.no_grad(), ExitStack() as stack:
        # Entering autocast is a tenth of the time that predicting one row takes.
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield
