"""Variants that spell the equations out in plain tensor operations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear

from rnnbench.cases.case import Case
from rnnbench.variants.stack import stack_each, unroll
from rnnbench.variants.variant import Forward, State, Step, Unrolled, Weights


def _slices(gates: Tensor, count: int) -> Sequence[Tensor]:
    size = gates.shape[1] // count
    return [gates[:, gate * size : (gate + 1) * size] for gate in range(count)]


@dataclass(frozen=True)
class Spelling:
    """The choices that people make when they write the same cell."""

    split: Callable[[Tensor, int], Sequence[Tensor]] = _slices
    sigmoid: Callable[[Tensor], Tensor] = torch.sigmoid
    tanh: Callable[[Tensor], Tensor] = torch.tanh
    relu: Callable[[Tensor], Tensor] = torch.relu


PLAIN = Spelling()
CHUNKED = Spelling(split=lambda gates, count: gates.chunk(count, 1))
IN_PLACE = Spelling(_slices, torch.sigmoid_, torch.tanh_, torch.relu_)
UNSAFE_IN_PLACE = Spelling(
    lambda gates, count: gates.unsafe_chunk(count, 1), torch.sigmoid_, torch.tanh_, torch.relu_
)
CLAMP = Spelling(relu=lambda z: z.clamp(min=0))
MAXIMUM = Spelling(relu=lambda z: torch.maximum(z, torch.zeros_like(z)))


def _tanh(from_x: Tensor, from_h: Tensor, state: State, how: Spelling) -> State:
    return (how.tanh(from_x + from_h),)


def _relu(from_x: Tensor, from_h: Tensor, state: State, how: Spelling) -> State:
    return (how.relu(from_x + from_h),)


def _gru(from_x: Tensor, from_h: Tensor, state: State, how: Spelling) -> State:
    size = 2 * state[0].shape[1]
    r, z = (how.sigmoid(gate) for gate in how.split(from_x[:, :size] + from_h[:, :size], 2))
    n = how.tanh(from_x[:, size:] + r * from_h[:, size:])
    return ((1 - z) * n + z * state[0],)


def _lstm(from_x: Tensor, from_h: Tensor, state: State, how: Spelling) -> State:
    i, f, g, o = how.split(from_x + from_h, 4)
    c = how.sigmoid(f) * state[1] + how.sigmoid(i) * how.tanh(g)
    return how.sigmoid(o) * torch.tanh(c), c


_STEPS = {"rnn_tanh": _tanh, "rnn_relu": _relu, "gru": _gru, "lstm": _lstm}


def advance(cell: str, w: Weights, from_x: Tensor, state: State, how: Spelling = PLAIN) -> State:
    """One step, given the input's share of the gates."""
    state = _STEPS[cell](from_x, linear(state[0], w["weight_hh"], w.get("bias_hh")), state, how)
    return (linear(state[0], w["weight_hr"]), state[1]) if "weight_hr" in w else state


def project_input(w: Weights, x: Tensor) -> Tensor:
    return linear(x, w["weight_ih"], w.get("bias_ih"))


def plain_step(cell: str, w: Weights, how: Spelling = PLAIN) -> Step:
    return lambda x_t, state: advance(cell, w, project_input(w, x_t), state, how)


def loop(case: Case, weights: Weights, how: Spelling = PLAIN) -> Forward:
    return stack_each(case, weights, lambda w: unroll(plain_step(case.cell, w, how)))


def premultiplied(case: Case, weights: Weights) -> Forward:
    def direction(w: Weights) -> Unrolled:
        run = unroll(lambda from_x, state: advance(case.cell, w, from_x, state))
        return lambda x, state: run(project_input(w, x), state)

    return stack_each(case, weights, direction)
