import torch
from simulated_gpu import DEVICE, simulated_gpu

import dbn
from dbn.randomness import given_or_fresh, subsample


def test_a_generator_of_the_other_device_seeds_the_draws(monkeypatch):
    with simulated_gpu(monkeypatch) as gpu:
        rbm, generator = dbn.RBM(30, 4).to(DEVICE), torch.Generator()

        def draw():
            return rbm.gibbs(torch.zeros(5, 30).to(DEVICE), generator=generator).tolist()

        generator.manual_seed(0)
        first, second = draw(), draw()
        generator.manual_seed(0)
        assert draw() == first != second
        assert given_or_fresh(gpu.generator(DEVICE), "cpu").device.type == "cpu"
        assert given_or_fresh(generator, "cpu") is generator


def test_subsamples_are_on_the_cpu_whatever_the_default_device():
    with torch.device("meta"):
        picks = subsample(3, 5), subsample(9, 5)
    assert [(pick.dtype, pick.is_cpu, len(pick)) for pick in picks] == [
        (torch.int64, True, n) for n in (3, 5)
    ]
