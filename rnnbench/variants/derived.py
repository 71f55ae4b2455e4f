"""The variant whose backward pass is derived by hand, as a kernel's author would write it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from rnnbench.cases.case import Case
from rnnbench.variants.equations import project_input
from rnnbench.variants.stack import stack_each, unroll
from rnnbench.variants.variant import Forward, State, Unrolled, Weights


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, from_x: Tensor, from_h: Tensor) -> Tensor:
        h = torch.tanh(from_x + from_h)
        ctx.save_for_backward(h)
        return h

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        (h,) = ctx.saved_tensors
        return (cotangents[0] * (1 - h * h),) * 2


class _Relu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, from_x: Tensor, from_h: Tensor) -> Tensor:
        h = torch.relu(from_x + from_h)
        ctx.save_for_backward(h)
        return h

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        (h,) = ctx.saved_tensors
        return (cotangents[0] * (h > 0),) * 2


class _Gru(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, from_x: Tensor, from_h: Tensor, h: Tensor) -> Tensor:
        (x_r, x_z, x_n), (h_r, h_z, h_n) = from_x.chunk(3, 1), from_h.chunk(3, 1)
        r, z = torch.sigmoid(x_r + h_r), torch.sigmoid(x_z + h_z)
        n = torch.tanh(x_n + r * h_n)
        ctx.save_for_backward(r, z, n, h_n, h)
        return n + z * (h - n)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        (dh,), (r, z, n, h_n, h) = cotangents, ctx.saved_tensors
        dn = dh * (1 - z) * (1 - n * n)
        dr, dz = dn * h_n * r * (1 - r), dh * (h - n) * z * (1 - z)
        return torch.cat([dr, dz, dn], 1), torch.cat([dr, dz, dn * r], 1), dh * z


class _Lstm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, from_x: Tensor, from_h: Tensor, c: Tensor) -> State:
        i, f, g, o = (from_x + from_h).chunk(4, 1)
        i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
        new_c = f * c + i * g
        squashed = new_c.tanh()
        ctx.save_for_backward(i, f, g, o, c, squashed)
        return o * squashed, new_c

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        (dh, dc), (i, f, g, o, c, squashed) = cotangents, ctx.saved_tensors
        dc = dc + dh * o * (1 - squashed * squashed)
        di, df = dc * g * i * (1 - i), dc * c * f * (1 - f)
        dg, do = dc * i * (1 - g * g), dh * squashed * o * (1 - o)
        gates = torch.cat([di, df, dg, do], 1)
        return gates, gates, dc * f


_GATES: dict[str, Callable[[Tensor, Tensor, State], State]] = {
    "rnn_tanh": lambda from_x, from_h, state: (_Tanh.apply(from_x, from_h),),
    "rnn_relu": lambda from_x, from_h, state: (_Relu.apply(from_x, from_h),),
    "gru": lambda from_x, from_h, state: (_Gru.apply(from_x, from_h, state[0]),),
    "lstm": lambda from_x, from_h, state: _Lstm.apply(from_x, from_h, state[1]),
}


def custom_backward(case: Case, weights: Weights) -> Forward:
    def direction(w: Weights) -> Unrolled:
        def step(x_t: Tensor, state: State) -> State:
            from_h = linear(state[0], w["weight_hh"], w.get("bias_hh"))
            h, *rest = _GATES[case.cell](project_input(w, x_t), from_h, state)
            return (linear(h, w["weight_hr"]) if case.proj_size else h), *rest

        return unroll(step)

    return stack_each(case, weights, direction)
