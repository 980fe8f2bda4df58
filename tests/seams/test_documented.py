"""The family and the sampler of docs/extending.md, against sums over every state."""

import itertools
import re
from pathlib import Path

import pandas as pd
import pytest
import torch
from enumeration import Table, assert_follows, table_of, two_modes

import dbn
from dbn.registry import FAMILIES, METHODS

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")


@pytest.fixture(scope="module")
def page():
    before, names = (
        {registry: dict(registry.classes) for registry in (FAMILIES, METHODS)},
        {"__name__": "page"},
    )
    for code in BLOCKS:
        exec(code, names)
    yield names
    for registry, classes in before.items():
        registry.registered = classes


@torch.no_grad()
def enumerated(rbm):
    v, h = (torch.tensor([*itertools.product([-1, 0, 1], repeat=n)]).double() for n in rbm.weight.shape)
    joint = v @ rbm.weight.double() @ h.T + h @ rbm.hidden_bias.double()
    weights = joint.logsumexp(1) + v @ rbm.visible_bias.double()
    return Table(v, weights.log_softmax(0), float(weights.logsumexp(0)))


def test_they_are_short_and_use_public_names_only():
    assert len(BLOCKS[0].splitlines()) < 20 and len(BLOCKS[2].splitlines()) < 30
    assert set(re.findall(r"dbn\.(\w+)", "".join(BLOCKS))) <= set(dbn.__all__)


@pytest.mark.parametrize(("name", "method"), [("rbm", "auto"), ("mirrored", "mirror")])
def test_they_train_and_match_enumeration(name, method, page, generator):
    rbm, votes = page[name], page["votes"]
    table = enumerated(rbm)
    likelihood = table.log_probability(votes).mean().item()
    assert likelihood > -5.6, "independent units score -6.59"
    assert dbn.log_likelihood(rbm, votes).value == pytest.approx(likelihood, abs=1e-4)
    annealed = dbn.log_partition(rbm, method="ais", temperatures=300, generator=generator)
    assert abs(annealed.value - table.log_partition) < 4 * annealed.stderr
    assert_follows(rbm.sample(4000, steps=200, method=method, generator=generator), table)


def test_the_sampler_crosses_between_modes_where_gibbs_cannot(page, generator):
    rbm = two_modes()
    model, start = rbm.undirected(), torch.zeros(4000, 12)
    assert model.gibbs(start, 20, generator).mean() < 0.01
    assert_follows(page["Mirror"]().step(model, {"visible": start}, 20, generator)["visible"], table_of(rbm))


def test_the_sampler_trains_a_dbn_and_a_dbm(page):
    rows = (page["votes"][:300] > 0).float()
    for model in (dbn.DBN.from_rbms(dbn.stack(6, [4, 3])), dbn.DBM(6, [4, 3])):
        dbn.fit(model, rows, method="mirror", epochs=30, learning_rate=0.05)
        assert table_of(model).log_probability(rows).mean() > -3.2, "independent units score -3.8"


def test_they_work_from_yaml_and_a_stored_model_names_what_it_needs(page, tmp_path, monkeypatch):
    pd.DataFrame(page["votes"][:200].numpy()).add_prefix("voter").to_csv(tmp_path / "votes.csv", index=False)
    (tmp_path / "config.yaml").write_text(
        "data: {train: votes.csv}\n"
        "model: {visible: ternary, hidden: [{size: 3, units: ternary}]}\n"
        "stages: [pretrain: {method: mirror, epochs: 3}, evaluate, sample: {method: mirror, steps: 5}]\n"
    )
    dbn.train(tmp_path / "config.yaml", out=tmp_path / "run", quiet=True)
    assert set(pd.read_csv(tmp_path / "run" / "samples.csv").to_numpy().flat) == {-1, 0, 1}
    monkeypatch.delitem(METHODS.registered, "mirror")
    assert dbn.load(tmp_path / "run").transform(tmp_path / "votes.csv").shape == (200, 3)
    monkeypatch.delitem(FAMILIES.registered, "ternary")
    with pytest.raises(dbn.DBNError, match=r"no unit family 'ternary'.*@dbn.register"):
        dbn.load(tmp_path / "run")


def test_the_sampler_keeps_labels_one_hot(page, generator):
    rbm = dbn.stack(3, [2], classes=3, generator=generator)[0]
    start = torch.tensor([[0.0, 0, 0, 1, 0, 0]]).repeat(4000, 1)
    states = page["Mirror"]().step(rbm.undirected(), {"visible": start}, 5, generator)["visible"]
    assert (states[:, 3:].sum(1) == 1).all()
    assert_follows(states, table_of(rbm))
