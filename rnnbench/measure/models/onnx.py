"""A model exported to ONNX, and run by ONNX Runtime."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rnnbench import versions
from rnnbench.frameworks.foreign import imported
from rnnbench.frameworks.onnx import from_onnx
from rnnbench.judge.subjects.torch.nests import named_tensors, parameters_of
from rnnbench.measure.models.example import Example, Given, fresh, tensors_of, with_tensors
from rnnbench.measure.models.sizes import Sizes
from rnnbench.measure.models.ways import Way


class _Flat(nn.Module):
    """It takes and returns nothing but tensors."""

    def __init__(self, model: nn.Module, inputs: Given) -> None:
        super().__init__()
        self.model, self._inputs = model, inputs

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensors_of(self.model(*with_tensors(self._inputs, list(tensors)))))


def onnxruntime(example: Example, sizes: Sizes) -> Way:
    """Its length and batch are left open, on the threads that torch has."""
    for name in (packages := ("onnx", "onnxruntime")):
        imported(name, *packages)
    if example.dtype != torch.float32:
        raise NotImplementedError("only a float32 model is exported")
    names = [f"input_{number}" for number in range(len(tensors_of(example.inputs)))]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # of what tracing may freeze, which is then tried
        flat, file = _Flat(example.copy(), fresh(example.inputs)).eval(), Path(folder, "model.onnx")
        given = tuple(tensors_of(fresh(example.inputs)))
        versions.export_onnx(flat, given, str(file), names, _open_axes(sizes, names))
        exported = from_onnx(file.read_bytes())
    returned, taken = example.returned(example.inputs), {p.name for p in parameters_of(exported)}

    def call(*inputs: Any) -> Any:
        named = dict(zip(names, tensors_of(inputs)))
        used = {name: tensor for name, tensor in named.items() if name in taken}
        return with_tensors(returned, tensors_of(exported(**used)))

    return Way(call, None, trains=False)


def _open_axes(sizes: Sizes, names: list[str]) -> dict[str, dict[int, str]]:
    axes = {"time": sizes.time, "batch": sizes.batch}
    return {
        name: {
            place: label
            for label, axis in axes.items()
            for place in (axis.places.get(path, ()) if axis else ())
        }
        for name, path in zip(names, named_tensors(sizes.inputs))
    }
