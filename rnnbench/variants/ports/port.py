"""A cell's layer in another framework, behind the signature of torch's."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rnnbench.cases.case import Case
from rnnbench.variants.variant import State, Weights, as_torch, as_tuple

# (x, a state for each layer and direction, lengths or None) -> (output, such states)
Call = Callable[[Tensor, Sequence[State], Tensor | None], tuple[Tensor, Sequence[Sequence[Tensor]]]]


class Port(nn.Module):
    """It only rearranges tensors, so that a time can be that of the framework's call alone."""

    takes_padding = True

    def __init__(
        self,
        inside: nn.Module,
        call: Call,
        load: Callable[[Weights], Weights],
        batch_first: bool,
    ) -> None:
        """`load` gives the parameters of `inside` by name, from torch's weights."""
        super().__init__()
        self.inside, self._call, self._load, self._batch_first = inside, call, load, batch_first

    def from_torch_weights(self, weights: Weights) -> Weights:
        return {
            f"inside.{name}": weight.contiguous() for name, weight in self._load(weights).items()
        }

    def forward(self, x: Tensor, state: Any, case: Case) -> tuple[Tensor, Any]:
        swaps = case.batch_first != self._batch_first
        lengths = None if case.lengths is None else torch.tensor(case.lengths, dtype=torch.int32)
        states = list(zip(*(part.unbind(0) for part in as_tuple(state))))
        output, finals = self._call(x.transpose(0, 1) if swaps else x, states, lengths)
        final = as_torch(tuple(torch.stack(parts) for parts in zip(*finals)))
        return output.transpose(0, 1) if swaps else output, final


def require_plain(case: Case, weights: Weights) -> None:
    if case.proj_size or case.dropout or not case.bias:
        raise NotImplementedError("a port has biases, and neither a projection nor dropout")
    if weights["weight_ih_l0"].device.type != "cpu":
        raise NotImplementedError("a port is run only on the CPU")


def in_order(weight: Tensor, ours: str, theirs: str) -> Tensor:
    """With the rows of the gates in another order. Each gate is a letter."""
    gates = dict(zip(ours, weight.chunk(len(ours))))
    return torch.cat([gates[gate] for gate in theirs])
