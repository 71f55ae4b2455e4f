"""The judge's figures, beside torch's two checkers.

python -m scripts.judge [faults] [alarms] [cost] [--runs N] [--dtype NAME]
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import random
import time
import tracemalloc
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from rnnbench import check_model
from rnnbench.cases.arrays import draw_arrays
from rnnbench.cases.case import Case
from rnnbench.cases.formats import FORMATS
from rnnbench.cases.workloads import WORKLOADS, workload_case
from rnnbench.judge.check import check
from rnnbench.judge.subjects.caller import Caller
from rnnbench.judge.subjects.cases import case_inputs
from rnnbench.judge.subjects.torch.cell import CellCode, case_how
from rnnbench.judge.subjects.torch.subject import TorchSubject
from rnnbench.measure.passes import layer_step
from rnnbench.variants.modules import torch_layer
from rnnbench.variants.variant import as_torch, as_tuple
from tests.corpus import CORRECT, FAULTS, LanguageModel, random_case, small_case

CPU = torch.device("cpu")
DTYPES = ["float32", "float64", "float16", "bfloat16"]


def gradcheck_passes(impl: Any, case: Case, fast: bool) -> bool:
    arrays = draw_arrays(case, FORMATS["float64"])
    names = [*case.input_shapes(), *case.weight_shapes()]
    leaves = [torch.nn.Parameter(torch.from_numpy(arrays[name])) for name in names]
    split = len(case.input_shapes())
    layer = torch_layer(case, dict(zip(names[split:], leaves[split:])))

    def function(*values: torch.Tensor) -> Any:
        arguments = values[0], as_torch(values[1:split])
        weights = dict(zip(names[split:], values[split:]))
        output, state = layer(*arguments) if impl == "fused" else impl(*arguments, weights)
        return output, *as_tuple(state)

    try:
        return bool(torch.autograd.gradcheck(function, leaves, fast_mode=fast))
    except RuntimeError:
        return False


def assert_close_passes(impl: Any, case: Case) -> bool:
    """In float32, against torch's own layer in float64."""
    inputs = case_inputs(case, FORMATS["float32"], "cpu")

    def results(code: Any, dtype: torch.dtype) -> Any:
        subject = TorchSubject(CellCode(code), CPU, dtype)
        how = case_how(subject, inputs, case)
        return Caller(subject, inputs, how).run(inputs, how).results

    exact, got = results("fused", torch.float64), results(impl, torch.float32)
    try:
        for name, value in exact.items():
            pair = [torch.tensor(0.0 if v is None else v).float() for v in (got.get(name), value)]
            torch.testing.assert_close(*pair)
    except AssertionError:
        return False
    return True


def faults() -> None:
    counts: Counter[str] = Counter()
    for cell, impl, cause in FAULTS.values():
        case = small_case(cell)
        report = check(impl, case)
        counts["rnnbench caught"] += report.verdict == "wrong"
        counts["rnnbench named the cause"] += report.cause == cause
        counts["gradcheck (fast) caught"] += not gradcheck_passes(impl, case, fast=True)
        counts["assert_close caught"] += not assert_close_passes(impl, case)
    print(f"{len(FAULTS)} faults in float32: {dict(counts)}")


def alarms(runs: int, dtypes: list[str]) -> None:
    for dtype in dtypes:
        rng, counts, worst = random.Random(100 + DTYPES.index(dtype)), Counter[str](), 0.0
        for _ in range(runs):
            case, variant = random_case(rng, 100 if "16" in dtype else 1000), rng.choice(CORRECT)
            report = check(variant, case, dtype=dtype)
            counts[report.verdict] += 1
            worst = max(worst, report.drift if report else 0.0)
            if report.verdict in ("wrong", "error"):
                print(report)
            if dtype == "float32":
                counts["assert_close's false alarms"] += not assert_close_passes(variant, case)
        print(
            f"{runs} correct runs in {dtype}: {dict(counts)}; largest drift {worst:.2f}", flush=True
        )


def cpu_time(call: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return sorted(times)[repeats // 2]


def cost() -> None:
    case = small_case()
    ours = cpu_time(partial(check, torch.nn.LSTM(8, 16), case), 51)
    theirs = cpu_time(partial(gradcheck_passes, "fused", case, fast=False), 3)
    print(
        f"small LSTM: {ours * 1e3:.1f} ms, gradcheck {theirs:.2f} s, "
        f"{theirs / ours:.0f} times faster"
    )
    case = workload_case("lstm", WORKLOADS["word-lm"])
    with layer_step("fused", case, CPU, torch.float32, training=True) as train:
        step = cpu_time(train, 21)
    ours = cpu_time(partial(check, "fused", case), 5)
    print(f"word-lm: {ours * 1e3:.0f} ms, {ours / step:.1f} training steps")
    for steps in (1000, 10_000):
        call = partial(check, "fused", small_case(seq_len=steps))
        seconds = cpu_time(call, 3)
        tracemalloc.start()
        verdict, peak = call().verdict, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"T {steps}: {verdict}, {seconds:.2f} s, {peak / 1e6:.0f} MB outside torch")
    model, tokens = LanguageModel(1000, 200), torch.randint(1000, (1000, 8))

    def loss(logits: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())

    step = cpu_time(lambda: loss(model(tokens)).backward(), 3)
    ours = cpu_time(lambda: check_model(model, tokens, loss=loss).assert_ok(), 1)
    print(
        f"check_model on a language model at T 1000: {ours:.0f} s, {ours / step:.0f} training steps"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["faults", "alarms", "cost"])
    parser.add_argument("--runs", type=int, default=1000, help="for each dtype")
    parser.add_argument("--dtype", action="append", choices=DTYPES)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in arguments.parts:
        {
            "faults": faults,
            "alarms": partial(alarms, arguments.runs, arguments.dtype or DTYPES),
            "cost": cost,
        }[part]()
