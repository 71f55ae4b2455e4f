"""The frameworks suite's times beside a plain script in each framework, and a check's CPU time.

python -m scripts.frameworks [times [VARIANT]...] [check]
"""

import io
import json
import os
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tests.shell import rnnbench, run

# Steps, rows, inputs, units and layers.
WORKLOADS = {"small": (24, 8, 16, 32, 1), "word-lm": (35, 20, 200, 200, 2)}
SCAN = {"length-1024": (1024, 2, 32, 32, 1)}

SECONDS = 2  # for which the plain script times each step, to outlast a slow spell of the machine

Steps = dict[str, Callable[[], object]]


def drawn(*shape: int) -> np.ndarray:
    return np.random.standard_normal(shape).astype("float32")


def in_jax(function: Callable[..., Any], *given: Any) -> Steps:
    import jax

    def loss(*arrays: Any) -> Any:
        return sum(leaf.sum() for leaf in jax.tree.leaves(function(*arrays)))

    given = jax.device_put(given)
    infer, train = jax.jit(function), jax.jit(jax.value_and_grad(loss, range(len(given))))
    return {
        "inference_time": lambda: jax.block_until_ready(infer(*given)),
        "train_time": lambda: jax.block_until_ready(train(*given)),
    }


def flax(steps: int, rows: int, inputs: int, units: int, layers: int) -> Steps:
    import jax
    from flax import linen

    rnn = linen.RNN(linen.OptimizedLSTMCell(units), time_major=True, return_carry=True)
    params = [
        rnn.init(jax.random.key(n), drawn(1, 1, units if n else inputs)) for n in range(layers)
    ]

    def function(params: list[Any], x: Any, states: list[Any]) -> Any:
        finals = []
        for layer, state in zip(params, states):
            final, x = rnn.apply(layer, x, initial_carry=state)
            finals.append(final)
        return x, finals

    states = [tuple(drawn(2, rows, units)) for _ in params]
    return in_jax(function, params, drawn(steps, rows, inputs), states)


def keras_on(backend: str, steps: int, rows: int, inputs: int, units: int, layers: int) -> Steps:
    os.environ["KERAS_BACKEND"] = backend
    import keras
    import torch

    options = {"return_sequences": True, "return_state": True}
    stack = [keras.layers.LSTM(units, **options) for _ in range(layers)]
    for number, layer in enumerate(stack):
        layer.build((None, None, units if number else inputs))

    def function(values: list[Any], x: Any, states: list[Any]) -> list[Any]:
        finals = []
        for layer, weights, state in zip(stack, values, states):
            if backend == "jax":
                fixed = [variable.value for variable in layer.non_trainable_variables]
                (x, *final), _ = layer.stateless_call(weights, fixed, x, initial_state=state)
            else:
                x, *final = layer(x, initial_state=state)
            finals += final
        return [x, *finals]

    values = [[variable.value for variable in layer.trainable_variables] for layer in stack]
    x, states = drawn(rows, steps, inputs), [list(drawn(2, rows, units)) for _ in stack]
    if backend == "jax":
        return in_jax(function, values, x, states)
    given = torch.tensor(x, requires_grad=True)
    states = [[torch.tensor(part, requires_grad=True) for part in state] for state in states]
    leaves = [given, *(leaf for group in (*values, *states) for leaf in group)]
    return {
        "inference_time": torch.no_grad()(lambda: function(values, given, states)),
        "train_time": lambda: torch.autograd.grad(
            sum(output.sum() for output in function(values, given, states)), leaves
        ),
    }


def onnxruntime(steps: int, rows: int, inputs: int, units: int, layers: int) -> Steps:
    import onnxruntime
    import torch

    feed = {"x": drawn(steps, rows, inputs), **dict(zip("hc", drawn(2, layers, rows, units)))}
    x, *state = map(torch.tensor, feed.values())
    model, exported = torch.nn.LSTM(inputs, units, layers), io.BytesIO()
    torch.onnx.export(model, (x, tuple(state)), exported, input_names=[*feed], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.getvalue(), options)
    return {"inference_time": lambda: session.run(None, feed)}


def scan(associative: bool, steps: int, rows: int, width: int, *_: int) -> Steps:
    import jax

    def stepwise(x: Any, g: Any, h: Any) -> Any:
        along = x.swapaxes(0, 1), jax.numpy.exp(g).swapaxes(0, 1)
        h, outputs = jax.lax.scan(lambda h, now: (now[1] * h + now[0],) * 2, h, along)
        return outputs.swapaxes(0, 1), h

    def in_parallel(x: Any, g: Any, h: Any) -> Any:
        gates, sums = jax.lax.associative_scan(
            lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), (jax.numpy.exp(g), x), axis=1
        )
        return (outputs := sums + gates * h[:, None]), outputs[:, -1]

    x, g = drawn(2, rows, steps, width)
    return in_jax(in_parallel if associative else stepwise, x, -abs(g) / 20, drawn(rows, width))


PLAIN: dict[str, Callable[..., Steps]] = {
    "flax": flax,
    "keras-jax": lambda *sizes: keras_on("jax", *sizes),
    "keras-torch": lambda *sizes: keras_on("torch", *sizes),
    "onnxruntime": onnxruntime,
    "lax-scan": lambda *sizes: scan(False, *sizes),
    "associative-scan": lambda *sizes: scan(True, *sizes),
}


def plain(variant: str, workload: str) -> None:
    """In a process of its own, on one core."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    best = {}
    for metric, step in PLAIN[variant](*(WORKLOADS | SCAN)[workload]).items():
        once = min(timeit.repeat(step, number=1, repeat=5))
        number = 1 + int(0.002 / once)
        samples = int(SECONDS / once / number)
        best[metric] = min(timeit.repeat(step, number=number, repeat=samples)) / number
    print(json.dumps(best))


def times() -> None:
    from rnnbench import load_results

    for variant in [name for name in PLAIN if name in sys.argv] or PLAIN:
        cell, workloads = ("linear_scan", SCAN) if "scan" in variant else ("lstm", WORKLOADS)
        for workload in workloads:
            chosen = f"--cell={cell}", f"--variant={variant}", f"--workload={workload}"
            with tempfile.TemporaryDirectory() as folder:
                rnnbench("run", "--suite=frameworks", *chosen, cwd=folder)
                ours = load_results(Path(folder, ".asv/results")).set_index("metric")["value"]
            again = sys.executable, "-m", "scripts.frameworks", "plain", variant, workload
            theirs = [json.loads(run(*again, OMP_NUM_THREADS="1").stdout) for _ in range(2)]
            for metric in theirs[0]:
                best = min(times[metric] for times in theirs)
                print(f"{variant}, {workload}, {metric}: {ours[metric] / best:.2f} of {best:.3g} s")


def check() -> None:
    from rnnbench import check
    from rnnbench.variants.forms import form

    for name in ("lax-scan", "associative-scan"):
        start = time.process_time()
        verdict = check(form("linear_scan", name), "linear_scan").verdict
        print(f"{name}: {verdict} in {time.process_time() - start:.0f} s of CPU")


if __name__ == "__main__":
    if sys.argv[1:2] == ["plain"]:
        plain(*sys.argv[2:])
    for part in (times, check):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
