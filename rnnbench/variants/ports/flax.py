"""Flax's cells, in its RNN and Bidirectional layers.

They are linen's: the GRUCell of nnx has no bias inside the reset product, so it can't hold torch's
weights.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch

from rnnbench.cases.case import Case
from rnnbench.frameworks.foreign import imported
from rnnbench.frameworks.jax import from_jax
from rnnbench.variants.ports.port import Port, require_plain
from rnnbench.variants.stack import split_weights
from rnnbench.variants.variant import Weights

_CELLS = {"gru": "GRUCell", "lstm": "OptimizedLSTMCell"}


def layer(case: Case, weights: Weights) -> Port:
    require_plain(case, weights)
    return _layer(replace(case, seq_len=1, batch=1, lengths=None, seed=0))


@lru_cache(4)
def _layer(case: Case) -> Port:
    linen, params = imported("flax.linen", "flax"), dict[str, Any]()
    blank = {name: torch.zeros(shape) for name, shape in case.weight_shapes().items()}
    for path, weight in _loaded(case, blank).items():
        *parents, name = path.split(".")
        level = params
        for key in parents:
            level = level.setdefault(key, {})
        level[name] = weight
    inside = from_jax(partial(_stacked, linen, case), params)
    return Port(inside, inside, partial(_loaded, case), batch_first=False)


def _stacked(
    linen: Any, case: Case, params: Any, x: Any, states: Sequence[Any], lengths: Any
) -> tuple[Any, list[Any]]:
    carries = [state[::-1] if case.cell == "lstm" else state[0] for state in states]  # (c, h)
    finals, options = list[Any](), {"time_major": True, "return_carry": True}
    for number in range(case.num_layers):
        of_layer = carries[number * case.directions :][: case.directions]
        rnns = [linen.RNN(_cell(linen, case), **options) for _ in of_layer]
        module = linen.Bidirectional(*rnns, **options) if case.bidirectional else rnns[0]
        carry, x = module.apply(
            {"params": params[f"layer{number}"]},
            x,
            initial_carry=tuple(of_layer) if case.bidirectional else of_layer[0],
            seq_lengths=lengths,
        )
        finals += carry if case.bidirectional else [carry]
    return x, [carry[::-1] if case.cell == "lstm" else (carry,) for carry in finals]


def _cell(linen: Any, case: Case) -> Any:
    if case.cell in _CELLS:
        return getattr(linen, _CELLS[case.cell])(case.hidden_size)
    activation = getattr(linen, case.cell.removeprefix("rnn_"))
    return linen.SimpleCell(case.hidden_size, activation_fn=activation)


def _loaded(case: Case, weights: Weights) -> Weights:
    sides = ("forward_rnn.", "backward_rnn.") if case.bidirectional else ("",)
    return {
        f"layer{index // case.directions}.{sides[index % case.directions]}cell.{name}": weight
        for index, layer in enumerate(split_weights(case, weights))
        for name, weight in _of_cell(case, layer).items()
    }


def _of_cell(case: Case, weights: Weights) -> Weights:
    """Each gate has two dense layers, and one bias unless the reset gate lies between them."""
    gates, found = case.equations.gates, Weights()
    for place, gate in enumerate(gates if gates[1:] else [""]):
        of_gate = {name: weight.chunk(len(gates))[place] for name, weight in weights.items()}
        found |= {
            f"i{gate}.kernel": of_gate["weight_ih"].T,
            f"h{gate}.kernel": of_gate["weight_hh"].T,
        }
        if gate == "n":
            found |= {"in.bias": of_gate["bias_ih"], "hn.bias": of_gate["bias_hh"]}
        else:
            side = "h" if case.cell == "lstm" else "i"
            found[f"{side}{gate}.bias"] = of_gate["bias_ih"] + of_gate["bias_hh"]
    return found
