"""Implementations that are wrong on purpose, and random cases. `scripts/judge.py` uses them too."""

import itertools
import random

import torch
from torch.nn.functional import linear

from rnnbench import Case
from rnnbench.cases.case import CELLS


class ChangeGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value, change):
        ctx.change = change
        return value.clone()

    @staticmethod
    def backward(ctx, grad):
        return ctx.change(grad.clone()), None


def regrad(value, change):
    return ChangeGradient.apply(value, change)


def lstm(carry=lambda t, h, c: (h, c), order="ifgo", tanh=torch.tanh, mm=linear, forget_bias=0.0):
    def impl(x, state, w):
        h, c = state[0][0], state[1][0]
        outputs = []
        for t, x_t in enumerate(x):
            h, c = carry(t, h, c)
            a = mm(x_t, w["weight_ih_l0"]) + mm(h, w["weight_hh_l0"])
            gate = dict(zip(order, (a + w["bias_ih_l0"] + w["bias_hh_l0"]).chunk(4, 1)))
            c = (gate["f"] + forget_bias).sigmoid() * c + gate["i"].sigmoid() * tanh(gate["g"])
            h = gate["o"].sigmoid() * torch.tanh(c)
            outputs.append(h)
        return torch.stack(outputs), (h[None], c[None])

    return impl


def gru(order="rzn", reset_before=False, every=0):
    def impl(x, state, w):
        h, outputs = state[0], []
        for t, x_t in enumerate(x):
            if every and t % every == 0:
                h = h.detach()
            a = dict(zip(order, linear(x_t, w["weight_ih_l0"], w["bias_ih_l0"]).chunk(3, 1)))
            b = dict(zip(order, linear(h, w["weight_hh_l0"], w["bias_hh_l0"]).chunk(3, 1)))
            r, z = (a["r"] + b["r"]).sigmoid(), (a["z"] + b["z"]).sigmoid()
            hidden = r * b["n"]
            if reset_before:
                hidden = linear(r * h, w["weight_hh_l0"], w["bias_hh_l0"]).chunk(3, 1)[2]
            h = (1 - z) * (a["n"] + hidden).tanh() + z * h
            outputs.append(h)
        return torch.stack(outputs), h[None]

    return impl


def rnn(activation):
    def impl(x, state, w):
        h, outputs = state[0], []
        for x_t in x:
            from_x = linear(x_t, w["weight_ih_l0"], w.get("bias_ih_l0"))
            h = activation(from_x + linear(h, w["weight_hh_l0"], w.get("bias_hh_l0")))
            outputs.append(h)
        return torch.stack(outputs), h[None]

    return impl


def with_weights(change, names=None):
    def impl(x, state, w):
        return lstm()(x, state, {k: change(v) if k in (names or w) else v for k, v in w.items()})

    return impl


def with_result(change):
    return lambda x, state, w: change(*lstm()(x, state, w))


def one_element(grad):
    grad[1, 2] += 0.02 * grad.square().mean().sqrt()
    return grad


def without_last_row(grad):
    grad[:, -1] = 0
    return grad


def rounded_product(dtype):
    def narrow(value):
        return value + (value.to(dtype).to(value.dtype) - value).detach()

    return lambda a, b: linear(narrow(a), narrow(b))


def through_data(z):
    z = z.clone()
    z.data.tanh_()
    return z


def mutating(x, state, w):
    result = lstm()(x.clone(), state, w)
    x.data.mul_(2)
    return result


def unseeded(x, state, w):
    return lstm()(x + 1e-3 * random.SystemRandom().random(), state, w)


def remembering():
    calls = itertools.count()
    return lambda x, state, w: lstm()(x + 0.01 * next(calls), state, w)


def summed_in(dtype):
    def impl(x, state, w):
        narrow = w["weight_hh_l0"].to(dtype)

        def product(a, weight):
            if weight is w["weight_hh_l0"]:
                wide = narrow.to(a.dtype)
                weight = weight.detach() + (wide - wide.detach())
            return linear(a, weight)

        return lstm(mm=product)(x, state, w)

    return impl


HH = ["weight_hh_l0"]
# name: (cell, implementation, cause)
FAULTS = {
    "detach h and c": ("lstm", lstm(lambda t, h, c: (h.detach(), c.detach())), "detached-state"),
    "detach h": ("lstm", lstm(lambda t, h, c: (h.detach(), c)), "detached-state"),
    "detach c": ("lstm", lstm(lambda t, h, c: (h, c.detach() if t else c)), "detached-state"),
    "detach in a GRU": ("gru", gru(every=1), "detached-state"),
    "truncate every 4": (
        "lstm",
        lstm(lambda t, h, c: (h.detach(), c.detach()) if t and t % 4 == 0 else (h, c)),
        "truncated-bptt",
    ),
    "truncate a GRU every 3": ("gru", gru(every=3), "truncated-bptt"),
    "accumulate twice": (
        "lstm",
        with_weights(lambda w: regrad(w, lambda g: 2 * g)),
        "scaled-gradient",
    ),
    "scale by 1.001": (
        "lstm",
        with_weights(lambda w: regrad(w, lambda g: 1.001 * g)),
        "scaled-gradient",
    ),
    "detach a weight": ("lstm", with_weights(torch.detach, HH), "missing-gradient"),
    "zero a gradient": (
        "lstm",
        with_weights(lambda w: regrad(w, torch.zeros_like), HH),
        "missing-gradient",
    ),
    "detach the output": ("lstm", with_result(lambda y, s: (y.detach(), s)), "ignored-cotangent"),
    "detach c_n": (
        "lstm",
        with_result(lambda y, s: (y, (s[0], s[1].detach()))),
        "ignored-cotangent",
    ),
    "gates iofg": ("lstm", lstm(order="iofg"), "gate-order"),
    "gates igfo": ("lstm", lstm(order="igfo"), "gate-order"),
    "gates zrn": ("gru", gru(order="zrn"), "gate-order"),
    "reset before": ("gru", gru(reset_before=True), "gru-reset-before"),
    "forget bias of 1": ("lstm", lstm(forget_bias=1.0), "forward-mismatch"),
    "forget bias of 0.001": ("lstm", lstm(forget_bias=1e-3), "forward-mismatch"),
    "hard tanh": ("rnn_tanh", rnn(lambda z: z.clamp(-1, 1)), "forward-mismatch"),
    "h_n and c_n swapped": ("lstm", with_result(lambda y, s: (y, s[::-1])), "forward-mismatch"),
    "one element off by 2%": (
        "lstm",
        with_weights(lambda w: regrad(w, one_element), HH),
        "backward-mismatch",
    ),
    "a derivative off by 0.03%": (
        "lstm",
        lstm(tanh=lambda z: regrad(z, lambda g: 1.0003 * g).tanh()),
        "backward-mismatch",
    ),
    "last row dropped": (
        "lstm",
        with_result(lambda y, s: (regrad(y, without_last_row), s)),
        "backward-mismatch",
    ),
    "in place through .data": ("lstm", lstm(tanh=through_data), "backward-mismatch"),
    "leaky ReLU backward": (
        "rnn_relu",
        rnn(lambda z: z.relu() + 0.01 * (z - z.detach()) * (z < 0)),
        "backward-mismatch",
    ),
    "float16 products": ("lstm", lstm(mm=rounded_product(torch.float16)), "reduced-precision"),
    "bfloat16 products": ("lstm", lstm(mm=rounded_product(torch.bfloat16)), "reduced-precision"),
    "bfloat16 sum over time": ("lstm", summed_in(torch.bfloat16), "narrow-accumulation"),
    "own random source": ("lstm", unseeded, "nondeterministic"),
    "state between calls": ("lstm", remembering(), "nondeterministic"),
    "changes its input": ("lstm", mutating, "mutated-input"),
    "NaN gradient": (
        "lstm",
        with_weights(lambda w: regrad(w, lambda g: g * torch.nan), HH),
        "non-finite",
    ),
    "infinite output": ("lstm", with_result(lambda y, s: (y / 0, s)), "non-finite"),
}
# For the tests that are about something else, and would only take longer with them.
CORRECT = ("fused", "native", "stepwise", "stacked", "loop", "premultiplied", "custom-backward")


def small_case(cell="lstm", **options):
    return Case(cell, **{"seq_len": 10, "batch": 4, "input_size": 8, "hidden_size": 16, **options})


def random_case(rng, longest):
    """A case with any combination of options that torch allows and that has an exact answer."""
    cell, batch = rng.choice(CELLS), rng.choice([1, 2, 3, 8])
    steps = rng.choice(
        [t for t in (1, 2, 3, 7, 7, 20, 20, 50, 100, 100, 300, 1000) if t <= longest]
    )
    hidden, layers = rng.choice([1, 2, 5, 13, 16, 32, 64]), rng.choice([1, 1, 2, 3])
    return Case(
        cell,
        seq_len=steps,
        batch=batch,
        input_size=rng.choice([1, 3, 8, 33]),
        hidden_size=hidden,
        num_layers=layers if steps <= 100 else 1,
        bias=rng.random() < 0.8,
        bidirectional=rng.random() < 0.3,
        proj_size=rng.randrange(hidden) if cell == "lstm" and rng.random() < 0.3 else 0,
        batch_first=rng.random() < 0.3,
        dropout=float(rng.random() < 0.1),
        lengths=[rng.randint(1, steps) for _ in range(batch)] if rng.random() < 0.25 else None,
        init="identity" if rng.random() < 0.15 else "uniform",
        contiguous=rng.random() < 0.8,
        no_grad=rng.choice([(), (), (), ("x",), ("x", "h0"), ("weight_hh_l0",)]),
        seed=rng.randrange(10**6),
    )


class Classifier(torch.nn.Module):
    """It takes two vectors of integers: lengths for the host, and labels for the device."""

    def __init__(self):
        super().__init__()
        self.rnn = torch.nn.GRU(4, 6)

    def forward(self, x, labels, lengths):
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
        return torch.nn.functional.cross_entropy(self.rnn(packed)[1][0], labels)

    @staticmethod
    def inputs():
        return torch.randn(5, 3, 4), torch.tensor([0, 5, 2]), torch.tensor([2, 5, 3])


class LanguageModel(torch.nn.Module):
    def __init__(self, words, size):
        super().__init__()
        self.embed, self.rnn = torch.nn.Embedding(words, size), torch.nn.LSTM(size, size, 2)
        self.head = torch.nn.Linear(size, words)

    def forward(self, tokens):
        return self.head(self.rnn(self.embed(tokens))[0])
