"""The same jobs in this package and in its peers. Making a job is not timed; calling it with a count is.

A peer that cannot do a job gives None. The peers work in float32.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import softplus

import dbn

Job = Callable[[int], object]


@dataclass(frozen=True)
class Training:
    """Greedy training. A job's count is the number of updates of each layer."""

    data: Tensor
    hidden: tuple[int, ...]
    batch: int
    method: str = "pcd"
    steps: int = 1
    visible: str = "bernoulli"
    peer_rate: float = 0.01

    def rows_and_epochs(self, updates: int) -> tuple[Tensor, int]:
        rows = self.data[: updates * self.batch]
        epochs, left = divmod(updates * self.batch, len(rows))
        assert not left, "the updates must make whole epochs"
        return rows, epochs


class Contender:
    name: str
    module: str

    def gibbs(self, rbm: dbn.RBM, start: Tensor) -> Job | None:
        """The count is of sweeps."""
        return None

    def ais(self, rbm: dbn.RBM, runs: int) -> Job | None:
        """The count is of temperatures."""
        return None

    def train(self, task: Training) -> Job | None:
        """A peer with persistent chains returns its last layer's weights, visible and hidden biases."""
        return None

    def train_family(self, codes: Tensor, symbols: str, hidden: int) -> Job | None:
        """PCD-1 on weighted sequences, 100 at a time. The count is of updates."""
        return None

    def train_filters(self, images: Tensor, filters: int, kernel: int, batch: int) -> Job | None:
        """CD-1 on a convolutional RBM without pooling. The count is of updates."""
        return None


def parameters(rbm: dbn.RBM) -> tuple[Tensor, Tensor, Tensor]:
    return rbm.weight.detach().clone(), rbm.visible_bias.detach().clone(), rbm.hidden_bias.detach().clone()


class Ours(Contender):
    """The public API with its defaults: Adam, centering, weight decay, and the pilot runs of AIS."""

    name, module = "dbn", "dbn"

    def gibbs(self, rbm: dbn.RBM, start: Tensor) -> Job:
        generator = torch.Generator().manual_seed(0)
        return lambda sweeps: rbm.gibbs(start, steps=sweeps, generator=generator)

    def ais(self, rbm: dbn.RBM, runs: int) -> Job:
        generator = torch.Generator().manual_seed(0)
        return lambda count: dbn.log_partition(
            rbm, method="ais", runs=runs, temperatures=count, generator=generator
        )

    def train(self, task: Training) -> Job:
        def fit(updates: int):
            rows, epochs = task.rows_and_epochs(updates)
            settings = {"method": task.method, "gibbs_steps": task.steps, "batch_size": task.batch}
            if task.visible != "bernoulli":
                # Like the peer, this takes ready numbers. An estimator would first study each column.
                rbm = dbn.RBM(rows.shape[1], *task.hidden, visible=task.visible)
                return dbn.fit(rbm, rows, epochs=epochs, **settings)
            estimator = dbn.DBNTransformer(task.hidden, pretrain_epochs=epochs, device="cpu", **settings)
            return estimator.fit(rows.numpy())

        return fit

    def train_family(self, codes: Tensor, symbols: str, hidden: int) -> Job:
        """With dReLU units, their normalisation, the motif penalty and the gauge, which the peer lacks."""
        table = pd.DataFrame({"sequence": ["".join(symbols[code] for code in row) for row in codes.tolist()]})
        layers, weights = [{"size": hidden, "units": "drelu"}], np.linspace(0.5, 1.5, len(table))

        def fit(updates: int) -> None:
            settings = {"batch_size": 100, "pretrain": {"motif_decay": 0.04}, "device": "cpu"}
            epochs = max(1, updates * 100 // len(table))
            dbn.DBNTransformer(layers, pretrain_epochs=epochs, **settings).fit(table, sample_weight=weights)

        return fit

    def train_filters(self, images: Tensor, filters: int, kernel: int, batch: int) -> Job:
        def fit(updates: int) -> None:
            rbm = dbn.RBM.convolutional(images.shape[1:], filters=filters, kernel=kernel, pool=1)
            dbn.fit(rbm, images[: updates * batch], epochs=1, method="cd", batch_size=batch)

        return fit


def with_precision(name: str):
    return patch.dict(os.environ, DBN_PRECISION=name)


class Unrounded(Contender):
    """Only the training of binary units ever rounds."""

    name, module = "dbn, float32", "dbn"

    def train(self, task: Training) -> Job | None:
        return with_precision("float32")(OURS.train(task)) if task.visible == "bernoulli" else None


class ScikitLearn(Contender):
    """BernoulliRBM knows only PCD-1, by plain gradient steps and without shuffling."""

    name, module = "scikit-learn", "sklearn.neural_network"

    def gibbs(self, rbm: dbn.RBM, start: Tensor) -> Job:
        from sklearn.neural_network import BernoulliRBM

        model = BernoulliRBM(random_state=0)
        weight, model.intercept_visible_, model.intercept_hidden_ = (p.numpy() for p in parameters(rbm))
        model.components_ = weight.T

        def run(sweeps: int) -> None:
            visible = start.numpy()
            for _ in range(sweeps):
                visible = model.gibbs(visible)

        return run

    def train(self, task: Training) -> Job | None:
        from sklearn.neural_network import BernoulliRBM

        def fit(updates: int) -> list[Tensor]:
            rows, epochs = task.rows_and_epochs(updates)
            values = rows.numpy()
            for layer, size in enumerate(task.hidden, 1):
                model = BernoulliRBM(size, learning_rate=task.peer_rate, batch_size=task.batch, n_iter=epochs)
                model.set_params(random_state=0).fit(values)
                values = model.transform(values) if layer < len(task.hidden) else values
            learned = model.components_.T, model.intercept_visible_, model.intercept_hidden_
            return [*map(torch.from_numpy, learned)]

        return fit if task.steps == 1 and task.visible == "bernoulli" else None


class Learnergy(Contender):
    """It knows only CD, which takes the same products as PCD. Its pseudo-likelihood a batch is left out.

    Its Gaussian units are neither drawn nor scaled: it takes their means, and is given standard data.
    """

    name, module = "learnergy", "learnergy.models.deep"

    def gibbs(self, rbm: dbn.RBM, start: Tensor) -> Job:
        from learnergy.models.bernoulli import RBM

        model = RBM(*rbm.weight.shape)
        model.W.data, model.a.data, model.b.data = parameters(rbm)

        @torch.no_grad()
        def run(sweeps: int) -> None:
            model.steps = sweeps
            model.gibbs_sampling(start)

        return run

    def train(self, task: Training) -> Job:
        from learnergy.models.deep import DBN

        def fit(updates: int) -> None:
            (rows, epochs), depth = task.rows_and_epochs(updates), len(task.hidden)
            settings = {
                "steps": task.steps,
                "learning_rate": task.peer_rate,
                "momentum": 0,
                "decay": 0,
                "temperature": 1,
            }
            settings = {name: (value,) * depth for name, value in settings.items()}
            net = DBN((task.visible,) * depth, rows.shape[1], task.hidden, **settings)
            for model in net.models:
                model.pseudo_likelihood = lambda samples: torch.zeros(())
                model.normalize = False
            dataset = torch.utils.data.TensorDataset(rows, torch.zeros(len(rows)))
            net.fit(dataset, batch_size=task.batch, epochs=(epochs,) * depth)

        return fit

    def train_filters(self, images: Tensor, filters: int, kernel: int, batch: int) -> Job:
        from learnergy.models.bernoulli import ConvRBM

        def fit(updates: int) -> None:
            rows = images[: updates * batch]
            model = ConvRBM(tuple(rows.shape[2:]), (kernel, kernel), filters, learning_rate=1e-4)
            model.fit(torch.utils.data.TensorDataset(rows, torch.zeros(len(rows))), batch, epochs=1)

        return fit


class Rbms(Contender):
    """The body of its training loop, without the HDF5 file that the loop rewrites after every update."""

    name, module = "rbms", "rbms.training.pcd"

    def _model(self, rbm: dbn.RBM):
        from rbms.bernoulli_bernoulli.classes import BBRBM

        return BBRBM(*parameters(rbm))

    def gibbs(self, rbm: dbn.RBM, start: Tensor) -> Job:
        model, chains = self._model(rbm), {"visible": start, "weights": start.new_ones(len(start))}
        return lambda sweeps: model.sample_state(chains, sweeps)

    def ais(self, rbm: dbn.RBM, runs: int) -> Job:
        from rbms.partition_function.ais import compute_partition_function_ais

        model = self._model(rbm)
        return lambda count: compute_partition_function_ais(runs, count, model)

    def train(self, task: Training) -> Job | None:
        from rbms.training.pcd import fit_batch_pcd

        @torch.no_grad()
        def fit(updates: int) -> list[Tensor]:
            rows, epochs = task.rows_and_epochs(updates)
            model = self._model(dbn.RBM(rows.shape[1], task.hidden[0]).to(rows.device))
            weights = rows.new_ones(task.batch)
            model.init_grad()
            optimizer = torch.optim.SGD(model.parameters(), lr=task.peer_rate, maximize=True)
            chains = model.init_chains(task.batch)
            for batch in shuffled(rows, task.batch, epochs):
                if task.method == "cd":
                    # Its sampler draws the hidden states anew, so `init_chains` here would be wasted work.
                    chains = {"visible": batch, "weights": weights}
                optimizer.zero_grad(set_to_none=False)
                chains, _ = fit_batch_pcd((batch, weights), chains, model, task.steps, beta=1.0)
                optimizer.step()
            return [model.weight_matrix, model.vbias, model.hbias]

        return fit if len(task.hidden) == 1 and task.visible == "bernoulli" else None

    def train_family(self, codes: Tensor, symbols: str, hidden: int) -> Job:
        from rbms.potts_bernoulli.classes import PBRBM
        from rbms.training.pcd import fit_batch_pcd

        @torch.no_grad()
        def fit(updates: int) -> None:
            shape, weights = (codes.shape[1], len(symbols)), torch.linspace(0.5, 1.5, 100)
            model = PBRBM(0.01 * torch.randn(*shape, hidden), torch.zeros(shape), torch.zeros(hidden))
            model.init_grad()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01, maximize=True)
            chains = model.init_chains(100)
            for batch in shuffled(codes[: 100 * updates].float(), 100, 1):
                optimizer.zero_grad(set_to_none=False)
                chains, _ = fit_batch_pcd((batch, weights), chains, model, 1, beta=1.0)
                optimizer.step()

        return fit


def shuffled(rows: Tensor, batch: int, epochs: int):
    for _ in range(epochs):
        for indices in torch.randperm(len(rows), device=rows.device).split(batch):
            yield rows.index_select(0, indices)


def draw(probability: Tensor) -> Tensor:
    """Several times faster than torch.bernoulli."""
    return torch.rand_like(probability).lt_(probability)


class PlainTorch(Contender):
    """The least dense work that does each job: in place, with plain gradient steps and no centering."""

    name, module = "plain torch", "torch"

    def gibbs(self, rbm: dbn.RBM, start: Tensor) -> Job:
        weight, visible_bias, hidden_bias = parameters(rbm)

        def run(sweeps: int) -> None:
            visible = start
            for _ in range(sweeps):
                hidden = draw(torch.addmm(hidden_bias, visible, weight).sigmoid_())
                visible = draw(torch.addmm(visible_bias, hidden, weight.T).sigmoid_())

        return run

    def ais(self, rbm: dbn.RBM, runs: int) -> Job:
        weight, visible_bias, hidden_bias = parameters(rbm)

        def run(count: int) -> Tensor:
            visible = draw(visible_bias.sigmoid().repeat(runs, 1))
            log_weights = weight.new_zeros(runs, dtype=torch.float64)
            for before, beta in pairwise(np.linspace(0, 1, count).tolist()):
                field = torch.addmm(hidden_bias, visible, weight)
                tempered = beta * field
                log_weights += (softplus(tempered) - softplus(before * field)).sum(1)
                hidden = draw(tempered.sigmoid_())
                visible = draw(torch.addmm(visible_bias, hidden, weight.T, alpha=beta).sigmoid_())
            return log_weights.logsumexp(0)

        return run

    def train(self, task: Training) -> Job | None:
        def fit(updates: int) -> None:
            rows, epochs = task.rows_and_epochs(updates)
            for layer, size in enumerate(task.hidden, 1):
                weight, hidden_bias = self._train_layer(task, rows, size, epochs)
                rows = torch.addmm(hidden_bias, rows, weight).sigmoid_() if layer < len(task.hidden) else rows

        return fit if task.visible == "bernoulli" else None

    def _train_layer(self, task: Training, rows: Tensor, size: int, epochs: int) -> tuple[Tensor, Tensor]:
        weight, visible_bias, hidden_bias = parameters(dbn.RBM(rows.shape[1], size).to(rows.device))
        means, rate = rows.new_zeros(task.batch, size), task.peer_rate / task.batch
        for batch in shuffled(rows, task.batch, epochs):
            data_means = torch.addmm(hidden_bias, batch, weight).sigmoid_()
            means = data_means if task.method == "cd" else means
            for _ in range(task.steps):
                visible = draw(torch.addmm(visible_bias, draw(means), weight.T).sigmoid_())
                means = torch.addmm(hidden_bias, visible, weight).sigmoid_()
            weight.addmm_(batch.T, data_means, alpha=rate).addmm_(visible.T, means, alpha=-rate)
            visible_bias.add_((batch - visible).sum(0), alpha=rate)
            hidden_bias.add_((data_means - means).sum(0), alpha=rate)
        return weight, hidden_bias


OURS, UNROUNDED, PLAIN = Ours(), Unrounded(), PlainTorch()
LIBRARIES = ScikitLearn(), Learnergy(), Rbms()
