"""`rnnbench variants` beside a plain script, and how well it tells sound int8 from faulty.

python -m scripts.variants [speed] [large] [judge]
"""

import copy
import io
import json
import statistics
import sys
import tempfile
import time
import timeit
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnxruntime
import torch
from torch import nn

from rnnbench.checks import Scope
from rnnbench.measure.models.example import Example
from rnnbench.measure.models.variant import ModelVariant
from rnnbench.versions import cpu_lacks_bfloat16
from tests.shell import rnnbench

MODEL = """
import torch
def example():
    return torch.nn.LSTM({1}, {1}, {2}), torch.randn({0}, 1, {1})
"""
MODELS = 60


def table(steps: int, width: int, layers: int = 1) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.py").write_text(MODEL.format(steps, width, layers))
        start, done = (
            time.perf_counter(),
            rnnbench("variants", "model.py:example", "--json", cwd=folder),
        )
    rows = {row["variant"]: row for row in json.loads(done.stdout)}
    verdicts = Counter(row["verdict"] for row in rows.values())
    print(
        f"T {steps}, width {width}, {layers} deep: {time.perf_counter() - start:.0f} s, {verdicts}"
    )
    return rows


def plain_calls(model: nn.Module, x: torch.Tensor) -> dict[str, Callable[[], object]]:
    torch.onnx.export(model, (x,), exported := io.BytesIO(), input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.getvalue(), options)
    return {
        "eager": partial(model, x),
        "bfloat16": partial(copy.deepcopy(model).bfloat16(), x.bfloat16()),
        "int8": partial(torch.ao.quantization.quantize_dynamic(nn.Sequential(model))[0], x),
        "onnxruntime": partial(session.run, None, {"x": x.numpy()}),
    }


def speed() -> None:
    for steps, width in ((1, 512), (100, 256)):
        rows, _ = table(steps, width), torch.manual_seed(0)
        model, x = nn.LSTM(width, width).eval(), torch.randn(steps, 1, width)
        with torch.no_grad():
            calls, exact = plain_calls(model, x), copy.deepcopy(model).double()(x.double())[0]
            turns = [
                {n: min(timeit.repeat(call, number=10, repeat=3)) for n, call in calls.items()}
                for _ in range(20)
            ]
            for name, call in list(calls.items())[1:]:
                ratio = statistics.median(turn["eager"] / turn[name] for turn in turns)
                error = (torch.as_tensor(call()[0]) - exact).norm() / exact.norm()
                row = rows[name]
                print(
                    f"  {name}: {row['speedup']:.2f}× ± {row['speedup_margin']:.0%}, "
                    f"{row['output_error']:.1e}; the plain script {ratio:.2f}×, {error:.1e}"
                )


def large() -> None:
    table(100, 1120, 2)  # 20 million parameters


def without_bias(model: nn.Module, _: torch.Tensor) -> nn.Module:
    model[0].bias_hh_l0.data.zero_()
    return torch.ao.quantization.quantize_dynamic(model)


def judge() -> None:
    found = Counter[tuple[str, str]]()
    for seed in range(MODELS):
        torch.manual_seed(seed)
        width, steps, rows = (8, 32, 128, 256)[seed % 4], (1, 10, 50)[seed % 3], 1 + seed % 5
        model = nn.Sequential((nn.LSTM, nn.GRU)[seed // 4 % 2](width, width, 1 + seed // 8 % 2))
        example = Example(model.eval(), (torch.randn(steps, rows, width),))
        for variant in ("int8", "bfloat16", "float16", "autocast", without_bias):
            if variant == "autocast" and isinstance(model[0], nn.LSTM) and cpu_lacks_bfloat16():
                found["autocast", "not tried on this CPU"] += 1
                continue
            subject = ModelVariant(example, variant, Scope())
            report = subject.judge().report
            report = subject.check_other_sizes() if report and variant != without_bias else report
            found[getattr(variant, "__name__", str(variant)), report.verdict] += 1
    for (variant, verdict), count in sorted(found.items()):
        print(f"{variant}: {verdict} in {count} of {MODELS}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for part in (speed, large, judge):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
