"""How many mutants `check` catches, with a reference and without, beside `assert_close`.

PYTHONPATH=.asv/kernels/FOLDER python -m scripts.mutants    # after make test-kernels
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import inspect
import random
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from rnnbench import built_in, check
from rnnbench.recurrences import gated_delta, gla, linear_scan, mlstm, selective_scan
from scripts.mutating import GUARDS, Function, Guard, guarded, mutants
from tests import public_forms

WIDTH = 4
DIFFERS = 1e-5  # relative to a tensor's largest element. float32 can't tell much less.


@dataclass(frozen=True)
class Source:
    name: str
    cell: str
    function: Function  # what is mutated
    adapted: Any = lambda function: function  # to the recurrence's signature
    has_state: bool = True


def sources() -> list[Source]:
    def fla(cell: str, operator: str, name: str) -> Source:
        def adapted(function: Function) -> Function:
            return lambda **inputs: function(
                *(inputs[n] for n in inputs if n != "initial_state"),
                initial_state=inputs["initial_state"],
                output_final_state=True,
            )

        def by_keyword(function: Function) -> Function:
            return lambda **inputs: function(**inputs, output_final_state=True)

        function = public_forms.fla(operator, name)
        return Source(
            f"fla-core {name}", cell, function, by_keyword if cell == "gated_delta" else adapted
        )

    def mamba(function: Function) -> Function:
        def scan(x: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor) -> Any:
            y, state = function(x.mT, delta.mT, A, B.mT, C.mT, D, return_last_state=True)
            return y.mT, state

        return scan

    theirs = import_module("transformers.models.mamba.modeling_mamba").mamba_selective_scan
    theirs = inspect.getclosurevars(theirs.forward).nonlocals["func"]  # from inside a module
    ours = [(module, "reference") for module in (linear_scan, selective_scan, gla, gated_delta)]
    ours += [(module, "chunked") for module in (gla, gated_delta, mlstm)]
    return [
        *(
            Source(
                f"{m.__name__.rpartition('.')[2]} {n}", m.__name__.rpartition(".")[2], getattr(m, n)
            )
            for m, n in ours
        ),
        fla("linear_scan", "hgrn", "naive_recurrent_hgrn"),
        fla("gla", "gla", "naive_recurrent_gla"),
        fla("gated_delta", "gated_delta_rule", "naive_recurrent_gated_delta_rule"),
        fla("gated_delta", "gated_delta_rule", "naive_chunk_gated_delta_rule"),
        Source(
            "transformers mamba_selective_scan", "selective_scan", theirs, mamba, has_state=False
        ),
    ]


def recurrence_of(source: Source) -> Any:
    """With ordinary gates: some of the sources themselves fail in a regime."""
    whole = replace(built_in(source.cell, WIDTH), regimes={})
    if source.has_state:
        return whole

    def inputs(seq_len: int, batch: int, width: int = WIDTH) -> Any:
        return {
            k: v for k, v in whole.inputs(seq_len, batch, width).items() if k != "initial_state"
        }

    return replace(whole, inputs=inputs, state=None)


class InFloat64(TorchFunctionMode):
    """The sources cast to float32. The brute force shares no code with the judge."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map(
            lambda v: torch.float64 if v is torch.float32 else v, (args, kwargs or {})
        )
        return (Tensor.double if func is Tensor.float else func)(*args, **kwargs)


def results(
    function: Function, inputs: Any, guard: Guard, named: str, dtype: torch.dtype
) -> list[Tensor]:
    """The outputs and the gradients, on the guard's path."""
    given = {
        name: tree_map(
            lambda t, name=name: t.to(dtype, copy=True).requires_grad_(guard.learns(name, named)),
            value,
        )
        for name, value in inputs.items()
    }
    leaves = [t for t in tree_leaves(given) if t.requires_grad]
    if not guard.of_cotangent:
        given[named] = guard.layout(given[named])
    with torch.set_grad_enabled(guard.graph):
        outputs = tree_leaves(function(**given))
    torch.manual_seed(1)
    cotangents = [torch.randn(output.shape).to(output) for output in outputs]
    if guard.of_cotangent:
        cotangents[0] = guard.layout(cotangents[0])
    if live := [pair for pair in zip(outputs, cotangents) if pair[0].requires_grad]:
        torch.autograd.backward(*zip(*live))
    return [*outputs, *(torch.zeros_like(t) if t.grad is None else t.grad for t in leaves)]


def brute_force(
    right: Function, mutant: Function, recurrence: Any, guard: Guard, named: str
) -> float | None:
    """The largest relative difference in float64. None where it raises, or changes a shape."""
    on_path = guarded(right, mutant, guard, named) if guard.of_cotangent else mutant
    worst = 0.0
    for length in guard.lengths:
        torch.manual_seed(length)
        inputs = recurrence.inputs(length, 3, guard.width)
        try:
            with InFloat64():
                if "initial_state" in inputs:
                    mutant(**inputs | {"initial_state": None})
                got, exact = (
                    results(f, inputs, guard, named, torch.float64) for f in (on_path, right)
                )
        except Exception:
            return None
        if [t.shape for t in got] != [t.shape for t in exact]:
            return None
        for a, b in zip(got, exact):
            gap = (a - b).abs().max().nan_to_num(1.0) / (b.abs().max() + 1e-6)
            worst = max(worst, float(gap))
    return worst


def assert_close_passes(impl: Function, recurrence: Any, named: str) -> bool:
    """Outputs and gradients at one shape, in float32, as a project's own test has it."""
    torch.manual_seed(0)
    inputs = recurrence.inputs(70, 2)
    pair = (
        results(f, inputs, GUARDS["none"], named, torch.float32)
        for f in (impl, recurrence.reference)
    )
    try:
        torch.testing.assert_close(*pair, rtol=1e-4, atol=1e-4)
    except AssertionError:
        return False
    return True


def drawn() -> Iterator[tuple[Source, str, str, Function, str]]:
    """Every source in turn, each time with another mutant and another guard."""
    rng = random.Random(0)
    pools = [(source, list(mutants(source.function))) for source in sources()]
    for source, _ in pools:  # one that can't run would pass for mutants that raise
        source.adapted(inspect.unwrap(source.function))(**recurrence_of(source).inputs(5, 2))
    while True:
        for source, pool in pools:
            yield source, *rng.choice(pool), rng.choice(list(GUARDS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="of mutants that differ")
    parser.add_argument("--shard", type=int, nargs=2, default=(1, 1), metavar=("I", "N"))
    parser.add_argument("--without-reference", action="store_true")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    counts: Counter[str] = Counter()
    rng, made = random.Random(1), set()
    for source, kind, code, function, path in drawn():
        recurrence, guard = recurrence_of(source), GUARDS[path]
        sequences = [
            n for n, t in recurrence.inputs(5, 2).items() if getattr(t, "shape", ())[:2] == (2, 5)
        ]
        named = rng.choice(sequences)
        if (key := (function, path)) in made:
            continue
        made.add(key)
        right, mutant = (source.adapted(f) for f in (inspect.unwrap(source.function), function))
        gap = brute_force(right, mutant, recurrence, guard, named)
        if gap is None or gap <= DIFFERS:
            counts[
                "raise" if gap is None else "equivalent" if gap < 1e-12 else "differ faintly"
            ] += 1
            continue
        counts["differ"] += 1
        if counts["differ"] % given.shard[1] == given.shard[0] - 1:
            impl, started = guarded(right, mutant, guard, named), time.process_time()
            judged = replace(recurrence, reference=None) if given.without_reference else recurrence
            report = check(impl, judged)
            counts[f"rnnbench: {report.verdict}"] += 1
            counts["assert_close caught"] += not assert_close_passes(impl, recurrence, named)
            what = f"{source.name} | {kind}: {code[:60]} | {path} ({named}) | {gap:.1e}"
            print(
                f"{time.process_time() - started:5.1f} s  {report.verdict} {report.cause} | {what}",
                flush=True,
            )
        if counts["differ"] == given.count:
            break
    print(dict(sorted(counts.items())))


if __name__ == "__main__":
    main()
