"""How well `check` judges the corpus of modern recurrences, beside the usual rules."""

import argparse
import functools
import time
from collections import Counter
from dataclasses import replace
from typing import Any

import torch

from rnnbench import Recurrence, check
from rnnbench.frameworks.foreign import is_inexact
from rnnbench.judge.subjects.draws import Size
from rnnbench.judge.subjects.inputs import Arguments
from rnnbench.judge.subjects.protocol import Seen
from rnnbench.judge.subjects.torch.code import FunctionCode
from rnnbench.judge.subjects.torch.drawing import Drawing
from rnnbench.judge.subjects.torch.nests import mapped, named_tensors
from rnnbench.judge.subjects.torch.operators import Widened
from rnnbench.judge.sweep.trials import LENGTHS
from tests.recurrences import CORRECT, FAULTS

CPU = torch.device("cpu")


def reseeded(recurrence: Recurrence, seed: int) -> Recurrence:
    @functools.wraps(recurrence.inputs)
    def inputs(*sizes: int, **lengths: Any) -> Any:
        torch.manual_seed(torch.initial_seed() + 10**6 * seed)
        return recurrence.inputs(*sizes, **lengths)

    return replace(recurrence, inputs=inputs)


def drawn(function: Any, recurrence: Recurrence, length: int) -> Arguments:
    return Drawing(recurrence, FunctionCode(function), CPU, None).arguments(Size(length, 2))


def results(function: Any, recurrence: Recurrence, length: int) -> list[torch.Tensor]:
    """The outputs and the inputs' gradients, as a project's own test would take them."""
    inputs = drawn(function, recurrence, length)
    leaves = [t.requires_grad_() for t in named_tensors(inputs.values).values() if is_inexact(t)]
    outputs = list(
        named_tensors(mapped(inputs, lambda _, t: t.clone()).passed_to(function)).values()
    )
    loss: Any = sum((output * torch.randn(output.shape)).sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(loss, leaves, materialize_grads=True)]


def gradcheck_passes(impl: Any, recurrence: Recurrence, length: int) -> bool:
    inputs = drawn(impl, recurrence, length)
    given = {name: t for name, t in named_tensors(inputs.values).items() if is_inexact(t)}
    wide = [
        t.to(torch.promote_types(t.dtype, torch.float64)).requires_grad_() for t in given.values()
    ]

    def call(*values: torch.Tensor) -> Any:
        by_name = dict(zip(given, values))
        with Widened(Seen()):  # or it would fail all code that calls .float()
            return mapped(inputs, lambda name, t: by_name.get(name, t).clone()).passed_to(impl)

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
    parser.add_argument("--first-seed", type=int, default=0)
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
            for seed in range(given.first_seed, given.first_seed + given.seeds):
                tried, start = (
                    replace(reseeded(recurrence, seed), seq_lens=given.seq_lens),
                    time.process_time(),
                )
                report = check(impl, tried, dtype=given.dtype)
                counts.update(
                    [report.verdict, *(["with its cause"] if [report.cause] == cause else [])]
                )
                if not given.seq_lens or report.verdict != ("wrong" if cause else "ok"):
                    seconds = time.process_time() - start
                    print(f"{seconds:5.1f} s  {name}, seed {seed}: {report.headline}", flush=True)
    print(dict(sorted(counts.items())))


if __name__ == "__main__":
    main()
