"""`from_onnx`."""

import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rnnbench.cases.formats import FORMATS, narrowest
from rnnbench.cases.variant_names import ONNX_RUNTIME
from rnnbench.errors import UsageError, one_line
from rnnbench.frameworks.foreign import (
    Foreign,
    NativeStep,
    Watch,
    from_numpy,
    imported,
)
from rnnbench.frameworks.onnx_inputs import Feed, Inputs, dtype_of, nested

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_QUANTISED = re.compile(r"(?i)quantize|^QLinear|Integer|NBits")  # in the name of an operator


def from_onnx(model: object) -> Foreign:
    """An ONNX model as a torch module with no gradients: a path, bytes or an InferenceSession.

    Tensors go to its inputs in their order, or by keyword. It returns its outputs in their order.
    """
    runtime = imported("onnxruntime", "onnx", "onnxruntime")
    if isinstance(model, runtime.InferenceSession):
        code = _Code(model._model_path or model._model_bytes, model)
    elif isinstance(model, (str, os.PathLike, bytes)):
        code = _Code(model if isinstance(model, bytes) else os.path.abspath(model))
    else:
        raise TypeError(
            "from_onnx takes a path, bytes or an onnxruntime.InferenceSession, got "
            f"{type(model).__name__}; for a ModelProto, pass model.SerializeToString()"
        )
    module = Foreign(code.name, code.inputs.signature, code.called)
    module.has_gradients, module.coarse = False, code.coarse
    return module


class _Code:
    def __init__(self, source: str | bytes, given: Any = None) -> None:
        self._source, self._given = source, given
        self.name = "the ONNX model" if isinstance(source, bytes) else Path(source).name
        self._session = cache(lambda device: given or self._opened(device))
        try:
            session = self._session("cpu")
        except Exception as error:
            raise UsageError(f"ONNX Runtime can't load {self.name}: {one_line(error)}") from None
        self.inputs = Inputs(self.name, session)
        kinds = {dtype_of(argument) for argument in (*session.get_inputs(), *session.get_outputs())}
        self._format = narrowest(
            *[FORMATS[kind] for kind in kinds & {*FORMATS}] or [FORMATS["float32"]]
        )

    def __deepcopy__(self, _: object) -> "_Code":
        return self

    @property
    def coarse(self) -> str:
        """By its operators, since its inputs and outputs may be float32 all the same."""
        onnx, source = imported("onnx", "onnx", "onnxruntime"), self._source
        if isinstance(source, str) and not os.path.exists(source):  # a session outlives its file
            return ""
        model = onnx.load_from_string(
            source if isinstance(source, bytes) else Path(source).read_bytes()
        )
        nodes = list(_nodes(model.graph))
        if any(_QUANTISED.search(node.op_type) for node in nodes):
            return "int8"
        casts = {
            attribute.i for node in nodes for attribute in node.attribute if attribute.name == "to"
        }
        kinds = casts | {weight.data_type for weight in model.graph.initializer}
        return "float16" if onnx.TensorProto.FLOAT16 in kinds or self._format.narrow else ""

    def _opened(self, device: str, profile: str = "") -> Any:
        """On as many threads as torch has."""
        runtime = imported("onnxruntime", "onnx", "onnxruntime")
        options, providers = runtime.SessionOptions(), [_PROVIDERS.get(device)]
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        options.enable_profiling, options.profile_file_prefix = bool(profile), profile
        if self._given:
            theirs, providers = self._given.get_session_options(), self._given.get_providers()
            options.graph_optimization_level = theirs.graph_optimization_level
        elif providers[0] not in runtime.get_available_providers():
            raise NotImplementedError(f"this onnxruntime has no provider for {device}")
        return runtime.InferenceSession(self._source, options, providers)

    def called(
        self, watch: Watch, _: object, inputs: Sequence[object], keywords: Mapping[str, object]
    ) -> object:
        tensors = self.inputs.by_name(inputs, keywords)
        device = next(
            (tensor.device for tensor in tensors.values() if tensor.dim() > 1), torch.device("cpu")
        )
        session, feed = self._session(device.type), self.inputs.feed(tensors)
        if _PROVIDERS.get(device.type) not in session.get_providers():
            raise NotImplementedError(f"this session has no provider for {device.type}")
        outputs = [from_numpy(array).to(device) for array in self._run(session, feed)]
        watch.kernel, watch.is_hidden = ONNX_RUNTIME, True
        watch.casts = narrowest(watch.casts, self._format)
        watch.formats.add(self._format)
        watch.calls.append(partial(self._native_step, device.type, feed))
        return nested(outputs, [*inputs, *keywords.values()], feed)

    def _run(self, session: Any, feed: Feed) -> list[np.ndarray]:
        try:
            return list(session.run(None, feed))
        except Exception as error:  # its own classes derive from nothing more telling
            raise RuntimeError(
                f"if the export froze a size, script its loops, and give dynamic_axes: {error}"
                if re.search(r"shape|dimension|split|bounds", str(error), re.IGNORECASE)
                else str(error)
            ) from None

    def _native_step(self, device: str, feed: Feed, training: bool) -> NativeStep:
        if training:
            raise NotImplementedError("ONNX Runtime has no gradients")
        session = cache(partial(self._opened, device))

        def memory() -> int:
            raise NotImplementedError("ONNX Runtime doesn't tell its memory")

        def operators() -> Counter[str]:
            with tempfile.TemporaryDirectory() as folder:
                (profiled := self._opened(device, f"{folder}/profile")).run(None, feed)
                events = json.loads(Path(profiled.end_profiling()).read_bytes())
            kernels = (event for event in events if event["name"].endswith("_kernel_time"))
            return Counter(f"onnx::{event['args']['op_name']}" for event in kernels)

        return NativeStep(lambda: session().run(None, feed), memory, operators)


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        yield from (inner for attribute in node.attribute for inner in _nodes(attribute.g))
