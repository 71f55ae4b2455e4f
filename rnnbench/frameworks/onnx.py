"""`from_onnx`."""

import inspect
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
from torch import Tensor
from torch.utils._pytree import tree_flatten

from rnnbench.cases.formats import FORMATS, narrowest
from rnnbench.cases.variant_names import ONNX_RUNTIME
from rnnbench.errors import UsageError, one_line
from rnnbench.frameworks.foreign import (
    Foreign,
    NativeStep,
    Watch,
    as_tensor,
    from_numpy,
    imported,
    to_numpy,
)

Feed = dict[str, np.ndarray]

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_DTYPES = {"float": "float32", "double": "float64"}  # the others have numpy's names
_QUANTISED = re.compile(r"(?i)quantize|^QLinear|Integer|NBits")  # in the name of an operator
_OPEN_AXES = "Export it with dynamic_axes for the length and the batch"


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
    module = Foreign(code.name, code.signature, code.called)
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
        self._inputs = {own.name: own for own in session.get_inputs()}
        kinds = {_dtype(own) for own in (*session.get_inputs(), *session.get_outputs())}
        self._format = narrowest(
            *[FORMATS[own] for own in kinds & {*FORMATS}] or [FORMATS["float32"]]
        )

    def __deepcopy__(self, _: object) -> "_Code":
        return self

    @property
    def coarse(self) -> str:
        """By its operators, since its inputs and outputs may be float32 all the same."""
        onnx, source = imported("onnx", "onnx", "onnxruntime"), self._source
        model = onnx.load_from_string(
            source if isinstance(source, bytes) else Path(source).read_bytes()
        )
        nodes = list(_nodes(model.graph))
        if any(_QUANTISED.search(node.op_type) for node in nodes):
            return "int8"
        casts = {own.i for node in nodes for own in node.attribute if own.name == "to"}
        kinds = casts | {own.data_type for own in model.graph.initializer}
        return "float16" if onnx.TensorProto.FLOAT16 in kinds or self._format.narrow else ""

    @property
    def signature(self) -> inspect.Signature | None:
        """Any keyword is taken, since a state may be one for several inputs."""
        try:
            named = [
                inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD)
                for name in self._inputs
            ]
            return inspect.Signature(
                [*named, inspect.Parameter("_", inspect.Parameter.VAR_KEYWORD)]
            )
        except ValueError:  # a name such as "input.1"
            return None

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
        tensors = self._by_name(inputs, keywords)
        device = next(
            (own.device for own in tensors.values() if own.dim() > 1), torch.device("cpu")
        )
        session, feed = self._session(device.type), self._feed(tensors)
        if _PROVIDERS.get(device.type) not in session.get_providers():
            raise NotImplementedError(f"this session has no provider for {device.type}")
        outputs = [from_numpy(own).to(device) for own in self._run(session, feed)]
        watch.kernel, watch.is_hidden = ONNX_RUNTIME, True
        watch.casts = narrowest(watch.casts, self._format)
        watch.formats.add(self._format)
        watch.calls.append(partial(self._native_step, device.type, feed))
        given = [*inputs, *keywords.values()]
        nests = (len(own) for own in given[::-1] if isinstance(own, (tuple, list)))
        return _nested(outputs, next(nests, len(feed) - len(_tensors(given))))

    def _by_name(
        self, inputs: Sequence[object], keywords: Mapping[str, object]
    ) -> dict[str, Tensor]:
        """A state of None is zeros. A nest under another name takes the inputs that are left."""
        named, in_order = dict(keywords), []
        for own in inputs:
            if isinstance(own, Mapping) and own.keys() & self._inputs.keys():
                named |= own
            elif isinstance(own, Mapping) and "weight_ih_l0" in own:
                raise UsageError(
                    f"{self.name} holds its own weights, and can't take a case's; give the torch "
                    "model as the reference of compare_models, or of a Recurrence"
                )
            else:
                in_order += _tensors(own)
        found, unknown = {}, []
        for name, own in named.items():
            if name in self._inputs and len(leaves := _tensors(own)) == 1:
                found[name] = leaves[0]
            elif isinstance(own, (tuple, list)):
                in_order += _tensors(own)
            else:
                unknown += [name] if _tensors(own) else []
        free = [name for name in self._inputs if name not in found]
        found |= dict(zip(free, in_order))
        if any(own is None for own in (*inputs, *keywords.values())) and not unknown:
            found |= {name: self._zeros(name, found) for name in free[len(in_order) :]}
        if unknown or len(in_order) > len(free) or found.keys() != self._inputs.keys():
            came = [f"{len(in_order)} by position"] * bool(in_order)
            came += [name for name, own in named.items() if isinstance(as_tensor(own), Tensor)]
            raise UsageError(
                f"{self.name} takes {', '.join(self._inputs)}, and got {', '.join(came) or 'none'}"
                ". Give these in their order, or export it with the keywords as its input_names"
            )
        return found

    def _zeros(self, name: str, others: Mapping[str, Tensor]) -> Tensor:
        sizes = {
            label: size
            for own, tensor in others.items()
            for label, size in zip(self._inputs[own].shape, tensor.shape)
        }
        shape = [
            own if isinstance(own, int) else own and sizes.get(own)
            for own in self._inputs[name].shape
        ]
        if None in shape:
            raise NotImplementedError(
                f"{self.name} needs {name}, whose size its other inputs don't tell; give the batch "
                'axis one name in all of them, or skip=["no initial state"]'
            )
        return torch.zeros([int(own or 0) for own in shape])

    def _feed(self, tensors: Mapping[str, Tensor]) -> Feed:
        for name, tensor in tensors.items():
            wanted = self._inputs[name].shape
            fixed = [isinstance(a, int) and a != b for a, b in zip(wanted, tensor.shape)]
            if wanted and (any(fixed) or len(wanted) != tensor.dim()):
                fix = (
                    _OPEN_AXES if len(wanted) == tensor.dim() else "Give its inputs in their order"
                )
                raise UsageError(
                    f"{self.name} has the fixed shape {wanted} for {name}, and got "
                    f"{list(tensor.shape)}. {fix}, or use compare_models with inputs of its shapes"
                )
        return {
            n: to_numpy(t).astype(_dtype(self._inputs[n]), order="C") for n, t in tensors.items()
        }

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
            kernels = (own for own in events if own["name"].endswith("_kernel_time"))
            return Counter(f"onnx::{own['args']['op_name']}" for own in kernels)

        return NativeStep(lambda: session().run(None, feed), memory, operators)


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        yield from (inner for own in node.attribute for inner in _nodes(own.g))


def _dtype(argument: Any) -> str:
    name = argument.type.removeprefix("tensor(").removesuffix(")")
    return _DTYPES.get(name, name)


def _tensors(value: object) -> list[Tensor]:
    return [own for own in map(as_tensor, tree_flatten(value)[0]) if isinstance(own, Tensor)]


def _nested(outputs: list[Tensor], count: int) -> object:
    """A state of `count` tensors, such as (h, c), goes out as it came in."""
    if 1 < count < len(outputs):
        return *outputs[:-count], tuple(outputs[-count:])
    return tuple(outputs) if outputs[1:] else outputs[0]
