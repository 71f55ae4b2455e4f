"""Keras's layers, on JAX or on torch."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from rnnbench.cases.case import Case
from rnnbench.frameworks.foreign import imported
from rnnbench.frameworks.jax import from_jax
from rnnbench.variants.ports.port import Port, in_order, require_plain
from rnnbench.variants.stack import split_weights
from rnnbench.variants.variant import Weights


def layer(case: Case, weights: Weights, backend: str) -> Port:
    require_plain(case, weights)
    dtype = str(weights["weight_ih_l0"].dtype).removeprefix("torch.")
    return _layer(replace(case, seq_len=1, batch=1, lengths=None, seed=0), dtype, backend)


def _keras_on(backend: str) -> Any:
    """Keras takes its back end when it is first imported."""
    if "keras" not in sys.modules:
        imported(backend, backend)
        os.environ["KERAS_BACKEND"] = backend
    keras = imported("keras", "keras")
    if (taken := keras.backend.backend()) != backend:
        raise NotImplementedError(f"Keras runs on {taken} in this process; use another process")
    return keras


@lru_cache(4)
def _layer(case: Case, dtype: str, backend: str) -> Port:
    keras, layers = _keras_on(backend), []
    for number in range(case.num_layers):
        layers.append(layer := _recurrent(keras, case, dtype))
        shape = (None, None, case.weight_shapes()[f"weight_ih_l{number}"][1])
        layer.build(shape)
    if backend == "jax":
        values = [[variable.value for variable in layer.trainable_variables] for layer in layers]
        inside: nn.Module = from_jax(partial(_stacked, keras, case, layers), values)
        names = [name for name, _ in inside.named_parameters()]
        return Port(inside, inside, partial(_loaded, case, names), batch_first=True)
    inside = nn.ModuleList(layers)
    by_id = {id(weight): name for name, weight in inside.named_parameters()}
    names = [
        by_id[id(variable.value)] for layer in layers for variable in layer.trainable_variables
    ]
    call = partial(_stacked, keras, case, layers, None)
    return Port(inside, call, partial(_loaded, case, names), batch_first=True)


def _recurrent(keras: Any, case: Case, dtype: str) -> Any:
    options = {"return_sequences": True, "return_state": True, "dtype": dtype}
    if case.cell in ("gru", "lstm"):
        found = getattr(keras.layers, case.cell.upper())(case.hidden_size, **options)
    else:
        found = keras.layers.SimpleRNN(case.hidden_size, case.cell.removeprefix("rnn_"), **options)
    return keras.layers.Bidirectional(found, dtype=dtype) if case.bidirectional else found


def _stacked(
    keras: Any,
    case: Case,
    layers: Sequence[Any],
    values: Sequence[Any] | None,
    x: Any,
    states: Sequence[Any],
    lengths: Any,
) -> tuple[Any, list[Any]]:
    """With `values` in place of the layers' variables, if there are any."""
    mask = None if lengths is None else keras.ops.arange(x.shape[1]) < lengths[:, None]
    finals, count = [], len(case.state_names)
    for number, layer in enumerate(layers):
        of_layer = states[number * case.directions :][: case.directions]
        given = {"initial_state": [part for state in of_layer for part in state], "mask": mask}
        if values is None:
            x, *final = layer(x, **given)
        else:
            fixed = [variable.value for variable in layer.non_trainable_variables]
            (x, *final), _ = layer.stateless_call(values[number], fixed, x, **given)
        finals += [final[start : start + count] for start in range(0, len(final), count)]
    return x, finals


def _loaded(case: Case, names: Sequence[str], weights: Weights) -> Weights:
    values = (weight for layer in split_weights(case, weights) for weight in _of_cell(case, layer))
    return dict(zip(names, values, strict=True))


def _of_cell(case: Case, weights: Weights) -> list[Tensor]:
    """The kernel, the recurrent kernel and the bias. A GRU's update gate comes first."""
    is_gru = case.cell == "gru"
    ordered = {name: in_order(w, "rzn", "zrn") if is_gru else w for name, w in weights.items()}
    biases = torch.stack([ordered["bias_ih"], ordered["bias_hh"]])
    return [ordered["weight_ih"].T, ordered["weight_hh"].T, biases if is_gru else biases.sum(0)]
