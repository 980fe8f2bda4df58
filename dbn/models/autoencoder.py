"""The deep autoencoder of Hinton and Salakhutdinov (2006)."""

import copy
from typing import Any

import torch
from torch import Tensor

from dbn.models.belief import DBN
from dbn.models.generative import Generative
from dbn.models.layer_pair import linear
from dbn.models.network import Network, Product, plain_product
from dbn.models.stored import Stored
from dbn.registry import register
from dbn.units import Units, build_units


@register
class Autoencoder(Stored):
    """The encoder's head is the linear code layer. The decoder's head is the field of the visible units."""

    name = "autoencoder"

    def __init__(self, encoder: Network, decoder: Network, visible_units: Units) -> None:
        super().__init__()
        self.encoder, self.decoder, self.visible_units = encoder, decoder, copy.deepcopy(visible_units)

    @classmethod
    @torch.no_grad()
    def unrolled(cls, dbn: DBN, rows: Tensor) -> "Autoencoder":
        """Untied copies of the weights up and down.

        Each top unit becomes the straight line that best matches its activation on `rows`, so the decoder
        starts with inputs like those it was pretrained on.
        """
        *lower, top = pairs = dbn.layer_pairs()
        field = top.up_field(dbn.transform(rows, layer=len(lower)) if lower else dbn.fill(rows))
        feature, centred = top.upper.feature(field), field - field.mean(0)
        variance = centred.square().mean(0)
        slope = torch.where(variance > 1e-8, (centred * feature).mean(0) / variance, 1)
        steep = top.up_layer()
        code = linear(steep.weight.T * slope, (steep.bias - field.mean(0)) * slope + feature.mean(0))
        hidden = [pair.upper for pair in lower]
        encoder = Network.of([*(pair.up_layer() for pair in lower), code], hidden)
        decoder = Network.of([pair.down_linear() for pair in reversed(pairs)], hidden[::-1])
        return cls(encoder, decoder, pairs[0].lower)

    def encode(self, generative: Generative, rows: Tensor) -> Tensor:
        """The codes of encoded rows. NaN marks a missing value."""
        return self.encoder.predict(generative, rows)

    @torch.no_grad()
    def decode(self, codes: Tensor) -> Tensor:
        """The visible means."""
        return self.visible_units.mean(self.decoder(codes))

    def reconstruct(self, generative: Generative, rows: Tensor) -> Tensor:
        return self.decode(self.encode(generative, rows))

    def forward(self, filled: Tensor, product: Product = plain_product) -> Tensor:
        """The field that rows without gaps give the visible units."""
        return self.decoder(self.encoder(filled, product), product)

    def spec(self) -> dict[str, Any]:
        networks = {"encoder": self.encoder.spec()["spec"], "decoder": self.decoder.spec()["spec"]}
        return {"spec": networks | {"visible": self.visible_units.spec()}}

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> "Autoencoder":
        encoder, decoder = (
            Network.from_spec({"spec": spec["spec"][part]}) for part in ("encoder", "decoder")
        )
        return cls(encoder, decoder, build_units(spec["spec"]["visible"]))
