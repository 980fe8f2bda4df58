"""Generators. Nothing in this package reads or moves torch's global random state."""

import hashlib

import numpy as np
import torch
from torch import Generator, Tensor

from dbn.errors import DBNError


def seeded(seed: int, *purpose: object, device: torch.device | str = "cpu") -> Generator:
    """A stream of its own for each purpose, so that no part of a run shifts the draws of another."""
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return Generator(device).manual_seed(int.from_bytes(digest[:8], "little") >> 1)


def subsample(total: int, count: int) -> Tensor:
    """At most `count` of `total` positions, in order, as int64 on the CPU, the same at every call.

    They are random, because evenly spaced rows of data that cycles through its kinds are all alike.
    """
    if count >= total:
        return torch.arange(total, dtype=torch.int64, device="cpu")
    return torch.from_numpy(np.sort(np.random.default_rng(0).choice(total, count, replace=False))).long()


def given_or_fresh(generator: Generator | None, device: torch.device | str = "cpu") -> Generator:
    """A generator that can draw on `device`. One of another device gives one draw, to seed a new one."""
    if generator is None:
        generator = Generator(device)
        generator.seed()
    if not isinstance(generator, torch.Generator):
        raise DBNError(
            f"generator should be such as torch.Generator().manual_seed(0), not {generator!r:.40}."
        )
    # Torch too compares only the kinds of device.
    if generator.device.type != torch.device(device).type:
        seed = torch.randint(2**63 - 1, (), generator=generator, device=generator.device)
        return Generator(device).manual_seed(int(seed))
    return generator


def uniform_like(values: Tensor, generator: Generator) -> Tensor:
    return torch.rand(values.shape, generator=generator, dtype=values.dtype, device=values.device)


def normal_like(values: Tensor, generator: Generator) -> Tensor:
    return torch.randn(values.shape, generator=generator, dtype=values.dtype, device=values.device)
