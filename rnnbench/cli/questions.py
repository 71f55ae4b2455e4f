"""Five questions that people ask about RNN gradients, each answered by running it."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rnnbench import checks
from rnnbench.cases.case import Case
from rnnbench.errors import require_choice
from rnnbench.judge.check import check
from rnnbench.judge.models import check_model
from rnnbench.judge.report import Report
from rnnbench.judge.subjects.torch.isolation import isolated
from rnnbench.measure.memory import added_peak
from rnnbench.measure.passes import layer_step
from rnnbench.units import readable
from rnnbench.variants import equations
from rnnbench.variants.equations import Spelling

Lines = Iterator[tuple[str, str]]  # a label, and what was found
_CPU = torch.device("cpu")


def _gradient(model: nn.Module) -> Tensor:
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


def _distance(got: Tensor, exact: Tensor) -> float:
    return float((got - exact).detach().norm() / exact.detach().norm())


def _said(report: Report) -> str:
    return f"error: {report.reason[:86]}…" if report.verdict == "error" else report.headline


def whole_vs_stepwise() -> Lines:
    """Is it right to feed an LSTM one step at a time?"""
    model, x, ones = nn.LSTM(5, 5), torch.randn(2, 1, 5), torch.ones(2, 1, 5)
    twin = copy.deepcopy(model)

    def stepwise(lstm: nn.LSTM) -> Tensor:
        state, losses = None, []
        for x_t, target in zip(x.split(1), ones.split(1)):
            output, state = lstm(x_t, state)
            losses.append(functional.mse_loss(output, target))
        torch.stack(losses).mean().backward()
        return _gradient(lstm)

    functional.mse_loss(model(x)[0], ones).backward()
    whole = _gradient(model)
    factor = float(stepwise(model).norm() / whole.norm())
    yield (
        "mistake",
        f"the same model in both halves: its gradients accumulate to {factor:.4f} times",
    )
    yield (
        "remedy",
        f"a copy for each half: the gradients differ by {_distance(stepwise(twin), whole):.1e}",
    )
    yield "answer", "Yes, they agree to rounding. Zero the gradients, or use compare_models."


def relu_figure(
    device: str, run: Callable[[nn.RNN, Tensor, Tensor], Tensor]
) -> tuple[float, float]:
    """The loss, and the sum of the norms of the two RNN weight gradients."""
    torch.default_generator.manual_seed(0)
    x, targets, h = torch.randn(100, 64, 1), torch.randint(0, 1, (64,)), torch.randn(64, 20)
    rnn = nn.RNN(1, 20, nonlinearity="relu", bias=False).to(device)
    for weight in rnn.parameters():
        nn.init.eye_(weight)
    last = run(rnn, x.to(device), h.to(device))
    loss = functional.cross_entropy(last @ torch.eye(20, 2, device=device), targets.to(device))
    loss.backward()
    return float(loss.detach()), sum(
        float(p.grad.norm()) for p in rnn.parameters() if p.grad is not None
    )


def relu_at_zero() -> Lines:
    """Why does a ReLU RNN get other gradients on the GPU?"""

    def spelled(relu: Callable[[Tensor], Tensor]) -> Any:
        def run(rnn: Any, x: Tensor, h: Tensor) -> Tensor:
            for x_t in x:
                h = relu(x_t @ rnn.weight_ih_l0.T + h @ rnn.weight_hh_l0.T)
            return h

        return run

    def sloped(slope: float) -> Any:  # spelled out, since clamp's own slope depends on the version
        return spelled(lambda z: z * ((z > 0) + slope * (z == 0)))

    runs = [
        ("cpu", f"slope {name}", sloped(slope)) for name, slope in (("0", 0), ("½", 0.5), ("1", 1))
    ]
    runs.append(("cpu", "clamp(min=0)", spelled(lambda z: z.clamp(min=0))))
    present = {
        "cpu": True,
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
    }
    runs += [(d, "nn.RNN", lambda rnn, x, h: rnn(x, h[None])[1][0]) for d in present if present[d]]
    for device, name, run in runs:
        loss, figure = relu_figure(device, run)
        yield device, f"{name:<13} loss {loss:.6f}, sum of gradient norms {figure:.4f}"
    yield "mistake", "comparing kernels that take different slopes where a unit is exactly 0"
    yield "remedy", "spell ReLU the same way in both, or use an init that leaves no unit at 0"
    yield "answer", "ReLU has no derivative at 0, and neither slope is wrong: it is a convention."


def inplace_gates() -> Lines:
    """Do in-place gates change the gradients?"""
    case = Case("lstm", seq_len=3, batch=2, input_size=3, hidden_size=4)

    def hidden(change: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        def apply(gate: Tensor) -> Tensor:
            change(gate.data)
            return gate

        return apply

    spellings = [
        ("remedy", "on slices", equations.PLAIN),
        ("remedy", "on chunks", equations.CHUNKED),
        ("remedy", "in place, unsafe_chunk", equations.UNSAFE_IN_PLACE),
        ("mistake", "in place on slices", equations.IN_PLACE),
        (
            "mistake",
            "in place on chunks",
            Spelling(equations.CHUNKED.split, torch.sigmoid_, torch.tanh_),
        ),
        (
            "mistake",
            "in place through .data",
            Spelling(sigmoid=hidden(torch.sigmoid_), tanh=hidden(torch.tanh_)),
        ),
    ]
    for label, name, how in spellings:
        report = check(lambda x, state, w, how=how: equations.loop(case, w, how)(x, state), case)
        yield label, f"{name:<23} {_said(report)}"
    yield "answer", "torch refuses the unsafe forms, except through .data, which is silently wrong."


class _NoisyModel(nn.Module):
    def __init__(self, detach: bool) -> None:
        super().__init__()
        self.cell, self.head, self.detach = nn.GRUCell(3, 6), nn.Linear(6, 3), detach

    def forward(self, x: Tensor) -> Tensor:
        h, errors = x.new_zeros(x.shape[1], 6), []
        for x_t in x:
            h = self.cell(x_t, h.detach() if self.detach else h)
            errors.append((self.head(h + 0.1 * torch.randn_like(h)) - x_t).square().mean())
        return torch.stack(errors).mean()


def detached_and_noisy() -> Lines:
    """Why does the gradient check of my recurrent model fail?"""
    x, right, step = torch.randn(6, 2, 3, dtype=torch.float64), _NoisyModel(False).double(), 1e-6
    moved = x.clone().requires_grad_()
    right(moved).backward()
    slope = float((right(x + step) - right(x - step)).detach() / (2 * step))
    claimed = float(moved.grad.sum()) if moved.grad is not None else 0.0
    yield (
        "mistake",
        f"new noise on each call: differences give {slope:.4g}, "
        f"autograd {claimed:.4g}, for correct code",
    )
    yield (
        "remedy",
        f"check_model replays the noise: correct code is {check_model(right, x).verdict}",
    )
    cut = check_model(_NoisyModel(True).double(), x)
    yield "then", f"the detached state shows: {cut.headline}"
    yield (
        "answer",
        "Two faults at once. Across frameworks, compare every element through export-case.",
    )


def stacked_manual() -> Lines:
    """Can I step stacked LSTMs by hand to save memory?"""
    model, x = nn.LSTM(10, 10, 2), torch.randn(8, 5, 10)
    whole = model(x)[0]
    whole.sum().backward()
    exact, state, outputs = _gradient(model), None, []
    model.zero_grad()
    for x_t in x.split(1):
        output, (h, c) = model(x_t, state)
        output.sum().backward()
        state = h.detach(), c.detach()
        outputs.append(output)
    yield (
        "mistake",
        "backward after each step: the gradient is off by "
        f"{_distance(_gradient(model), exact):.0%}",
    )
    case = Case("lstm", seq_len=256, batch=5, input_size=10, hidden_size=10, num_layers=2)
    for label, variant in (
        ("baseline", "loop"),
        ("right", "manual-bptt"),
        ("remedy", "checkpointed"),
    ):
        with layer_step(variant, case, _CPU, torch.float32, training=True) as train:
            memory = readable(added_peak(train, _CPU), "bytes")
        verdict = check(variant, case, skip=checks.PATHS).verdict
        yield label, f"{variant:<13} {verdict}, {memory} at T {case.seq_len}"
    yield (
        "sampling",
        f"one step at a time differs from the whole by {_distance(torch.cat(outputs), whole):.1e}",
    )
    yield (
        "answer",
        "Backward must run in reverse after all forward steps. Only recomputing saves memory.",
    )


QUESTIONS = {
    "whole-vs-stepwise": whole_vs_stepwise,
    "relu-at-zero": relu_at_zero,
    "inplace-gates": inplace_gates,
    "detached-and-noisy": detached_and_noisy,
    "stacked-manual": stacked_manual,
}


def answer(name: str) -> str:
    require_choice("question", name, QUESTIONS)
    with isolated(torch.device("cuda" if torch.cuda.is_available() else "cpu")):
        torch.default_generator.manual_seed(0)
        lines = [f"  {label:<9}{text}" for label, text in QUESTIONS[name]()]
    return "\n".join([f"{name}: {QUESTIONS[name].__doc__}", *lines])
