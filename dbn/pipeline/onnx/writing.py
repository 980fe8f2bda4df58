"""Runs torch's exporter, and writes its graph with the facts that a caller needs."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from dbn.errors import DBNError
from dbn.files import write_bytes
from dbn.modes import plain_modes
from dbn.pipeline.fitted.recommender import Recommender
from dbn.pipeline.fitted.rows import Fitted
from dbn.pipeline.onnx.graph import Answer
from dbn.version import __version__

_OPSET = 18
_MOST_BYTES = 2**31 - 2**24
"""One ONNX file holds 2 GB, of which the graph needs a little."""


def _metadata(fitted: Fitted, answer: Answer) -> dict[str, str]:
    target = fitted.target.to_dict() if fitted.target and fitted.can_predict else {}
    facts = {"columns": answer.columns, "targets": target.get("names"), "classes": target.get("classes")}
    facts |= {"image_shape": fitted.encoder.image_shape, "written_by": __version__}
    return {name: json.dumps(value, ensure_ascii=False) for name, value in facts.items() if value is not None}


def _traced(answer: Answer) -> Any:
    example, rows = torch.zeros(3, len(answer.columns)), torch.export.Dim("rows", min=0)
    try:
        program = torch.onnx.export(
            answer.eval().requires_grad_(False),
            (example,),
            input_names=["inputs"],
            output_names=[answer.output],
            dynamic_shapes=({0: rows},),
            opset_version=_OPSET,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        families = sorted({block.name for units in answer.model.layer_units for _, block in units.blocks})
        raise DBNError(
            f"This model cannot be exported. One of its unit families ({', '.join(families)}) may use an "
            f"operation that ONNX lacks. Torch says: {str(error.__cause__ or error).splitlines()[0]}"
        ) from error
    assert program is not None
    return program.model


@plain_modes()
def export_onnx(fitted: Fitted | Recommender, path: Path) -> None:
    if isinstance(fitted, Recommender):
        raise DBNError("A ratings run cannot be exported: it takes users and items, not rows of numbers.")
    if not all(map(find_spec, ("onnx", "onnxscript"))):
        raise DBNError("Export needs the `onnx` extra of this package: pip install 'dbn-toolkit[onnx]'")
    from onnxscript import ir

    answer = Answer(fitted)
    model = _traced(answer)
    if sum(value.const_value.nbytes for value in model.graph.initializers.values()) > _MOST_BYTES:
        raise DBNError("This model cannot be exported: it is larger than the 2 GB that one ONNX file holds.")
    # Torch's notes hold stack traces, and with them the paths of this machine.
    for part in (model.graph, *model.graph.all_nodes()):
        part.metadata_props.clear()
    model.metadata_props.update(_metadata(fitted, answer))
    write_bytes(ir.to_proto(model).SerializeToString(), path)
