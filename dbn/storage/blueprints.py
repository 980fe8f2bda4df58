"""The shape of each model as plain data, and an empty model from that."""

from typing import Any

from torch import Tensor, nn

from dbn.models import DBM, DBN, RBM
from dbn.models.autoencoder import Autoencoder
from dbn.models.network import Network
from dbn.units import build_units


def blueprint(model: nn.Module) -> dict[str, Any]:
    if isinstance(model, DBN):
        parts = [*model.directed, model.top]
        rbms = [{"visible": part.visible.units.spec(), "hidden": part.hidden_units.spec()} for part in parts]  # type: ignore[union-attr,operator]
        return {"kind": "dbn", "rbms": rbms, "classes": model.classes}
    if isinstance(model, DBM):
        visible, *hidden = model.layer_units
        sizes = [units.size for units in hidden]
        return {"kind": "dbm", "visible": visible.spec(), "hidden": sizes, "classes": model.classes}
    assert isinstance(model, Network | Autoencoder)
    return {"kind": "network" if isinstance(model, Network) else "autoencoder", "spec": model.spec()}


def _rbm(plan: dict[str, Any]) -> RBM:
    visible, hidden = build_units(plan["visible"]), build_units(plan["hidden"])
    return RBM(visible.size, hidden.size, visible=visible, hidden=hidden)


def rebuild(plan: dict[str, Any], state: dict[str, Tensor]) -> Any:
    model: nn.Module
    if plan["kind"] == "dbn":
        model = DBN.from_rbms([_rbm(rbm) for rbm in plan["rbms"]], labels=bool(plan["classes"]))
    elif plan["kind"] == "dbm":
        visible = build_units(plan["visible"])
        model = DBM(visible.size, plan["hidden"], visible=visible, classes=plan["classes"])
    else:
        model = {"network": Network.from_spec, "autoencoder": Autoencoder.from_spec}[plan["kind"]](
            plan["spec"]
        )
    model.load_state_dict(state)
    return model
