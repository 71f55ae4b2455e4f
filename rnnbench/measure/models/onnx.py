"""A model exported to ONNX, and run by ONNX Runtime."""

import importlib
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rnnbench import versions
from rnnbench.judge.subjects.torch.nests import named_tensors
from rnnbench.measure.models.example import Example, Given, fresh, tensors_of, with_tensors
from rnnbench.measure.models.sizes import Sizes
from rnnbench.measure.models.ways import Way

_INSTALL = (
    "install rnnbench's extra with `pip install onnx onnxruntime`. For commits and other versions "
    "of torch, list both in asv.conf.json's matrix, or pass --with onnx==latest --with "
    "onnxruntime==latest"
)
_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


class _Flat(nn.Module):
    """It takes and returns nothing but tensors."""

    def __init__(self, model: nn.Module, inputs: Given) -> None:
        super().__init__()
        self.model, self._inputs = model, inputs

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensors_of(self.model(*with_tensors(self._inputs, list(tensors)))))


def onnxruntime(example: Example, sizes: Sizes) -> Way:
    """Its length and batch are left open, on the threads that torch has."""
    try:
        runtime, _ = (importlib.import_module(name) for name in ("onnxruntime", "onnx"))
    except ModuleNotFoundError as error:
        raise NotImplementedError(f"it needs {error.name}; {_INSTALL}") from None
    if (provider := _PROVIDERS.get(example.device.type)) not in runtime.get_available_providers():
        raise NotImplementedError(f"this onnxruntime has no provider for {example.device.type}")
    if example.dtype != torch.float32:
        raise NotImplementedError("only a float32 model is exported")
    names = [f"input_{number}" for number in range(len(tensors_of(example.inputs)))]
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # of what tracing may freeze, which is then tried
        flat, file = _Flat(example.copy(), fresh(example.inputs)).eval(), Path(folder, "model.onnx")
        given = tuple(tensors_of(fresh(example.inputs)))
        versions.export_onnx(flat, given, str(file), names, _open_axes(sizes, names))
        session = runtime.InferenceSession(file, options, [provider])
    used, returned = {own.name for own in session.get_inputs()}, example.returned(example.inputs)

    def feed(inputs: Given) -> dict[str, np.ndarray]:
        named = zip(names, tensors_of(inputs))
        return {name: own.detach().cpu().numpy() for name, own in named if name in used}

    def call(*inputs: Any) -> Any:
        outputs = session.run(None, feed(inputs))
        return with_tensors(returned, [torch.as_tensor(own).to(example.device) for own in outputs])

    return Way(call, None, trains=False, step=lambda given: partial(session.run, None, feed(given)))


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
