"""ONNX's RNN, GRU and LSTM operators, with the weights inside the model as in an export."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rnnbench.cases.case import Case
from rnnbench.frameworks.foreign import imported, to_numpy
from rnnbench.frameworks.onnx import from_onnx
from rnnbench.variants.ports.port import Port, in_order, require_plain
from rnnbench.variants.stack import split_weights
from rnnbench.variants.variant import State, Weights

_GATES = {"rzn": "zrn", "ifgo": "iofg", "h": "h"}  # ONNX's order for torch's
_OPSET, _FILE_FORMAT = 14, 7


def layer(case: Case, weights: Weights) -> Port:
    require_plain(case, weights)
    if weights["weight_ih_l0"].dtype != torch.float32:
        raise NotImplementedError("ONNX Runtime's recurrent operators take only float32")
    inside = from_onnx(model(case, weights).SerializeToString())
    count, sides = len(case.state_names), case.directions

    def call(x: Tensor, states: Sequence[State], lengths: Tensor | None) -> tuple[Tensor, Any]:
        by_layer = (states[start : start + sides] for start in range(0, len(states), sides))
        stacked = [torch.stack(parts) for layer in by_layer for parts in zip(*layer)]
        output, *finals = inside(x, *stacked, *([] if lengths is None else [lengths]))
        layers = (finals[start : start + count] for start in range(0, len(finals), count))
        return output, [state for layer in layers for state in zip(*layer)]

    return Port(inside, call, lambda _: {}, batch_first=False)


def model(case: Case, weights: Weights) -> Any:
    """It takes x, each layer's states, and the lengths if the case has any."""
    onnx = imported("onnx", "onnx", "onnxruntime")
    node, value, real = (
        onnx.helper.make_node,
        onnx.helper.make_tensor_value_info,
        onnx.TensorProto.FLOAT,
    )
    arrays, nodes = {"shape": np.array([0, 0, -1])}, []
    inputs, outputs = [value("x0", real, ["time", "batch", case.input_size])], []
    directions, lengths = split_weights(case, weights), "" if case.lengths is None else "lengths"
    for number in range(case.num_layers):
        of_layer = _of_layer(case, directions[number * case.directions :][: case.directions])
        arrays |= {f"{name}{number}": to_numpy(weight) for name, weight in of_layer.items()}
        first, last = ([f"{s}_{end}{number}" for s in case.equations.states] for end in ("0", "n"))
        inputs += [
            value(name, real, [case.directions, "batch", case.hidden_size]) for name in first
        ]
        outputs += [value(name, real, None) for name in last]
        given = [*(f"{name}{number}" for name in ("x", *of_layer)), lengths, *first]
        nodes += [
            node(case.equations.torch_layer, given, [f"y{number}", *last], **_options(case)),
            node("Transpose", [f"y{number}"], [f"rows{number}"], perm=[0, 2, 1, 3]),
            node("Reshape", [f"rows{number}", "shape"], [f"x{number + 1}"]),
        ]
    inputs += [value(lengths, onnx.TensorProto.INT32, ["batch"])] if lengths else []
    held = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    outputs.insert(0, value(f"x{case.num_layers}", real, None))
    graph = onnx.helper.make_graph(nodes, case.cell, inputs, outputs, held)
    opsets = [onnx.helper.make_opsetid("", _OPSET)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=_FILE_FORMAT)


def _of_layer(case: Case, directions: Sequence[Weights]) -> Weights:
    gates = case.equations.gates
    stacked = {
        name: torch.stack([in_order(side[name], gates, _GATES[gates]) for side in directions])
        for name in directions[0]
    }
    biases = torch.cat([stacked["bias_ih"], stacked["bias_hh"]], 1)
    return {"W": stacked["weight_ih"], "R": stacked["weight_hh"], "B": biases}


def _options(case: Case) -> dict[str, object]:
    options: dict[str, object] = {"hidden_size": case.hidden_size}
    options["direction"] = "bidirectional" if case.bidirectional else "forward"
    if case.cell == "gru":
        options["linear_before_reset"] = 1
    elif case.cell == "rnn_relu":
        options["activations"] = ["Relu"] * case.directions
    return options
