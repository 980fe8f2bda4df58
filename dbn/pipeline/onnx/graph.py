"""The pass from raw numbers to a run's answer, as one module that torch's exporter can trace."""

import copy

import torch
from torch import Tensor, nn

from dbn import kernels
from dbn.data import Rows
from dbn.errors import DBNError
from dbn.models import DBN
from dbn.pipeline.fitted.encoding import binarized
from dbn.pipeline.fitted.rows import Fitted
from dbn.pipeline.onnx.encoding import torch_encoder
from dbn.pipeline.onnx.special import PlainFunctions
from dbn.units import Units


class Answer(nn.Module):
    """What `predict_proba`, else `predict`, else `transform` gives. `output` says which."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__()
        if not isinstance(fitted.model, DBN):
            raise DBNError(
                "A DBM cannot be exported: its answers come from mean field, which runs until each row has "
                "settled. Train without the dbm stage to export the model."
            )
        for _, block in (pair for units in fitted.model.layer_units for pair in units.blocks):
            if type(block).mean is Units.mean:
                raise DBNError(
                    f"This model cannot be exported: the mean of its {block.name} units comes from autograd, "
                    "which ONNX lacks. Define their `mean` in plain torch operations."
                )
        self.model, self.has_labels = copy.deepcopy(fitted.model).cpu(), fitted.has_trained_labels
        network = fitted.network
        if fitted.can_predict:
            self.output = "predictions" if fitted.classes is None else "probabilities"
        else:
            fitted.require_generative("export features")
            self.output, network = "features", fitted.autoencoder.encoder if fitted.autoencoder else None
        # In double precision, as `Network.predict` has it.
        self.network = network and copy.deepcopy(network).cpu().double()
        if self.network:
            self.network.layers[: len(self.network.geometries)].float()
        self.encode, self.columns = torch_encoder(encoder := fitted.encoder)
        if fitted.config["data"]["binarize"] == "threshold":
            self.encode = binarized(Rows(0, encoder.size, self.encode, has_gaps=True), encoder, None).take
        if self.output == "predictions" and (target := fitted.target):
            self.scale, self.mean = (
                torch.tensor(x, dtype=torch.float64) for x in (target.scale, target.mean)
            )

    def forward(self, inputs: Tensor) -> Tensor:
        with kernels.use("torch"), PlainFunctions():
            rows = self.encode(inputs)
            if not self.network:
                return self.model.predict_proba(rows) if self.has_labels else self.model.transform(rows)
            outputs = self.network(self.model.fill(rows).double())
        if self.output == "predictions":
            outputs = (outputs * self.scale + self.mean).squeeze(1)
        return (outputs.softmax(1) if self.output == "probabilities" else outputs).float()
