"""Builds a whole layer (stacked, bidirectional, packed) from code for one dense direction."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from rnnbench.cases.case import Case
from rnnbench.variants.variant import Forward, State, Step, Unrolled, Weights, as_torch, as_tuple


def split_weights(case: Case, weights: Weights) -> list[Weights]:
    """Each direction's weights, under a cell's names: `weight_ih`, `weight_hh`, …"""
    return [
        {name.removesuffix(suffix): w for name, w in weights.items() if name.endswith(suffix)}
        for suffix in case.suffixes()
    ]


def unroll(step: Step) -> Unrolled:
    def run(x: Tensor, state: State) -> tuple[Tensor, State]:
        outputs = []
        for x_t in x.unbind(0):
            state = step(x_t, state)
            outputs.append(state[0])
        return torch.stack(outputs), state

    return run


def stack_each(case: Case, weights: Weights, make: Callable[[Weights], Unrolled]) -> Forward:
    return stack(case, [make(layer) for layer in split_weights(case, weights)])


def stack(case: Case, directions: Sequence[Unrolled], training: bool = True) -> Forward:
    def forward(x: Any, state: Any) -> Any:
        if case.lengths is not None:
            x, _ = pad_packed_sequence(x)
        elif case.batch_first:
            x = x.transpose(0, 1)
        initial = list(zip(*(part.unbind(0) for part in as_tuple(state))))
        finals = []
        for layer in range(case.num_layers):
            if layer and case.dropout:
                x = functional.dropout(x, case.dropout, training)
            halves = []
            for side in range(case.directions):
                index = layer * case.directions + side
                run = _reversed(directions[index]) if side else directions[index]
                if case.lengths is None:
                    output, final = run(x, initial[index])
                else:
                    output, final = _ragged(run, x, initial[index], case.lengths, bool(side))
                halves.append(output)
                finals.append(final)
            x = torch.cat(halves, 2) if case.bidirectional else halves[0]
        if case.lengths is not None:
            x = pack_padded_sequence(x, list(case.lengths), enforce_sorted=False)
        elif case.batch_first:
            x = x.transpose(0, 1)
        return x, as_torch(tuple(torch.stack(parts) for parts in zip(*finals)))

    return forward


def _reversed(run: Unrolled) -> Unrolled:
    def backwards(x: Tensor, state: State) -> tuple[Tensor, State]:
        output, state = run(x.flip(0), state)
        return output.flip(0), state

    return backwards


def _ragged(
    run: Unrolled, x: Tensor, state: State, lengths: Sequence[int], reverse: bool
) -> tuple[Tensor, State]:
    """Cut time wherever a row ends, so that each block is dense in the rows that are left."""
    ends = sorted(set(lengths))
    blocks = list(zip([0, *ends], ends))
    inputs = x.split([stop - start for start, stop in blocks])
    outputs = {}
    for index in reversed(range(len(blocks))) if reverse else range(len(blocks)):
        alive = [row for row, length in enumerate(lengths) if length >= blocks[index][1]]
        rows = torch.tensor(alive, device=x.device)
        output, moved = run(inputs[index][:, rows], tuple(part[rows] for part in state))
        state = tuple(old.index_copy(0, rows, new.to(old.dtype)) for old, new in zip(state, moved))
        padded = output.new_zeros(len(output), len(lengths), output.shape[2])
        outputs[index] = padded.index_copy(1, rows, output)
    return torch.cat([outputs[index] for index in sorted(outputs)]), state
