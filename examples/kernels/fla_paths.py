"""Two of fla-core's kernels that are wrong on one path alone in 0.5.2. See docs/recorded.md."""

import torch
from fla.modules.conv.causal_conv1d import causal_conv1d
from fla.ops.kda import fused_recurrent_kda
from fla.ops.kda.naive import naive_recurrent_kda
from torch.nn import functional

from rnnbench import Recurrence

TAPS = 4


def convolution(x, weight, initial_state):
    return causal_conv1d(x, weight, initial_state=initial_state, activation="silu")[0]


def _plain_convolution(x, weight, initial_state):
    padded = torch.cat([initial_state[..., 1:], x.mT], 2)
    return functional.silu(functional.conv1d(padded, weight[:, None], groups=len(weight))).mT


def _convolution_inputs(seq_len, batch, width=16):
    shapes = (batch, seq_len, width), (width, TAPS), (batch, width, TAPS)
    return tuple(map(torch.randn, shapes))


short_convolution = Recurrence(_convolution_inputs, reference=_plain_convolution)


def recurrent_kda(**inputs):
    return fused_recurrent_kda(**inputs, output_final_state=True)


def _plain_kda(**inputs):
    return naive_recurrent_kda(**inputs, output_final_state=True)


def _kda_inputs(seq_len, batch, width=16):
    q, k, v, g = torch.randn(4, batch, seq_len, 2, width)
    return {
        "q": q.clone(),
        "k": functional.normalize(k, dim=-1),
        "v": v.clone(),
        "g": functional.logsigmoid(g) / 16,
        "beta": torch.rand(batch, seq_len, 2),
    }


kda = Recurrence(_kda_inputs, reference=_plain_kda, state="initial_state", gradients=False)
