"""How well `check` judges the corpus of modern recurrences, beside the usual rules."""

import argparse
import time
from collections import Counter
from dataclasses import replace
from typing import Any

import torch

from rnnbench import Recurrence, check
from rnnbench.judge.running.draws import Draws, Size
from rnnbench.judge.running.modes import Widened
from rnnbench.judge.running.nests import is_inexact, named_tensors
from rnnbench.judge.sweeping import LENGTHS
from tests.recurrences import CORRECT, FAULTS

CPU = torch.device("cpu")


def reseeded(recurrence: Recurrence, seed: int) -> Recurrence:
    def inputs(*sizes: int, **lengths: Any) -> Any:
        torch.manual_seed(torch.initial_seed() + 10**6 * seed)
        return recurrence.inputs(*sizes, **lengths)

    return replace(recurrence, inputs=inputs)


def results(function: Any, recurrence: Recurrence, length: int) -> list[torch.Tensor]:
    """The outputs and the inputs' gradients, as a project's own test would take them."""
    inputs = Draws(recurrence, function, CPU).draw(Size(length, 2))
    leaves = [t.requires_grad_() for t in inputs.tensors().values() if is_inexact(t)]
    outputs = list(
        named_tensors(inputs.mapped(lambda _, t: t.clone()).passed_to(function)).values()
    )
    loss: Any = sum((output * torch.randn(output.shape)).sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(loss, leaves, materialize_grads=True)]


def gradcheck_passes(impl: Any, recurrence: Recurrence, length: int) -> bool:
    inputs = Draws(recurrence, impl, CPU).draw(Size(length, 2))
    given = {name: t for name, t in inputs.tensors().items() if is_inexact(t)}
    wide = [
        t.to(torch.promote_types(t.dtype, torch.float64)).requires_grad_() for t in given.values()
    ]

    def call(*values: torch.Tensor) -> Any:
        own = dict(zip(given, values))
        with Widened():  # or it would fail all code that calls .float()
            return inputs.mapped(lambda name, t: own.get(name, t).clone()).passed_to(impl)

    return torch.autograd.gradcheck(call, wide, fast_mode=True, raise_exception=False)


def accusers(impl: Any, recurrence: Recurrence) -> set[str]:
    """The usual rules that fail it at any of the sweep's lengths."""
    found = set()
    for length in LENGTHS:
        for got, exact in zip(
            *(results(f, recurrence, length) for f in (impl, recurrence.reference))
        ):
            if not torch.allclose(got, exact, rtol=1.3e-6, atol=1e-5):  # assert_close's defaults
                found.add("assert_close")
            tiny = (got - exact).abs().max() <= 1e-6  # which flash-linear-attention lets pass
            if not (tiny or (got - exact).norm() <= 0.005 * exact.norm()):
                found.add("RMS ratio")
        # On failure it compares every element, which takes too long past the first lengths.
        if (
            "gradcheck" not in found
            and length < 10
            and not gradcheck_passes(impl, recurrence, length)
        ):
            found.add("gradcheck")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("faults", "correct", "peers"))
    parser.add_argument("--dtype", help="by default each input keeps its own, which is float32")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--seq-lens", type=int, nargs="+", help="instead of the default sweep")
    given = parser.parse_args()
    torch.set_num_threads(1)
    counts: Counter[str] = Counter()
    for name, (impl, recurrence, *cause) in {**CORRECT, **FAULTS}.items():
        if given.part == "peers" and recurrence.reference:  # they have no use without one
            kind = "faults" if cause else "correct forms"
            counts.update(
                [kind, *(f"{kind} failed by {rule}" for rule in accusers(impl, recurrence))]
            )
        elif given.part == ("faults" if cause else "correct"):
            for seed in range(given.seeds):
                own, start = (
                    replace(reseeded(recurrence, seed), seq_lens=given.seq_lens),
                    time.process_time(),
                )
                report = check(impl, own, dtype=given.dtype)
                counts.update([report.verdict, *["with its cause"] * ([report.cause] == cause)])
                if not seed or bool(report) == bool(cause):
                    seconds = time.process_time() - start
                    print(f"{seconds:5.1f} s  {name}, seed {seed}: {report.headline}", flush=True)
    print(dict(sorted(counts.items())))


if __name__ == "__main__":
    main()
