"""Variants made of torch's own layers and cells."""

from typing import Any

import torch
from torch import Tensor, nn

from rnnbench import versions
from rnnbench.cases.case import Case
from rnnbench.variants.stack import stack_each, unroll
from rnnbench.variants.variant import Forward, State, Unrolled, Weights, as_torch, as_tuple


def torch_layer(case: Case, weights: Weights) -> nn.RNNBase:
    """`nn.RNN`, `nn.GRU` or `nn.LSTM`, holding `weights` themselves."""
    options = case.layer_options()
    if case.num_layers == 1:
        options.pop("dropout", None)  # it acts only between layers, and torch warns about that
    return _holding(case, weights, options)


def fused(case: Case, weights: Weights) -> Forward:
    return torch_layer(case, weights)


def stepwise(case: Case, weights: Weights) -> Forward:
    if case.bidirectional or case.lengths is not None:
        # The whole module can't take these step by step, so each direction is stepped alone.
        return stack_each(case, weights, lambda layer: _stepped(_single_layer(case, layer)))
    layer, time = fused(case, weights), int(case.batch_first)

    def forward(x: Tensor, state: Any) -> Any:
        outputs = []
        for x_t in x.split(1, time):
            output, state = layer(x_t, state)
            outputs.append(output)
        return torch.cat(outputs, time), state

    return forward


def stacked(case: Case, weights: Weights) -> Forward:
    return stack_each(case, weights, lambda layer: _single_layer(case, layer))


def cells(case: Case, weights: Weights) -> Forward:
    if case.proj_size:
        raise NotImplementedError("nn.LSTMCell has no projection")
    options = {"bias": case.bias}
    return stack_each(
        case, weights, lambda layer: unroll_cell(_holding(case, layer, options, "Cell"))
    )


def functional(case: Case, weights: Weights) -> Forward:
    """A layer that holds zeros, called with the real weights in their place."""
    layer = torch_layer(case, {n: nn.Parameter(torch.zeros_like(w)) for n, w in weights.items()})
    call = versions.functional_call()
    return lambda x, state: call(layer, weights, (x, state))


def unroll_cell(cell: nn.Module) -> Unrolled:
    return unroll(lambda x_t, state: as_tuple(cell(x_t, as_torch(state))))


def _holding(case: Case, weights: Weights, options: dict[str, Any], kind: str = "") -> Any:
    cls = getattr(nn, case.equations.torch_layer + kind)
    input_size = next(iter(weights.values())).shape[1]
    module = cls(input_size, case.hidden_size, **options, **case.equations.torch_options)
    for name, weight in weights.items():
        setattr(module, name, weight)
    if isinstance(module, nn.RNNBase):
        versions.flatten_weights(module)
    return module


def _single_layer(case: Case, layer_weights: Weights) -> Unrolled:
    options = {k: v for k, v in case.layer_options().items() if k in ("bias", "proj_size")}
    weights = {f"{name}_l0": weight for name, weight in layer_weights.items()}
    layer = _holding(case, weights, options)

    def run(x: Tensor, state: State) -> tuple[Tensor, State]:
        output, final = layer(x, as_torch(tuple(s.unsqueeze(0).contiguous() for s in state)))
        return output, tuple(part.squeeze(0) for part in as_tuple(final))

    return run


def _stepped(layer: Unrolled) -> Unrolled:
    return unroll(lambda x_t, state: layer(x_t.unsqueeze(0), state)[1])
