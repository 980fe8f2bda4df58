"""The device path. Each test runs on a simulated GPU, and on a real one if there is any."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from simulated_gpu import DEVICE, simulated_gpu

import dbn
from dbn.randomness import seeded
from dbn.training import loop
from dbn.training.session import Callback

pytestmark = pytest.mark.filterwarnings("ignore::dbn.errors.DBNWarning", "ignore:.*to a meta parameter")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SHORT = {"epochs": 1, "batch_size": 20}
EVALUATE = {
    "evaluate": {"method": "ais", "runs": 4, "temperatures": 4, "reverse_rows": 2, "likelihood_rows": 9}
}
SAMPLE = {"sample": {"n": 4, "steps": 4}}


@pytest.fixture(params=["simulated", pytest.param("cuda", marks=needs_gpu)])
def device(request, monkeypatch):
    if request.param == "cuda":
        yield torch.device("cuda", 0)
    else:
        with simulated_gpu(monkeypatch):
            yield DEVICE


def table(kind):
    random = np.random.default_rng(0)
    bits = pd.DataFrame(random.integers(0, 2, (80, 5)), columns=list("abcde"))
    if kind == "grey":
        bits = bits * random.random((80, 5))
    if kind in ("mixed", "gaps"):
        bits["size"] = random.normal(5, 2, 80)
        bits["colour"] = random.choice(["red", "green", "blue"], 80)
        bits["shape"] = random.choice(["round", "flat", "long", "thin"], 80)
    if kind == "gaps":
        bits = bits.mask(random.random(bits.shape) < 0.1)
    return bits.assign(label=random.choice(["yes", "no"], 80))


def run(folder, kind, stages, model=None, out=None, **data):
    table(kind).to_csv(folder / "rows.csv", index=False)
    data = {"train": str(folder / "rows.csv"), "target": "label", "valid_fraction": 0.25} | data
    config = {"data": data, "model": {"hidden": [4, 3]} | (model or {}), "stages": stages}
    return dbn.train(config, out=out, quiet=True)


RUNS = {
    "belief network": ("binary", [{"pretrain": SHORT}, {"updown": SHORT}], {"labels": True}),
    "persistent up-down": ("mixed", [{"pretrain": SHORT}, {"updown": SHORT | {"method": "pcd"}}], {}),
    "boltzmann machine": ("binary", [{"pretrain": SHORT}, {"dbm": SHORT}], {"labels": True}),
    "sampled posterior": ("binary", [{"dbm": SHORT | {"clamped_steps": 1}}], {"labels": True}),
    "mixed boltzmann machine": ("mixed", [{"dbm": SHORT}], {}),
    "network": ("grey", [{"pretrain": SHORT}, {"finetune": SHORT | {"dropout": 0.2, "compare": True}}], {}),
    "autoencoder": ("mixed", [{"pretrain": SHORT}, {"autoencoder": SHORT}], {}),
}
RUNS_THAT_WAIT = {
    "gaps": ("gaps", [{"pretrain": SHORT}, {"updown": SHORT}, {"finetune": SHORT}], {"labels": True}),
    "gaps in a boltzmann machine": ("gaps", [{"dbm": SHORT}, {"finetune": SHORT}], {"labels": True}),
}


@pytest.mark.parametrize("recipe", (RUNS | RUNS_THAT_WAIT).values(), ids=RUNS | RUNS_THAT_WAIT)
def test_a_run_trains_and_answers_on_the_device(device, tmp_path, recipe):
    kind, stages, model = recipe
    fitted = run(tmp_path, kind, [*stages, EVALUATE, SAMPLE], model)
    fitted.save(tmp_path / "model.safetensors")
    fitted, rows = dbn.load(tmp_path / "model.safetensors", device="auto"), table(kind).iloc[:6, :-1]
    assert fitted.model.reference.device == device
    assert np.isfinite(fitted.transform(rows)).all()
    assert len(fitted.inverse_transform(fitted.transform(rows))) == len(fitted.sample(6, steps=2)) == 6
    assert not fitted.can_predict or set(fitted.predict(rows)) <= {"yes", "no"}


def test_a_run_folder_is_written_from_the_device(device, tmp_path):
    stages = [{"pretrain": SHORT}, {"updown": SHORT}, {"finetune": SHORT}, {"evaluate": None}, SAMPLE]
    fitted = run(tmp_path, "mixed", stages, {"labels": True}, tmp_path / "run")
    rows = table("gaps").iloc[:6, :-1]
    assert (tmp_path / "run" / "report.html").exists()
    assert np.isfinite(fitted.score_samples(rows)).all()
    assert not fitted.impute(rows).isna().any(axis=None)
    assert len(fitted.explain(rows)) and len(fitted.describe_units(rows))


def test_the_table_model_stays_on_the_cpu(device, tmp_path):
    run(
        tmp_path,
        "gaps",
        [{"pretrain": SHORT}, {"evaluate": {"split": "train"}}, SAMPLE],
        out=tmp_path / "run",
    )
    fitted, rows = dbn.load(tmp_path / "run", device="auto"), table("gaps").iloc[:6, :-1]
    assert fitted.model.reference.device == device
    assert {tensor.device.type for tensor in fitted.table.state_dict().values()} == {"cpu"}
    assert np.isfinite(fitted.score_samples(rows.assign(colour="pink"))).all()
    assert not fitted.impute(rows, draws=1)[0].isna().any(axis=None)
    assert len(fitted.odd_columns(rows, top=1)) == 6
    for method in "auto", "pcd":
        assert len(fitted.sample(6, given={"colour": "red"}, method=method)) == 6


LEARNERS = [
    *[("binary", {"method": m}, {}) for m in ("tempering", "exact", "pseudo_likelihood", "nce")],
    *[("binary", {"method": m, "l1_decay": 0.01}, {}) for m in ("trajectory", "stacked")],
    ("binary", {"track": "likelihood"}, {}),
    *[("mixed", {"method": m}, {"labels": True}) for m in ("discriminative", "hybrid")],
    *[("grey", {"method": m}, {"visible": "gaussian"}) for m in ("score_matching", "denoising")],
    *[("binary", {}, {"visible": units}) for units in ("spin", "binomial", "multinomial", "relu")],
    *[("mixed", {}, {"hidden": [{"size": 3, "units": units}]}) for units in ("gaussian", "relu")],
]


@pytest.mark.parametrize(("kind", "settings", "model"), LEARNERS, ids=str)
def test_every_learner_and_family_trains_on_the_device(device, tmp_path, kind, settings, model):
    fitted = run(tmp_path, kind, [{"pretrain": SHORT | settings}, SAMPLE], {"hidden": [3]} | model)
    assert all(
        parameter.device == device and parameter.isfinite().all() for parameter in fitted.model.parameters()
    )


@pytest.mark.parametrize("recipe", RUNS.values(), ids=RUNS)
def test_an_epoch_never_waits_for_the_device(monkeypatch, tmp_path, recipe):
    run_epoch, waits = loop.Loop._run_epoch, []

    def watched(self, callbacks):
        before = len(gpu.waits)
        run_epoch(self, callbacks)
        waits.append(set(gpu.waits[before:]))

    monkeypatch.setattr(loop.Loop, "_run_epoch", watched)
    with simulated_gpu(monkeypatch) as gpu:
        run(tmp_path, *recipe)
    assert waits and not set.union(*waits)
    assert gpu.waits


def test_the_simulation_refuses_what_cuda_refuses(monkeypatch):
    with simulated_gpu(monkeypatch) as gpu:
        values = torch.ones(3, device=DEVICE)
        for mistake in (
            lambda: values + torch.ones(3),
            lambda: torch.ones(3)[values.long()],
            lambda: torch.rand(3, device=DEVICE, generator=seeded(0)),
            lambda: torch.rand(3, generator=seeded(0, device=DEVICE)),
            lambda: values.numpy(),
        ):
            with pytest.raises((RuntimeError, TypeError), match=r"device|host"):
                mistake()
        assert not gpu.waits
        assert (values * torch.tensor(2.0))[values > 0].sum().item() == 6
        assert len(gpu.waits) == 2


def test_tf32_is_asked_for_and_ends_with_the_epoch(monkeypatch):
    matmul, in_updates, after_epochs = torch.backends.cuda.matmul, set(), set()
    before = matmul.fp32_precision
    monkeypatch.setattr(Callback, "on_update", lambda *_: in_updates.add(matmul.fp32_precision))
    callbacks = [lambda *_: after_epochs.add(matmul.fp32_precision)]
    dbn.fit(dbn.RBM(4, 2), torch.eye(4), epochs=1, callbacks=callbacks)
    assert in_updates == after_epochs == {before}
    monkeypatch.setenv("DBN_PRECISION", "tf32")
    dbn.fit(dbn.RBM(4, 2), torch.eye(4), epochs=1, callbacks=callbacks)
    assert (in_updates, after_epochs) == ({before, "tf32"}, {before})


def test_encoded_rows_suit_the_exported_layers(device, tmp_path):
    fitted, rows = run(tmp_path, "mixed", [{"pretrain": SHORT}]), table("mixed").iloc[:6, :-1]
    features = fitted.to_sequential()(fitted.encode(rows))
    np.testing.assert_allclose(features.detach(), fitted.transform(rows), atol=1e-5)


def test_a_pickled_estimator_holds_no_tensor_of_the_device(device):
    rows = table("mixed").iloc[:, :-1]
    model = dbn.DBNTransformer((3,), method="pcd").partial_fit(rows)
    assert model.fitted_.model.reference.device == device
    devices = set()

    class Watcher(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, torch.Tensor):
                devices.add(value.device.type)

    Watcher(io.BytesIO()).dump(model)
    assert devices == {"cpu"}
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(model)).transform(rows), model.transform(rows), atol=1e-5
    )


def test_modules_on_the_device_take_rows_and_generators_of_the_cpu(device, generator):
    rows, rbms = torch.eye(4), [rbm.to(device) for rbm in dbn.stack(4, [3, 2], generator=generator)]
    dbn.fit(rbms, rows, epochs=1, sample_weight=[1, 2, 3, 1])
    for model in rbms[0], dbn.DBN.from_rbms(rbms), dbn.DBM(4, [3, 2], generator=generator).to(device):
        dbn.fit(model, rows, epochs=1)
        assert model.sample(2, steps=2, generator=generator).device == device
    dbn.learner(rbms[0], method="pcd").loss(rows, generator=generator).backward()
    assert rbms[0].weight.grad.device == rbms[0].gibbs(rows, generator=generator).device == device
